"""The page of `report --html`, in a real browser with a real pointer."""

import shutil
import unittest

from answers import SECOND
from browser import CTRL, SHIFT, Browser
from scripted import BASE, HOSTILE, MIB, ExportTest, Script, native, python, sampled, two_workers
from workloads import growing_pool

FREED, NEVER_FREED, UNKNOWN = [122, 158, 226, 255], [240, 170, 72, 255], [160, 166, 178, 255]
SUSPECT, OOM, EMPTY = [214, 52, 68, 255], [201, 42, 58, 255], [0, 0, 0, 0]


def quarters():
    """On the map, the lower half is held throughout, and the upper half in the second quarter."""
    script = Script()
    weights = script.stack([native("halMemAlloc"), native("main")], [python("load", 2)])
    scratch = script.stack([native("halMemAlloc"), native("main")], [python("forward", 9)])
    script.malloc(1, BASE, 4 * MIB, stack=weights, owner="CANN@APP")
    script.malloc(2, BASE, 512, "PTA")
    script.malloc(3, BASE, 64, device=1)
    script.begin_range(SECOND, "step start", 1, step=1)
    block = script.malloc(SECOND, BASE + 4 * MIB, 4 * MIB, stack=scratch, owner="CANN@GE")
    script.free(2 * SECOND, block)
    script.event(3 * SECOND, "OOM_DETAIL", "OOM_TRIGGER", device=0, attr={"req_size": 8 * MIB})
    script.time = 4 * SECOND - 1000
    return script


