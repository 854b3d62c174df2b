"""The base class of the tests of `report --html`, which use a real browser with a real pointer."""

import shutil
import unittest

from answers import AnswerTest
from browser import Browser

FREED, NEVER_FREED, UNKNOWN = [122, 158, 226, 255], [240, 170, 72, 255], [160, 166, 178, 255]
SUSPECT, OOM, EMPTY = [214, 52, 68, 255], [201, 42, 58, 255], [0, 0, 0, 0]


class PageTest(AnswerTest):
    browser: Browser

    @classmethod
    def setUpClass(cls):
        if not shutil.which("chromium"):
            raise unittest.SkipTest("chromium is missing")
        cls.browser = Browser(1280, 720)
        cls.addClassCleanup(cls.browser.close)

    def show(self, script, *options):
        self.page = self.directory / "report.html"
        run = self.run_tool("report", self.saved(script), "--html", self.page, *options)
        self.assertEqual(run.returncode, 0, run.stderr)
        self.browser.open(self.page)

    def tearDown(self):
        """No page may fail, break its own security policy, or ask for anything but itself."""
        self.assertEqual(self.browser.seen("Runtime.exceptionThrown", "Log.entryAdded"), [])
        requests = self.browser.seen("Network.requestWillBeSent")
        self.assertEqual([each["request"]["url"] for each in requests], [self.page.as_uri()])

    def text(self, selector):
        return "|".join(self.browser.texts(selector))

    def point(self, canvas, across, down):
        """A place given in shares of the area inside the axes."""
        box = self.browser.reveal(canvas)
        x = box["x"] + 112 + across * (box["width"] - 120)
        return x, box["y"] + 16 + down * (box["height"] - 36)

    def pixel(self, canvas, across, down):
        (x, y), box = self.point(canvas, across, down), self.browser.box(canvas)
        place = f"{round(x - box['x'])}, {round(y - box['y'])}"
        # A copy, as Chromium logs a warning when one canvas is read twice.
        return self.browser.evaluate(f"""{{
            const copy = new OffscreenCanvas(2000, 400).getContext("2d");
            copy.drawImage(document.querySelector("{canvas}"), 0, 0);
            [...copy.getImageData({place}, 1, 1).data] }}""")

    def tip(self, canvas, across, down):
        self.browser.mouse("mouseMoved", self.point(canvas, across, down))
        return self.browser.texts("#tip *")

    def facts(self):
        return dict(
            zip(self.browser.texts("#chosen dt"), self.browser.texts("#chosen dd"), strict=True)
        )

    def focus(self, selector):
        self.browser.each(selector, "e.focus()")

    def group_by(self, grouping):
        self.browser.each("#grouping", f"(e.value = '{grouping}', e.onchange())")

    def search(self, text):
        self.focus("#search")
        self.browser.call("Input.insertText", text=text)

    def copied(self, button):
        """What a click puts on the clipboard."""
        self.browser.evaluate(
            "addEventListener('copy', (e) => window.copied = e.clipboardData.getData('text/plain'))"
        )
        self.browser.click(button)
        return self.browser.evaluate("window.copied")
