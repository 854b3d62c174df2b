"""What the tests of host memory share: the grower, and the report on it."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from harness import TraceTest
from settings import STANDIN

GROWER = STANDIN / "heaps/grower"
KIB = 1 << 10
MIB = 1 << 20


class Answer(NamedTuple):
    pid: int
    in_use: int
    free: int
    mapped: int


def tell(grower, command, count=1, size=0):
    return Answer(*map(int, grower.ask(f"{command} {count} {size}").split()))


def parts_of(growth):
    return {part["name"]: part["bytes"] for part in growth["parts"]}


def memory_cgroup(test, limit):
    """A new cgroup with this limit, and an unlimited one inside it, which is returned."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controllers: path for _, controllers, path in lines}
    name = f"memscope-test-{os.getpid()}"
    if "memory" in paths:
        outer = Path(f"/sys/fs/cgroup/memory{paths['memory']}/{name}")
        settings = {"memory.limit_in_bytes": limit, "memory.swappiness": 0}
    else:
        outer = Path(f"/sys/fs/cgroup/{name}")
        settings = {"memory.max": limit, "memory.swap.max": 0}
    for directory in (outer, outer / "inner"):
        directory.mkdir()
        test.addCleanup(directory.rmdir)
        for file, value in settings.items() if directory == outer else ():
            if (outer / file).exists():
                (outer / file).write_text(str(value))
    return outer / "inner"


class GrowerTest(TraceTest):
    def json_of(self, *arguments):
        run = self.run_tracer(*arguments, "--json", "--top", 0)
        self.assertEqual(run.returncode, 0, run.stderr)
        return json.loads(run.stdout)

    def report_on(self, trace):
        path = self.directory / "trace.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in trace.records))
        return self.json_of("report", path)

    def watch(self, pid, *others, **options):
        """Attaches, and returns once these processes have been inspected."""
        tracer = self.tracer("-p", pid, **options)
        for each in (pid, *others):
            tracer.wait_for("reading", reading="inspection", pid=each)
        return tracer

    def growth_in(self, report, pid):
        [growth] = [g for g in report["growth"] if (g["pid"], g["device"]) == (pid, None)]
        self.assertEqual(sum(parts_of(growth).values()), growth["bytes"])
        return growth

    def assert_grew(self, growth, expected):
        """These parts grew by so much, and no other did. Code is paged in on the way."""
        parts = parts_of(growth)
        for name in (parts | expected).keys() - {"file pages"}:
            self.assertAlmostEqual(parts.get(name, 0), expected.get(name, 0), None, parts, MIB)
        self.assertGreater(growth["explained_bytes"], 0.95 * growth["bytes"], growth)

    def assert_heap_equals_mallinfo(self, *command):
        grower = self.program(*command)
        tell(grower, "mix", 1, 20000)
        tell(grower, "aligned", 3, 40 * MIB)
        tell(grower, "between", 3, 33 * MIB)
        tell(grower, "fill-arena", 1, 150 * MIB)
        tell(grower, "mix-thread", 2, 15000)
        tell(grower, "unjoined", 2)
        answer = tell(grower, "mix", 1, 10000)
        report = self.json_of("inspect", "-p", grower.pid)
        sums = [
            sum(arena[f"{key}_bytes"] for arena in report["arenas"])
            for key in ("in_use", "free", "mapped", "unread")
        ]
        self.assertEqual(sums, [answer.in_use, answer.free, answer.mapped, 0])
        self.assertEqual(len(report["arenas"]), 4)
        parts = {part["part"]: part for part in report["parts"]}
        self.assertGreater(parts["native heap in use"]["bytes"], (3 * 40 + 3 * 33) * MIB)
        self.assertLess(parts["anonymous mappings"]["bytes"], 2 * MIB)
        self.assertEqual(parts["thread stacks"]["count"], 6)