def leaking(name, **options):
    script = Script(**options)
    stack = script.stack([native(name, module=name)], [python(name, 1, file=name)])
    for i in range(600):
        script.malloc(i * SECOND // 10 + 1, BASE + i * MIB, MIB, name, stack=stack, owner=name)
    return script


class Html(ExportTest):
    browser: Browser

    @classmethod
    def setUpClass(cls):
        if not shutil.which("chromium"):
            raise unittest.SkipTest("chromium is missing")
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def show(self, script):
        self.page = self.directory / "report.html"
        run = self.run_tool("report", self.saved(script), "--html", self.page)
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
        box = self.browser.box(canvas)
        x = box["x"] + 112 + across * (box["width"] - 120)
        return x, box["y"] + 16 + down * (box["height"] - 36)

    def pixel(self, canvas, across, down):
        box, (x, y) = self.browser.box(canvas), self.point(canvas, across, down)
        place = f"{round(x - box['x'])}, {round(y - box['y'])}"
        # A copy, as Chromium logs a warning when one canvas is read twice.
        return self.browser.evaluate(f"""{{
            const copy = new OffscreenCanvas(2000, 400).getContext("2d");
            copy.drawImage(document.querySelector("{canvas}"), 0, 0);
            [...copy.getImageData({place}, 1, 1).data] }}""")

    def tip(self, canvas, across, down):
        self.browser.mouse("mouseMoved", self.point(canvas, across, down))
        return self.browser.texts("#tip *")

    def test_it_opens_on_the_peak_of_the_largest_pool(self):
        self.show(quarters())
        self.assertEqual(self.text("#source"), "worker (pid 100) on npu-07")
        self.assertEqual(self.text("#pools > *"), "Device 0|HAL8.00 MiB|PTA512 B|Device 1|HAL64 B")
        self.assertEqual(
            self.text("#figures dd"),
            "HAL|2 blocks|8.00 MiB|at 1.000 s|4.00 MiB|1 block|0 B|0 blocks|1|first at 3.000 s",
        )
        self.assertEqual(self.text("#moment, #held"), "Live at 1.000 s|8.00 MiB in 2 blocks")
        self.browser.click(".pool", 2)
        self.assertEqual(self.text("#held"), "64 B in 1 block")

    def test_the_curve_shows_usage_steps_and_ooms(self):
        self.show(quarters())
        self.assertEqual(self.tip("#usage", 0.4, 0.5)[1:], ["HAL: 8.00 MiB", "PTA: 512 B"])
        self.assertEqual(self.tip("#usage", 0.25, 0.5)[3:], ["pid 100: step 1 begins"])
        self.assertEqual(self.tip("#usage", 0.75, 0.5)[3:], ["pid 100: OOM asking for 8.00 MiB"])
        self.assertEqual(self.pixel("#usage", 0.75, 0.2), OOM)
        self.assertNotEqual(self.pixel("#usage", 0.4, 0.2), EMPTY)
        self.assertEqual(self.pixel("#usage", 0.6, 0.2), EMPTY)

    def test_the_map_places_and_describes_blocks(self):
        self.show(quarters())
        places = (0.4, 0.25), (0.6, 0.25), (0.9, 0.75)
        self.assertEqual([self.pixel("#map", *at) for at in places], [FREED, EMPTY, NEVER_FREED])
        expected = [
            "4.00 MiB at 0x12c041600000",
            "allocated at 1.000 s, freed after 1.000 s",
            "pid 100, CANN@GE",
            "forward (serve.py:9)",
        ]
        self.assertEqual(self.tip("#map", 0.4, 0.25)[:4], expected)

    def test_the_map_zooms_pans_and_resets(self):
        self.show(quarters())
        self.browser.drag(self.point("#map", 0.3, 0.1), self.point("#map", 0.45, 0.4))
        self.assertEqual(self.text("#in-view"), "1 block in view")
        self.assertEqual(self.pixel("#map", 0.9, 0.9), FREED)
        self.browser.drag(self.point("#map", 0.9, 0.5), self.point("#map", 0.1, 0.5), SHIFT)
        self.assertEqual(self.pixel("#map", 0.9, 0.9), EMPTY)
        self.browser.click("#reset")
        self.assertEqual(self.text("#in-view"), "2 blocks in view")
        wheel = {"deltaX": 0, "deltaY": -1500, "modifiers": CTRL}
        self.browser.mouse("mouseWheel", self.point("#map", 0.9, 0.9), **wheel)
        self.assertEqual(self.text("#in-view"), "1 block in view")

    def test_the_flame_graph_follows_the_chosen_moment(self):
        self.show(quarters())
        self.assertEqual(self.text("#flame .python"), "load (serve.py:2)|forward (serve.py:9)")
        self.assertEqual(self.browser.each("#flame .python", "e.style.width"), ["50%", "50%"])
        self.browser.click("#flame .python", 1)
        self.assertEqual(self.text("#flame div"), "HAL|forward (serve.py:9)|main|halMemAlloc")
        self.browser.drag(*[self.point("#usage", 0.6, 0.5)] * 2)
        self.assertEqual(self.text("#held"), "4.00 MiB in 1 block")
        self.assertEqual(self.text("#flame div"), "HAL|load (serve.py:2)|main|halMemAlloc")
        self.browser.each("#search", "e.focus()")
        self.browser.call("Input.insertText", text="memalloc")
        self.assertEqual(self.text("#flame .found"), "halMemAlloc")
        for grouping, cells in ("owner", "HAL|CANN|APP"), ("native", "HAL|main|halMemAlloc"):
            self.browser.each("#grouping", f"(e.value = '{grouping}', e.onchange())")
            self.assertEqual(self.text("#flame div"), cells)

    def test_an_exit_lowers_the_curve_but_frees_nothing(self):
        self.show(two_workers())
        self.assertEqual(self.text("#held"), "1.32 KiB in 3 blocks")
        self.assertEqual(self.tip("#usage", 0.5, 0.5)[1:], ["HAL: 7 B"])
        self.browser.click("#at-end")
        self.assertEqual(self.text("#moment, #held"), "Never freed|1.03 KiB in 3 blocks")

    def test_a_loss_is_announced_and_is_no_leak(self):
        script = Script()
        script.malloc(1, 0xFFFF_FFFF_FFFF_0001, 100)
        script.lose(1000, 4)
        self.show(script)
        self.assertRegex(self.text(".notice"), "^The trace lost 4 records")
        self.assertIn("|0 B|0 blocks|100 B|1 block|", self.text("#figures dd"))
        self.assertEqual(self.pixel("#map", 0.25, 0.5), UNKNOWN)
        self.assertEqual(self.tip("#map", 0.25, 0.5)[0], "100 B at 0xffffffffffff0001")

    def test_a_leak_is_chosen_at_the_start(self):
        self.show(leaking("remember"))
        self.assertEqual(self.text("details[open] .row > *"), "leak|remember")
        self.assertEqual(self.text("#moment, #held"), "Never freed|600.00 MiB in 600 blocks")
        self.assertEqual(self.pixel("#map", 0.9, 0.9), SUSPECT)
        self.browser.click("summary")
        self.assertEqual(self.pixel("#map", 0.9, 0.9), NEVER_FREED)

    def test_a_fragmented_pool_is_a_suspect(self):
        self.show(growing_pool(0))
        self.assertEqual(self.text(".verdict"), "fragmentation|cache")
        self.assertEqual(
            self.browser.texts("summary .hint")[0], "Device 0, PTA, reserved and unused"
        )

    def test_failures_are_counted_whole_and_by_device(self):
        script = Script()
        script.malloc(1, BASE, 1)
        for time, device, suppressed in (2, None, 0), (3, 0, 0), (4, 1, 0), (5, 0, 40):
            attr = {"suppressed": suppressed}
            script.event(time, "OOM_DETAIL", "OOM_TRIGGER", device=device, attr=attr)
        self.show(script)
        self.assertEqual(self.browser.texts("#figures dd")[-2:], ["42", "first at 3 ns"])

    def test_hostile_names_stay_text(self):
        name = " ".join(HOSTILE)
        shown = (
            name.replace("\n", r"\u000a").replace("\x1b", r"\u001b").replace("\u202e", r"\u202e")
        )
        self.show(leaking(name, comm=name, host=name))
        self.assertEqual(self.tip("#map", 0.9, 0.9)[2], f"pid 100, {shown}")
        self.assertEqual(self.text("#source"), f"{shown} (pid 100) on {shown}")
        for selector in ".pool .clip", "summary strong", "#flame .native", "#usage-legend":
            self.assertEqual(self.text(selector), shown)
        self.assertEqual(self.browser.each("img, script", "e.type"), ["module"])
        self.assertRegex(self.browser.evaluate("document.title"), " - memscope-bpf$")

    def test_a_trace_without_blocks_says_so(self):
        self.show(Script())
        self.assertEqual(self.text(".notice"), "This trace holds no blocks.")

    def test_a_sampled_trace_is_scaled_up_and_says_so(self):
        self.show(sampled())
        self.assertRegex(self.text(".notice"), "^The trace is sampled")
        self.assertEqual(self.text("#held"), "1.54 KiB in 2 blocks")
        self.assertEqual(self.tip("#map", 0.5, 0.5)[0], "1000 B at 0x12c041200000")

    def test_a_native_suspect_is_named_after_its_caller_of_the_allocator(self):
        script = Script()
        stack = script.stack([native(name) for name in ("halMemAlloc", None, "rtMalloc", "serve")])
        for i in range(600):
            script.malloc(i * SECOND // 10 + 1, BASE + i * MIB, MIB, stack=stack)
        self.show(script)
        self.assertEqual(self.text("summary strong"), "serve")
        self.assertEqual(self.browser.texts(".stack li")[0], "halMemAlloc libmodel.so")

    def test_a_long_list_of_suspects_comes_in_parts(self):
        script = Script()
        stacks = [script.stack([native(f"f{i}")]) for i in range(31)]
        for i in range(31 * 60):
            script.malloc(i * SECOND // 31 + 1, BASE + i * MIB, MIB, stack=stacks[i % 31])
        self.show(script)
        self.assertEqual(self.text("#more"), "Show more (1 left)")
        self.browser.each("#more", "e.click()")
        self.assertEqual(len(self.browser.texts("summary")), 31)
