"""Traces that version 0.1.0 wrote, which must open whole for ever. Never write them anew.

figures.json was counted from their raw lines, and each block was checked against the ledger that
the traced program kept. `really_live_bytes` is what that ledger held at the end.
"""

import csv
import json
import re
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

from answers import FIXTURES, AnswerTest, columns
from browser import Browser
from settings import TIMEOUT

FOLDER = FIXTURES / "format1"
CASES = json.loads((FOLDER / "figures.json").read_text())


def files(case):
    return [FOLDER / name for name in case["files"]]


def total(case, key):
    return sum(pool[key] for pool in case["pools"])


def functions(stack):
    return [frame["function"] for frame in stack["native"] + stack["python"]]


def size_text(size):
    for unit, name in (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= unit:
            return f"{size / unit:.2f} {name}"
    return f"{size} B"


def for_each_case(check):
    def test(self):
        for name, case in CASES.items():
            with self.subTest(name):
                check(self, case)

    return test


class Released(AnswerTest):
    def exported(self, format, case, name):
        out = self.directory / name
        out.unlink(missing_ok=True)
        self.answer("export", "--format", format, *files(case), "-o", out)
        return out

    def assert_rows(self, case, rows):
        """Each row is its event, its device and its attributes' text."""
        mallocs = [(device, attr) for event, device, attr in rows if event == "MALLOC"]
        self.assertEqual(
            Counter(device for device, _ in mallocs),
            {str(pool["device"]): pool["blocks"] for pool in case["pools"]},
        )
        sizes = [size for _, attr in mallocs for size in re.findall(r'\bsize"?:"?(\d+)', attr)]
        self.assertEqual(sum(map(int, sizes)), case["recorded_bytes"])
        frees = [attr for event, _, attr in rows if event == "FREE" and "state" not in attr]
        self.assertEqual(len(frees), case["freed_blocks"])

    @for_each_case
    def test_report(self, case):
        report = self.report(*files(case))
        self.assertEqual((report["lost"], report["sampled"]), (case["lost"], case["sampled"]))
        keys = ["device", "event_type", "peak_bytes", "live_bytes"]
        # The figures count lines, and a report estimates the blocks that a sample stands for.
        if not case["sampled"]:
            keys += ["blocks", "live_blocks"]
        self.assertEqual(columns(report["pools"], *keys), columns(case["pools"], *keys))
        held = [name for row in report["suspects"] for name in functions(row["stack"])]
        self.assertIn(case["leak"], held)
        self.assertIn(case["leak"], self.answer("report", "--top", 0, *files(case)))

    def test_a_sample_is_within_its_error_of_the_truth(self):
        case = CASES["sampled"]
        pools = self.report(*files(case))["pools"]
        miss = sum(pool["live_bytes"] for pool in pools) - case["really_live_bytes"]
        self.assertLess(abs(miss), sum(pool["live_error_bytes"] for pool in pools))

    def test_the_page(self):
        self.need("chromium")
        browser = self.enterContext(closing(Browser()))
        for name, case in CASES.items():
            with self.subTest(name):
                page = self.directory / f"{name}.html"
                self.answer("report", *files(case), "--html", page)
                browser.open(page)
                for index, pool in enumerate(case["pools"]):
                    browser.click(".pool", index)
                    shown = "|".join(browser.texts("#figures dd"))
                    peak, live = size_text(pool["peak_bytes"]), size_text(pool["live_bytes"])
                    self.assertRegex(shown, rf"\b{peak}\b.*\bat .*\b{live}\b")
                self.assertEqual(browser.seen("Runtime.exceptionThrown", "Log.entryAdded"), [])

    def test_diff(self):
        base = CASES["plain"]
        for name, case in CASES.items():
            if len(case["files"]) > 1:
                continue
            with self.subTest(name):
                pools = self.diff(*files(base), *files(case))["pools"]
                self.assertCountEqual(
                    columns(pools, "device", "base_live_bytes", "compare_live_bytes"),
                    [
                        (old["device"], old["live_bytes"], new["live_bytes"])
                        for old, new in zip(base["pools"], case["pools"], strict=True)
                    ],
                )

    @for_each_case
    def test_csv(self, case):
        with self.exported("csv", case, "dump.csv").open(newline="") as file:
            self.assert_rows(case, columns(csv.DictReader(file), "Event", "Device Id", "Attr"))

    @for_each_case
    def test_insight(self, case):
        with closing(sqlite3.connect(self.exported("insight", case, "memscope_dump_1.db"))) as db:
            query = "SELECT Event, `Device Id`, Attr FROM memscope_dump"
            self.assert_rows(case, db.execute(query).fetchall())

    @for_each_case
    def test_perfetto(self, case):
        entries = json.loads(self.exported("perfetto", case, "t.json").read_text())["traceEvents"]
        for pool in case["pools"]:
            name = f"HAL device {pool['device']}"
            levels = [entry["args"]["bytes"] for entry in entries if entry["name"] == name]
            self.assertEqual(max(levels), pool["peak_bytes"])
            # A process's exit takes its counters to zero.
            self.assertEqual(levels[-1] or levels[-2], pool["live_bytes"])

    @for_each_case
    def test_pprof(self, case):
        self.need("go")
        profile = self.exported("pprof", case, "heap.pb.gz")
        spaces = {"inuse": total(case, "live_bytes"), "alloc": case["allocated_bytes"]}
        for kind, expected in spaces.items():
            flags = "-top", "-unit=B", "-nodefraction=0", f"-sample_index={kind}_space"
            command = ["go", "tool", "pprof", *flags, profile]
            text = subprocess.check_output(command, text=True, timeout=TIMEOUT)
            self.assertIn(f" of {expected}B total", text)
            self.assertIn(case["leak"], text)
