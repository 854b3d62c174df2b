"""Compares the tracer's Python stacks with those that python_target.py saw for itself."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

from harness import C10, Program, TraceTest
from settings import scaled

TARGET = Path(__file__).with_name("python_target.py")
DEBIAN_PYTHON = "/usr/bin/python3"
MAX_FRAMES = 256


def python_stacks(trace, **fields):
    """{size: [[function, file, line], ...]}, outermost first."""
    stacks = {
        stack["id"]: [[f["function"], f["file"], f["line"]] for f in reversed(stack["python"])]
        for stack in trace.of_type("stack")
    }
    return {b["size"]: stacks.get(b["stack"], []) for b in trace.block_records(**fields)}


def spans_of(trace, function):
    return [s for s in trace.of_type("python_trace") if s["func_info"].endswith(f": {function}")]


class PythonTest(TraceTest):
    def target(self, *python):
        command, pipe = (*(python or [DEBIAN_PYTHON]), TARGET, C10), subprocess.PIPE
        # Unbuffered, an answer would be read a byte at a time.
        process = self.start(*command, stdin=pipe, stdout=pipe)
        process.stdin = process.stdin.detach()
        return Program(process)

    def altered_python(self, old, new):
        copy = Path(shutil.copy(DEBIAN_PYTHON, self.directory))
        copy.write_bytes(copy.read_bytes().replace(old, new))
        return "env", "PYTHONHOME=/usr", copy

    def ask(self, target, *commands):
        answers = (json.loads(target.ask(command)) for command in commands)
        return {int(size): stack for answer in answers for size, stack in answer.items()}

    def assert_stacks(self, trace, expected, **fields):
        actual = python_stacks(trace, **fields)
        self.assertEqual(set(actual), set(expected))
        for size, stack in expected.items():
            self.assertEqual(actual[size], stack[-MAX_FRAMES:], f"the block of {size} bytes")

    def check_interpreter(self, *python):
        target = self.target(*python)
        tracer = self.attach(target)
        # A flood of first sights would overflow with raw native stacks, which is tested elsewhere.
        expected = self.ask(target, "varied 10", "foreign")
        tracer.wait_for("event", event="MALLOC", count=len(expected))
        expected |= self.ask(target, f"varied {scaled(1000)}", "deep 300", "deep_through_c 130")
        # All of this code is dead, and its process too, before the tracer can look.
        tracer.process.send_signal(signal.SIGSTOP)
        expected |= self.ask(target, f"reused {max(scaled(200), 20)}", "last")
        target.finish()
        tracer.process.send_signal(signal.SIGCONT)
        trace = tracer.finish()
        self.assert_stacks(trace, expected)
        cut_short = {stack["id"] for stack in trace.of_type("stack", truncated=True)}
        for block in trace.block_records():
            if len(expected[block["size"]]) > MAX_FRAMES:
                self.assertIn(block["stack"], cut_short)
        return trace

    def check_sampling(self, *python):
        target = self.target(*python)
        tracer = self.attach(target, "--emit", "python_trace")
        self.ask(target, "spin")

        trace = tracer.stop()
        self.assertEqual({span["sampled"] for span in trace.of_type("python_trace")}, {True})
        (outer,) = spans_of(trace, "spin")
        first, second = sorted(spans_of(trace, "busy"), key=lambda span: span["start_ns"])
        self.assertEqual((first["tid"], outer["tid"]), (target.pid, target.pid))
        self.assertNotEqual(second["tid"], target.pid)
        self.assertTrue(outer["start_ns"] <= first["start_ns"] < first["end_ns"] <= outer["end_ns"])
