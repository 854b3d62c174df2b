"""Inspections as part of a trace, and tracing where there is no BPF."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from harness import Program, TraceTest, error_lines, representative
from settings import TRACER

HOARDER = Path(__file__).with_name("hoarder.py")
PATH = "__main__.kept[*]"
MIB = 1 << 20
NOBODY = 65534
WITHOUT_BPF = ("setpriv", "--bounding-set=-all,+sys_ptrace")


def held(blocks):
    """What the hoarder's list holds once it has this many members."""
    return (5 + blocks) * MIB + blocks * sys.getsizeof(b""), blocks


def kept(lines):
    rows = [line["attr"] for line in lines if line["attr"]["path"] == PATH]
    return [(row["bytes"], row["blocks"]) for row in rows]


class Inspections(TraceTest):
    def hoarder(self, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        return Program(
            self.start(sys.executable, shutil.copy(HOARDER, self.directory), **pipes, **options)
        )

    def grow_while_traced(self, *arguments, **options):
        target = self.hoarder()
        tracer = self.attach(target, *arguments, **options)
        tracer.wait_for("reading", reading="inspection", pid=target.pid)
        self.assertEqual([target.ask("a"), target.ask("b")], ["2", "3"])
        return target, tracer

    def assert_inspected_at_both_ends(self, trace):
        causes = [line["attr"]["cause"] for line in trace.of_type("reading", reading="inspection")]
        self.assertEqual(causes, ["attach", *["interval"] * (len(causes) - 2), "stop"])
        sizes = kept(trace.of_type("reading", reading="holder"))
        self.assertEqual((sizes[0], sizes[-1]), (held(1), held(3)))

    def retained(self, *arguments, **options):
        run = self.run_tracer(*arguments, "--json", **options)
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertNotIn("secret", run.stdout)
        rows = json.loads(run.stdout)["retained"]
        return [(row["pid"], row["bytes"], row["blocks"]) for row in rows if row["path"] == PATH]

    @representative
    def test_a_trace_begins_and_ends_with_one(self):
        self.assert_inspected_at_both_ends(self.grow_while_traced()[1].stop())

    def test_there_are_some_in_between(self):
        tracer = self.grow_while_traced()[1]
        between = tracer.wait_for("reading", reading="inspection", count=2)
        self.assertEqual(between["attr"]["cause"], "interval")

    def test_no_inspect_leaves_the_totals(self):
        trace = self.attach(self.hoarder(), "--no-inspect").stop()
        kinds = {line["reading"] for line in trace.of_type("reading")}
        self.assertIn("total", kinds)
        self.assertEqual(kinds & {"holder", "inspection"}, set())

    def test_without_bpf_tracing_says_so_and_goes_on(self):
        tracer = self.grow_while_traced(prefix=WITHOUT_BPF)[1]
        self.assert_inspected_at_both_ends(tracer.stop())
        cause, remedy = error_lines(tracer.stderr)[:2]
        self.assertRegex(cause, "root")
        self.assertRegex(remedy, "going on without probes")

    def test_without_bpf_it_follows_a_fork_and_ends_with_the_last_process(self):
        target, tracer = self.grow_while_traced(prefix=WITHOUT_BPF)
        child = int(target.ask("fork"))
        try:
            tracer.wait_for("reading", reading="inspection", pid=child)
            target.finish()
            tracer.wait_for("reading", reading="exit", pid=target.pid)
        finally:
            os.kill(child, signal.SIGKILL)
        exits = tracer.finish().of_type("reading", reading="exit")
        self.assertEqual([line["pid"] for line in exits], [target.pid, child])

    def test_without_bpf_and_without_inspections_there_is_nothing_to_do(self):
        run = self.run_tracer("-p", self.hoarder().pid, "--no-inspect", prefix=WITHOUT_BPF)
        self.assert_refused(run, 1, "root")

    def test_inspect_prints_what_report_does_of_its_trace(self):
        target, saved = self.hoarder(), self.directory / "look.jsonl.gz"
        shown = self.run_tracer("inspect", "-p", target.pid, "-o", saved)
        self.assertEqual(shown.stdout, self.run_tracer("report", saved).stdout)
        self.assertIn(PATH, shown.stdout)
        self.assertEqual(self.retained("report", saved), [(target.pid, *held(1))])

    def test_inspect_takes_descendants_unless_told_not_to(self):
        target = self.hoarder()
        child = int(target.ask("fork"))
        self.addCleanup(os.kill, child, signal.SIGKILL)
        both = [(target.pid, *held(1)), (child, *held(1))]
        self.assertCountEqual(self.retained("inspect", "-p", target.pid), both)
        self.assertEqual(self.retained("inspect", "-p", target.pid, "--no-children"), both[:1])

    def test_inspect_needs_only_the_right_to_read(self):
        self.directory.chmod(0o755)
        options = {"tracer": shutil.copy(TRACER, self.directory), "user": NOBODY}
        theirs = self.hoarder()
        self.assert_refused(
            self.run_tracer("inspect", "-p", theirs.pid, **options), 1, "may not read"
        )
        found = self.retained("inspect", "-p", theirs.pid, prefix=WITHOUT_BPF)
        self.assertEqual(found, [(theirs.pid, *held(1))])
