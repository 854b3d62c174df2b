"""The host's books: how much a process grew, and in which part."""

import os
import signal
import sys
from pathlib import Path

from growers import GROWER, KIB, MIB, GrowerTest, memory_cgroup, parts_of, tell
from harness import representative
from settings import STANDIN, TIMEOUT

HEAP = "native heap in use"
HOLES = "free holes in the heap"
MAPPINGS = "anonymous mappings"

KEEPS_OBJECTS = """
import collections, sys
kept = collections.deque()
print("ready", flush=True)
for line in sys.stdin:
    if line.strip() == "keep":
        kept.extend((1000 + i, None) for i in range(200_000))
        kept.extend(bytes([1]) * (500 + i) for i in range(4000))
    else:
        kept.append([(1000 + i, None) for i in range(400_000)][::2000])
    print(sum(sys.getsizeof(item) for item in kept), flush=True)
"""


def resident_bytes(pid):
    """Not from smaps_rollup, which can leave a mapping out while probes are being placed."""
    lines = Path(f"/proc/{pid}/smaps").read_text().splitlines()
    return sum(int(line.split()[1]) * KIB for line in lines if line.startswith("Rss:"))


class Parts(GrowerTest):
    def grow(self, *commands, program=(GROWER,)):
        grower = self.program(*program)
        tracer = self.watch(grower.pid)
        before = resident_bytes(grower.pid)
        for command in commands:
            tell(grower, *command)
        change = resident_bytes(grower.pid) - before
        report = self.report_on(tracer.stop(lossy=True))
        growth = self.growth_in(report, grower.pid)
        self.assertAlmostEqual(growth["bytes"], change, delta=MIB)
        return report, growth

    @representative
    def test_each_way_to_grow_is_in_its_own_part(self):
        report, growth = self.grow(
            ("keep", 1000, 8000),
            ("between", 8, MIB),
            ("hole", 400, 100 * KIB),
            ("map", 12, MIB),
            ("share", 20, MIB),
            ("stack", 6, MIB),
            ("zeroes", 1, 64 * MIB),
        )
        self.assert_grew(
            growth,
            {
                HEAP: 1000 * 8000 + 8 * MIB,
                HOLES: 400 * 100 * KIB,
                MAPPINGS: 12 * MIB + 8 * 5 * os.sysconf("SC_PAGE_SIZE"),
                "shared memory": 20 * MIB,
                "thread stacks": 6 * MIB,
            },
        )
        [stacks] = [part for part in report["parts"] if part["part"] == "thread stacks"]
        self.assertEqual(stacks["count"], 7)

    def test_the_chunks_that_grow_are_named_by_type_or_size(self):
        grower = self.program(GROWER)
        tell(grower, "keep", 5000, 3000)
        tracer = self.watch(grower.pid)
        tell(grower, "session", 4000)
        tell(grower, "keep", 3000, 700)
        first, second = self.report_on(tracer.stop(lossy=True))["chunks"][:2]
        self.assertEqual((first["class"], first["count"]), ("chat::Session", 4000))
        self.assertEqual(first["grown_bytes"], 4000 * 1024)
        self.assertEqual((second["class"], second["count"]), (None, 3000))
        self.assertEqual((second["min_request_bytes"], second["max_request_bytes"]), (697, 712))

    def test_other_allocators_are_told_from_the_programs_own_mappings(self):
        for library in ("libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"):
            with self.subTest(library):
                program = ("env", f"LD_PRELOAD={library}", GROWER)
                _, growth = self.grow(("keep", 96, 256 * KIB), ("map", 16, MIB), program=program)
                allocator = parts_of(growth)["allocator's mappings"]
                self.assertGreater(allocator, 22 * MIB)
                self.assert_grew(growth, {"allocator's mappings": allocator, MAPPINGS: 16 * MIB})

    def test_pages_copied_after_a_fork_count_though_no_rss_rises(self):
        grower = self.program(GROWER)
        tell(grower, "map", 1, 64 * MIB)
        child = tell(grower, "fork").pid
        tracer = self.watch(grower.pid, child)
        tell(grower, "rewrite", 1, 24 * MIB)
        tell(grower, "map", 1, 8 * MIB)
        report = self.report_on(tracer.stop(lossy=True))
        growth = self.growth_in(report, child)
        self.assertLess(growth["at_attach_bytes"], 8 * MIB)
        self.assert_grew(growth, {"pages copied after a fork": 24 * MIB, MAPPINGS: 8 * MIB})
        self.assertAlmostEqual(self.growth_in(report, grower.pid)["bytes"], 0, delta=MIB)
        [tree] = report["trees"]
        self.assertEqual(tree["processes"], 2)
        self.assertAlmostEqual(tree["pss_bytes"], (64 + 24 + 8 + 2) * MIB, delta=3 * MIB)

    def test_python_objects_large_and_small_are_not_the_native_heap(self):
        program = self.program(sys.executable, "-c", KEEPS_OBJECTS)
        tracer = self.watch(program.pid)
        sizes = int(program.ask("keep"))
        growth = self.growth_in(self.report_on(tracer.stop(lossy=True)), program.pid)
        # Each tuple is rounded up by 8 bytes, and has an int and a place in the deque.
        self.assert_grew(growth, {"Python objects": sizes + 200_000 * (8 + 32 + 8)})

    def test_arenas_that_a_few_objects_pin_are_free_space(self):
        program = self.program(sys.executable, "-c", KEEPS_OBJECTS)
        tracer = self.watch(program.pid)
        program.ask("pin")
        parts = parts_of(self.growth_in(self.report_on(tracer.stop(lossy=True)), program.pid))
        self.assertGreater(parts["free space among Python objects"], 30 * MIB)
        self.assertLess(parts["Python objects"], MIB)


