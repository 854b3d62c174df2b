"""Function spans: exact from the USDT probes of Debian's interpreter, and sampled without them."""

import os
import re
import signal
import subprocess

from harness import representative
from python_checks import DEBIAN_PYTHON, TARGET, PythonTest, spans_of


def semaphores(pid):
    """Debian's interpreter is linked at a fixed address."""
    notes = subprocess.check_output(["readelf", "-n", DEBIAN_PYTHON], text=True)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        addresses = re.findall(r"Semaphore: (\w+)", notes)
        return sum(os.pread(memory.fileno(), 1, int(address, 16))[0] for address in addresses)


class PythonTrace(PythonTest):
    @representative
    def test_exact_spans_nest_as_the_calls_did(self):
        target = self.target()
        tracer = self.attach(target, "--emit", "python_trace")
        self.ask(target, "calls 1", "calls 0")

        trace = tracer.stop()
        outer, _ = spans_of(trace, "calls")
        inside = [
            span
            for span in trace.of_type("python_trace", pid=target.pid, tid=target.pid, sampled=False)
            if outer["start_ns"] < (span["start_ns"] or 0) < outer["end_ns"]
        ]
        edges = sorted(
            (span[key], mark + span["func_info"].rpartition(" ")[2])
            for span in inside
            for key, mark in (("start_ns", "+"), ("end_ns", "-"))
        )
        self.assertEqual(
            " ".join(name for _, name in edges),
            "+generator +leaf -leaf -generator +generator -generator +raiser -raiser +leaf -leaf",
        )
        line = TARGET.read_text().splitlines().index("def calls(count):") + 1
        self.assertEqual(outer["func_info"], f"{TARGET}({line}): calls")

    def test_a_call_that_outlasts_the_trace_has_no_time_for_that_end(self):
        target = self.target()
        target.send("wait")
        self.assertEqual(target.answer(), "waiting")
        tracer = self.attach(target, "--emit", "python_trace")
        self.assertEqual((target.ask(), target.ask("wait")), ("{}", "waiting"))
        self.assertEqual(semaphores(target.pid), 3)

        spans = spans_of(tracer.stop(), "wait")
        known = [(bool(span["start_ns"]), bool(span["end_ns"])) for span in spans]
        self.assertEqual(known, [(False, True), (True, False)])
        self.assertEqual(semaphores(target.pid), 0)

    def test_a_flood_is_counted_and_costs_no_block(self):
        target = self.target()
        tracer = self.attach(target, "--emit", "block,python_trace")
        tracer.process.send_signal(signal.SIGSTOP)
        expected = self.ask(target, "calls 45000", "deep 1")
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.stop(lossy=True)
        self.assert_stacks(trace, expected, state="live")
        self.assertEqual({line["cause"] for line in trace.of_type("lost")}, {"python_trace"})
        self.assertEqual([span["end_ns"] for span in spans_of(trace, "calls")], [None])

    def test_doctor_tells_which_kind_a_process_would_get(self):
        run = self.run_tracer("doctor", "-p", self.target().pid)
        self.assertIn(
            "Python in /usr/bin/python3.11: 3.11; stacks, and exact python_trace", run.stdout
        )

    def test_a_build_without_probes_is_sampled(self):
        bare = self.altered_python(b"function__entry", b"function__other")
        self.check_sampling(*bare)
