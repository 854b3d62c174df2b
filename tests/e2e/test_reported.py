"""`report` on what the tracer really writes."""

import json

from harness import TraceTest
from settings import STANDIN

POOL_KEYS = "device", "event_type", "blocks", "peak_bytes", "live_blocks", "live_bytes"


def pools(record):
    return [[pool[key] for key in POOL_KEYS] for pool in record["pools"]]


class Reported(TraceTest):
    def report(self, records, status):
        path = self.directory / "copy.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        run = self.run_tracer("report", "--json", "--fail-on-leak", path)
        self.assertEqual((run.returncode, run.stderr), (status, ""))
        return json.loads(run.stdout)

    def test_ten_seconds_of_the_demo_server_show_its_leak(self):
        server = self.program(STANDIN / "v2/server")
        run = self.run_tracer("-p", server.pid, "-d", 10)
        records = [json.loads(line) for line in run.stdout.splitlines()]
        for emit, dropped in (["event", "block"], None), (["event"], "block"), (["block"], "event"):
            with self.subTest(emit=emit):
                records[0]["options"]["emit"] = emit
                report = self.report([r for r in records if r["type"] != dropped], status=3)
                self.assertEqual(pools(report), pools(records[-1]))
                leaks = [row for row in report["suspects"] if row["verdict"] == "leak"]
                self.assertEqual(leaks, report["suspects"][:2])
                for leak in leaks:
                    functions = [frame["function"] for frame in leak["stack"]["native"]]
                    self.assertIn("leak_kv_cache_block", functions)
