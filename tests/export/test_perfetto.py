"""The timeline, against the rules of Perfetto's JSON importer (json_trace_parser.cc)."""

import json
from decimal import Decimal

from scripted import BASE, HOSTILE, ORIGIN, ExportTest, Script, sampled, two_workers


class Perfetto(ExportTest):
    def entries(self, script, phases, *arguments):
        text = self.export("perfetto", script, "trace.json", *arguments).read_text()
        timeline = json.loads(text, parse_float=lambda number: int(Decimal(number) * 1000))
        self.assertEqual(timeline["metadata"]["origin_ns"], str(ORIGIN))
        for entry in timeline["traceEvents"]:
            self.assertGreaterEqual(min(entry["ts"], entry["pid"], entry["tid"]), 0)
            self.assertEqual("dur" in entry, entry["ph"] == "X")
            self.assertEqual("id2" in entry, entry["ph"] in "be")
        return [entry for entry in timeline["traceEvents"] if entry["ph"] in phases]

    def picked(self, script, phases, *keys):
        return [tuple(entry[key] for key in keys) for entry in self.entries(script, phases)]

    def test_each_process_has_a_counter_that_falls_at_its_exit(self):
        points = self.picked(two_workers(), "C", "name", "pid", "ts", "args")
        levels = [(100, 10, 1000), (200, 20, 300), (100, 30, 1050), (200, 40, 0), (100, 50, 0)]
        expected = [("HAL device 0", *at, {"bytes": n}) for *at, n in [*levels, (200, 60, 7)]]
        self.assertEqual(points, expected)

    def test_reserved_bytes_and_snapshots_are_counters(self):
        script = Script()
        script.malloc(10, BASE, 512, "PTA", total=2048)
        script.event(20, "SNAPSHOT", "SNAPSHOT", "interval", attr={"rss": 9})
        books = {"rss": 9, "unexplained": -4, "baseline": None}
        script.event(20, "SNAPSHOT", "SNAPSHOT", "interval", device=0, attr=books)
        expected = [
            ("PTA device 0", {"bytes": 512, "reserved": 2048}),
            ("snapshot host", {"rss": 9}),
            ("snapshot device 0", {"unexplained": -4}),
        ]
        self.assertEqual(self.picked(script, "C", "name", "args"), expected)

    def test_ranges_may_overlap_and_an_orphan_end_is_dropped(self):
        script = Script()
        script.end_range(5, 6)
        script.begin_range(10, "prefill", 7)
        script.begin_range(20, "decode", 8)
        script.end_range(30, 7)
        script.end_range(86_400_000_000_001, 8)
        expected = [
            ("b", "prefill", 10, {"local": "0x7"}),
            ("b", "decode", 20, {"local": "0x8"}),
            ("e", "prefill", 30, {"local": "0x7"}),
            ("e", "decode", 86_400_000_000_001, {"local": "0x8"}),
        ]
        self.assertEqual(self.picked(script, "be", "ph", "name", "ts", "id2"), expected)

    def test_python_spans_have_the_thread_and_operators_a_side_track(self):
        script = Script()
        script.event(5, "OP_LAUNCH", "ATEN_END", "older")
        script.event(10, "OP_LAUNCH", "ATEN_START", "aten.add")
        script.event(30, "OP_LAUNCH", "ATEN_END", "aten.add")
        script.event(50, "QUEUE", "END", "enqueue", attr={"duration_ns": 15})
        script.span("serve.py(3): step", 20, 1021)
        side = 100 + (1 << 24)
        expected = [("enqueue", side, 35, 15), ("serve.py(3): step", 100, 20, 1001)]
        self.assertCountEqual(self.picked(script, "X", "name", "tid", "ts", "dur"), expected)
        operator = [("B", "aten.add", side, 10), ("E", "aten.add", side, 30)]
        self.assertEqual(self.picked(script, "BE", "ph", "name", "tid", "ts"), operator)

    def test_marks_ooms_and_losses_are_instants(self):
        script = Script()
        for name in HOSTILE:
            script.mark(10, name)
        script.event(20, "OOM_DETAIL", "OOM_TRIGGER", "OOM_Trigger", attr={'"req"': 5})
        script.lose(30, 2)
        expected = [
            *((name, "t", {}) for name in HOSTILE),
            ("OOM_Trigger", "t", {'"req"': 5}),
            ("records lost", "p", {"count": 2, "cause": "ring_full"}),
        ]
        self.assertEqual(self.picked(script, "i", "name", "s", "args"), expected)

    def test_one_pid_on_two_hosts_is_two_processes(self):
        scripts = [Script(host="a"), Script(host="b")]
        for script in scripts:
            script.malloc(10, BASE, 1)
        entries = self.entries(scripts[0], "M", self.saved(scripts[1], "b.jsonl"))
        self.assertEqual(len({entry["pid"] for entry in entries}), 2)
        names = [entry["args"]["name"] for entry in entries]
        self.assertCountEqual(names, ["worker", "worker (pid 100)"])

    def test_a_sampled_trace_is_scaled_up(self):
        self.assertEqual(self.picked(sampled(), "C", "args"), [({"bytes": 1582},)])
