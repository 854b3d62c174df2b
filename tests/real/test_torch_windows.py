"""The default budget on a launch-bound loop of unmodified PyTorch."""

from pathlib import Path

from harness import TraceTest
from programs import program

WORKLOAD = Path(__file__).resolve().parents[1] / "bench/launch_workload.py"
LEAK_BYTES = 65536
MAX_TURNS = 500


class Windows(TraceTest):
    def test_blocks_of_past_windows_are_found_in_their_holder(self):
        workload = self.program(program("python"), WORKLOAD)
        tracer = self.attach(workload, "--emit", "allocation", exact=False)
        found: list[dict] = []
        for _ in range(MAX_TURNS):
            workload.ask(50)
            readings = tracer.trace.of_type("reading", reading="survivors")
            if found := [r for r in readings if r["attr"]["windows"] >= 2]:
                break
        trace = tracer.stop(lossy=True)

        self.assertTrue(found, "no stack had survivors in two windows")
        line = trace.stack(found[0])["python"][0]["line"]
        self.assertIn("history.append", WORKLOAD.read_text().splitlines()[line - 1])
        last = trace.of_type("reading", reading="survivors", stack=found[0]["stack"])[-1]["attr"]
        self.assertEqual(last["confirmed_bytes"], LEAK_BYTES * last["seen_blocks"])
        held = trace.of_type("reading", reading="held", stack=found[0]["stack"])[-1]["attr"]
        self.assertEqual(held["path"], "__main__.history[*]")
        self.assertGreaterEqual(held["bytes"], last["confirmed_bytes"])
