"""`report` on what the tracer really writes."""

import json

from harness import TraceTest
from settings import STANDIN

CALLS = "MALLOC", "FREE"
POOL_KEYS = "device", "event_type", "blocks", "peak_bytes", "live_blocks", "live_bytes"


def pools(record):
    return [[pool[key] for key in POOL_KEYS] for pool in record["pools"]]


def over_ten_seconds(records):
    """The trace as if each device's calls had come evenly, however the machine scheduled them."""
    start = records[0]["time_ns"]
    end = start + 10 * 10**9
    times = {}
    for device in 0, 1:
        calls = [r for r in records if r.get("event") in CALLS and r["device"] == device]
        for rank, call in enumerate(calls, 1):
            time = start + (end - start) * rank // (len(calls) + 1)
            times[call["attr"]["allocation_id"], call["event"]] = call["time_ns"] = time
    has_begun = False
    for record in records:
        if record["type"] == "block":
            record["start_ns"] = times[record["id"], "MALLOC"]
            record["end_ns"] = times.get((record["id"], "FREE"))
        elif record.get("event") in CALLS:
            has_begun = True
        elif "time_ns" in record:
            record["time_ns"] = end if has_begun else start

    def moment(record):
        return (
            record["end_ns"] or end if record["type"] == "block" else record.get("time_ns", start)
        )

    ordered = sorted(records, key=moment)
    for number, event in enumerate(r for r in ordered if r["type"] == "event"):
        event["id"] = number
    return ordered


class Reported(TraceTest):
    def report(self, records, status):
        path = self.directory / "copy.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        run = self.run_tracer("report", "--json", "--fail-on-leak", path)
        self.assertEqual((run.returncode, run.stderr), (status, ""))
        return json.loads(run.stdout)

    def test_ten_seconds_of_the_demo_server_show_its_leak(self):
        server = self.program(STANDIN / "v2/server", "-w", "-t", 2, "-p", 1000)
        tracer = self.attach(server, "--snapshot-interval", 0)
        tracer.wait_for("event", name="attach", device=None)
        server.send("start")
        for device in 0, 1:
            # As many as each of its threads makes in ten seconds of an idle machine.
            tracer.wait_for("event", event="MALLOC", device=device, count=2000)
        records = over_ten_seconds(tracer.stop().records)
        for emit, dropped in (["event", "block"], None), (["event"], "block"), (["block"], "event"):
            with self.subTest(emit=emit):
                records[0]["options"]["emit"] = emit
                report = self.report([r for r in records if r["type"] != dropped], status=3)
                self.assertEqual(pools(report), pools(records[-1]))
                leaks = [row for row in report["suspects"] if row["verdict"] == "leak"]
                self.assertEqual(leaks, report["suspects"][:1])
                parts = [row for row in report["suspect_parts"] if row["suspect"] == 1]
                self.assertEqual({part["device"] for part in parts}, {0, 1})
                for leak in leaks:
                    functions = [frame["function"] for frame in leak["stack"]["native"]]
                    self.assertIn("leak_kv_cache_block", functions)
