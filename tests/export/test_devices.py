"""A trace has a null device for the host and for an unknown device. Every view tells them apart."""

import csv
import json
import subprocess

from browser import Browser
from scripted import BASE, ORIGIN, ExportTest, Script
from settings import TIMEOUT

# The type, the space and the size. A program may give an mstx domain any name.
UNKNOWN = [("CUDA", "device", 1), ("GGML", "backend", 2), ("HAL", "uvm", 4), ("MBUF", "device", 8)]
HOST = [("HOST_PINNED", "host_uva", 16), ("LIBC", "host", 32)]


def mixed():
    script = Script()
    for time, (pool, space, size) in enumerate(UNKNOWN + HOST, 1):
        script.malloc(time, BASE * time, size, pool, device=None, space=space)
    script.malloc(10, BASE, 64, "CUDA", device=0, space="device")
    return script


class Devices(ExportTest):
    def report(self, path, *arguments):
        run = self.run_tool("report", "--json", path, *arguments)
        self.assertEqual(run.returncode, 0, run.stderr)
        return json.loads(run.stdout)

    def assert_filters(self, path):
        for device, sizes in [("unknown", [1, 2, 4, 8]), ("host", [16, 32]), ("0", [64])]:
            pools = self.report(path, "--device", device)["pools"]
            self.assertEqual(sorted(pool["live_bytes"] for pool in pools), sizes, device)
            self.assertEqual({pool["device"] for pool in pools}, {0 if device == "0" else None})

    def test_the_filter_selects_each_alone(self):
        self.assert_filters(self.saved(mixed()))

    def test_also_in_a_trace_of_blocks(self):
        script = Script(emit=["block"])
        blocks = [(None, *block) for block in UNKNOWN + HOST] + [(0, "CUDA", "device", 64)]
        for id, (device, pool, space, size) in enumerate(blocks, 1):
            place = {"device": device, "event_type": pool, "attr": {"space": space}}
            life = {"state": "live", "start_ns": ORIGIN + id}
            script.add("block", id=id, pid=100, addr=hex(BASE * id), size=size, **place, **life)
        self.assert_filters(self.saved(script))

    def test_also_after_an_export(self):
        self.assert_filters(self.export("csv", mixed(), "dump.csv"))
        self.assert_filters(self.export("insight", mixed(), "memscope_dump_1.db"))

    def test_lines_without_a_space_go_by_their_block_or_type(self):
        script = Script()
        script.free(2, script.malloc(1, BASE, 8, "MBUF", device=None, space="device"))
        script.event(3, "MALLOC_FAILED", "CUDA", attr={"size": 1})
        script.event(4, "MALLOC_FAILED", "LIBC", attr={"size": 1})
        script.event(5, "SNAPSHOT", "SNAPSHOT", attr={"pool": "TORCH_CUDA"})
        script.event(5, "SNAPSHOT", "SNAPSHOT", attr={"rss": 1})
        with self.export("csv", script, "dump.csv").open() as file:
            devices = [row["Device Id"] for row in csv.DictReader(file)]
        self.assertEqual(devices, ["unknown", "unknown", "unknown", "N/A", "unknown", "N/A"])

    def test_the_text_report_says_unknown(self):
        text = self.run_tool("report", self.saved(mixed())).stdout
        self.assertRegex(text, r"unknown +CUDA ")
        self.assertNotRegex(text, r"unknown +LIBC ")

    def test_the_page_lists_it_apart(self):
        self.need("chromium")
        page = self.directory / "report.html"
        self.run_tool("report", self.saved(mixed()), "--html", page)
        browser = Browser()
        self.addCleanup(browser.close)
        browser.open(page)
        self.assertEqual(browser.texts("#pools > h3"), ["Device 0", "Unknown device", "Host"])

    def test_profiles_have_the_label(self):
        self.need("go")
        out = self.export("pprof", mixed(), "heap.pb.gz")
        for device, total in [("unknown", 15), ("host", 48)]:
            command = ["go", "tool", "pprof", "-top", "-unit=B", f"-tagfocus=device={device}", out]
            run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
            self.assertIn(f"accounting for {total}B,", run.stdout)

    def test_the_timeline_names_its_counters(self):
        script = mixed()
        script.event(20, "SNAPSHOT", "SNAPSHOT", "stop", attr={"rss": 9, "free": 3})
        entries = json.loads(self.export("perfetto", script, "t.json").read_text())["traceEvents"]
        expected = [f"{pool} device unknown" for pool, *_ in UNKNOWN]
        expected += ["HOST_PINNED host", "LIBC host", "CUDA device 0"]
        expected += ["snapshot host", "snapshot device unknown"]
        self.assertEqual([entry["name"] for entry in entries if entry["ph"] == "C"], expected)
