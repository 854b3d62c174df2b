"""Holders in traces of real processes: at an OOM, and between two inspections."""

import json
import subprocess

import abi
from harness import DRIVER, TraceTest
from holder_case import HolderCase, python
from inspector import inspect
from settings import TRACER

MIB = 1 << 20
GROWS = """
    import sys
    steady, log = [bytes(1 << 20)], []
    print("ready", flush=True)
    for line in sys.stdin:
        log.extend(bytes(1 << 20) for _ in range(int(line)))
        print("done", flush=True)
"""
RUNS_OUT = f"""
import ctypes, sys
driver = ctypes.CDLL(sys.argv[1])
kept = [bytes(8 << 20)]
print("ready", flush=True)
sys.stdin.readline()
kept.append(bytes(8 << 20))
size, flag = ctypes.c_uint64({abi.TOO_BIG}), ctypes.c_uint64({abi.flag(space=abi.HOST)})
print(driver.halMemAlloc(ctypes.byref(ctypes.c_void_p()), size, flag), flush=True)
sys.stdin.readline()
"""


def answer(*arguments):
    return json.loads(subprocess.check_output([TRACER, *arguments, "--json"]))


class Difference(HolderCase):
    def test_two_inspections_name_what_grew(self):
        target = self.run_source(python(12), GROWS)
        before, after = self.directory / "before.jsonl", self.directory / "after.jsonl"
        self.assertEqual(target.ask("1"), "done")
        inspect(target.pid, "-o", before)
        self.assertEqual(target.ask("3"), "done")
        inspect(target.pid, "-o", after)
        first, *others = answer("diff", before, after)["retained"]
        self.assertEqual((first["path"], first["diff_bytes"]), ("__main__.log[*]", 3 * (MIB + 33)))
        self.assertEqual([row for row in others if abs(row["diff_bytes"]) > 1024], [])


class OutOfMemory(TraceTest):
    def test_a_process_that_survives_is_inspected_again(self):
        target = self.program(python(12), "-c", RUNS_OUT, DRIVER)
        tracer = self.attach(target)
        tracer.wait_for("reading", reading="inspection")
        self.assertEqual(int(target.ask()), abi.DRV_OUT_OF_MEMORY)
        causes = (
            tracer.wait_for("reading", reading="inspection", count=count)["attr"]["cause"]
            for count in range(1, 10)
        )
        self.assertIn("oom", causes)
        path = self.directory / "trace.jsonl"
        path.write_text("".join(f"{json.dumps(line)}\n" for line in tracer.stop().records))
        rows = [row for row in answer("report", path)["oom_holders"] if "kept" in row["path"]]
        sizes = {row["inspected"]: row["bytes"] // MIB for row in rows if row["bytes"] >= MIB}
        self.assertEqual(sizes["after"], 16)
        # One that was under way may have seen the second block.
        self.assertIn(sizes["before"], (8, 16))