class Heap(GrowerTest):
    def test_figures_equal_mallinfo2(self):
        self.assert_heap_equals_mallinfo(GROWER)

    def test_a_static_and_stripped_program_too(self):
        self.assert_heap_equals_mallinfo(STANDIN / "heaps/grower-static")

    def test_reading_a_heap_faults_no_page_in(self):
        grower = self.program(GROWER)
        tell(grower, "untouched", 200, 100 * KIB)
        tell(grower, "untouched", 20, 40 * MIB)
        before = resident_bytes(grower.pid)
        report = self.json_of("inspect", "-p", grower.pid)
        self.assertEqual(resident_bytes(grower.pid), before)
        self.assertGreater(report["arenas"][0]["mapped_bytes"], 20 * 40 * MIB)

    def test_a_busy_heap_gives_its_steady_chunks_and_counts_nothing_twice(self):
        grower = self.program(GROWER)
        tell(grower, "session", 30000)
        tell(grower, "churn", 1, 1)
        tell(grower, "churn", 1, 2)
        for _ in range(5):
            report = self.json_of("inspect", "-p", grower.pid)
            [sessions] = [c for c in report["chunks"] if c["class"] == "chat::Session"]
            self.assertEqual(sessions["count"], 30000)
            self.assertAlmostEqual(
                sum(part["bytes"] for part in report["parts"]),
                report["growth"][0]["now_bytes"],
                delta=8 * MIB,
            )


class Cgroup(GrowerTest):
    def grower_in(self, cgroup):
        return self.program("sh", "-c", f"echo $$ > {cgroup}/cgroup.procs && exec {GROWER}")

    def test_the_worker_that_the_kernel_kills_gets_a_record_and_its_parent_does_not(self):
        self.assert_only_the_victim_has_a_record()

    def test_without_bpf_too(self):
        prefix = ("setpriv", "--bounding-set=-all,+sys_ptrace")
        self.assert_only_the_victim_has_a_record(prefix=prefix)

    def assert_only_the_victim_has_a_record(self, **options):
        grower = self.grower_in(memory_cgroup(self, 96 * MIB))
        child = tell(grower, "fork").pid
        tell(grower, "keep", 48, MIB)
        tracer = self.watch(grower.pid, child, **options)
        grower.send(f"keep 200 {MIB}")
        self.assertEqual(grower.process.wait(TIMEOUT), 0)
        report = self.report_on(tracer.finish(lossy=True))
        [oom] = report["ooms"]
        self.assertEqual((oom["pid"], oom["function"]), (child, "oom_kill_process"))
        [snapshot] = report["oom_snapshots"]
        self.assertEqual(snapshot["total_bytes"], 96 * MIB)
        self.assertGreater(snapshot["rss_bytes"], 48 * MIB)
        self.assertLess(snapshot["free_bytes"], 48 * MIB)

    def test_another_kill_gets_none(self):
        grower = self.grower_in(memory_cgroup(self, 96 * MIB))
        tell(grower, "keep", 48, MIB)
        tracer = self.watch(grower.pid)
        grower.process.send_signal(signal.SIGKILL)
        grower.process.wait(TIMEOUT)
        report = self.report_on(tracer.finish(lossy=True))
        self.assertEqual(report["ooms"], [])
        growth = self.growth_in(report, grower.pid)
        self.assertEqual(growth["limit_bytes"], 96 * MIB)
        self.assertAlmostEqual(growth["used_bytes"], 49 * MIB, delta=3 * MIB)
