"""The page and the text report of one trace of real PyTorch give one answer."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path

from harness import TraceTest
from programs import program

sys.path.append(str(Path(__file__).parent.with_name("export")))
from browser import Browser

TARGET = Path(__file__).with_name("linear_leak.py")
LINE = (
    TARGET.read_text().splitlines().index("        OUTPUTS.append(layer(torch.ones(64, 16)))") + 1
)


class Page(TraceTest):
    def test_the_headline_line_and_rate_are_the_text_reports(self):
        self.need("chromium")
        target = self.program(program("python"), TARGET)
        tracer = self.attach(target)
        tracer.wait_for("event", event="MALLOC", count=500)
        tracer.wait_for("reading", reading="inspection", count=7)
        trace, page = self.directory / "trace.jsonl", self.directory / "report.html"
        trace.write_text("".join(json.dumps(line) + "\n" for line in tracer.stop().records))
        text = " ".join(self.run_tracer("report", trace, "--html", page).stdout.split())

        browser = self.enterContext(closing(Browser(1280, 720)))
        browser.open(page)
        facts = dict(zip(browser.texts("#chosen dt"), browser.texts("#chosen dd"), strict=True))
        result, headline = browser.texts("#result, #conclusion")
        self.assertEqual(result, "leak")
        self.assertIn(headline, text)
        self.assertEqual(facts["Allocated by"], f"handle_request  {TARGET}:{LINE}")
        self.assertIn(f"handle_request {TARGET}:{LINE}", text)
        self.assertEqual(facts["Held by"], "__main__.OUTPUTS[*]")
        self.assertIn(re.findall(r"growing by (.*)/s", facts["Size"])[0], text)
        self.assertIn(f"pid {target.pid}", facts["Where"])
        self.assertLessEqual(browser.box("#chosen")["bottom"], 720)
