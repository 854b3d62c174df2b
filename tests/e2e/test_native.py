"""Other allocators, raw system calls, and the probes that growth brings on by itself."""

import sys
import threading

from abi import MIB
from harness import C10, TraceTest, representative
from settings import STANDIN
from traces import Block

LIBC = ("--probes", "libc")
USER = STANDIN / "host/native-user"
UNIT = MIB // 2
ALLOCATORS = {
    "glibc": (USER,),
    "glibc, linked in": (f"{USER}-static",),
    "jemalloc": ("env", "LD_PRELOAD=libjemalloc.so.2", USER),
    "jemalloc, linked in": (f"{USER}-jemalloc",),
    "tcmalloc": ("env", "LD_PRELOAD=libtcmalloc_minimal.so.4", USER),
    "tcmalloc, linked in": (f"{USER}-tcmalloc",),
    "mimalloc": ("env", "LD_PRELOAD=libmimalloc.so.2", USER),
}


def addresses(target, step):
    return [int(word) for word in target.ask(step).split()]


def mappings(trace):
    return trace.block_records(event_type="LIBC_MMAP", state="live")


class Allocators(TraceTest):
    def test_each_operator_gives_one_block_and_one_free(self):
        sizes = [*range(3000, 3012), *range(4096, 7 * 4096, 4096)]
        states = ["freed"] * 8 + ["live"] * 4 + ["freed"] * 5 + ["live"]
        for name, command in ALLOCATORS.items():
            with self.subTest(name):
                target = self.program(*command)
                tracer = self.attach(target, *LIBC, "--max-overhead", "0")
                # Debian builds mimalloc as C, which aborts where the others throw.
                if name != "mimalloc":
                    self.assertEqual(addresses(target, "run-out"), [0])
                got = addresses(target, "operators") + addresses(target, "aligned")
                (large,) = addresses(target, "grow")

                trace = tracer.stop()
                blocks = [b for b in trace.block_records() if b["size"] >= sizes[0]]
                self.assertEqual(
                    [block for block in trace.blocks() if block.size >= sizes[0]],
                    [Block("LIBC", None, *b) for b in zip(got, sizes, states, strict=True)]
                    + [Block("LIBC", None, large, 4096 * UNIT, "live")],
                )
                frees = [call for call in trace.calls(event="FREE") if call.ptr in got]
                self.assertEqual(
                    [call.size for call in frees],
                    [block["size"] for block in blocks if block["state"] == "freed"],
                )
                for block in blocks[:12]:
                    self.assertIn("use_operators", trace.functions(block))
                    self.assertFalse(trace.stack(block)["truncated"])

    def test_a_tensor_is_not_counted_again_as_the_heap(self):
        for probes, expected in ("auto,libc", "TORCH_CPU"), ("libc", "LIBC"):
            puppet = self.puppet_with(C10)
            tracer = self.attach(puppet, "--probes", probes)
            address = puppet.result("_ZN3c109alloc_cpuEm", 40000)
            self.assertEqual(
                [block for block in tracer.stop().blocks() if block.size == 40000],
                [Block(expected, None, address, 40000, "live")],
            )


class Mappings(TraceTest):
    @representative
    def test_raw_system_calls_of_the_followed_process_alone(self):
        target, other = self.program(USER), self.program(USER)
        tracer = self.attach(target, *LIBC)
        other.ask("system-calls")
        inline, remapped, plain = addresses(target, "system-calls")

        trace = tracer.stop()
        self.assertEqual({event["pid"] for event in trace.events()}, {target.pid})
        self.assertEqual(len(trace.events(event="MALLOC", event_type="LIBC_MMAP")), 6)
        self.assertEqual(
            [(int(b["addr"], 16), b["size"], trace.functions(b)[:2]) for b in mappings(trace)],
            [
                (inline, UNIT, ["map_by_instruction", "use_system_calls"]),
                (plain, 3 * UNIT, [trace.functions(mappings(trace)[1])[0], "use_system_calls"]),
                (remapped, 2 * UNIT, ["syscall", "use_system_calls"]),
            ],
        )

    def test_pymallocs_arenas_are_no_blocks_but_the_programs_mapping_is(self):
        script = (
            "import mmap; print('ready', flush=True); input()\n"
            "kept = [(n, n + 1) for n in range(200000)], mmap.mmap(-1, 1 << 20)\n"
            "print(flush=True); input()"
        )
        target = self.program(sys.executable, "-c", script)
        tracer = self.attach(target, *LIBC)
        target.ask()
        self.assertEqual([block["size"] for block in mappings(tracer.stop())], [MIB])


class Unasked(TraceTest):
    def keep_asking(self, target, step):
        """Has the target repeat a step until the function that this returns is called."""
        done = threading.Event()

        def repeat():
            while not done.wait(0.1):
                target.ask(step)

        thread = threading.Thread(target=repeat)
        thread.start()

        def stop():
            done.set()
            thread.join()

        self.addCleanup(stop)
        return stop

    def check_growth(self, command, step, event_type, function):
        target = self.program(*command)
        tracer = self.attach(target)
        stop = self.keep_asking(target, step)
        tracer.wait_for("event", event="MALLOC", event_type=event_type, count=3)
        stop()

        trace = tracer.stop()
        blocks = trace.block_records()
        self.assertEqual({(b["event_type"], b["size"]) for b in blocks}, {(event_type, UNIT)})
        for block in blocks:
            self.assertIn(function, trace.functions(block))

    def test_a_growing_heap_gets_stacks(self):
        self.check_growth(ALLOCATORS["glibc"], "block", "LIBC", "keep_block")

    def test_so_does_another_allocators(self):
        self.check_growth(ALLOCATORS["jemalloc"], "block", "LIBC", "keep_block")

    def test_growing_mappings_get_stacks(self):
        self.check_growth(ALLOCATORS["glibc"], "mapping", "LIBC_MMAP", "keep_mapping")

    def test_a_busy_heap_that_does_not_grow_gets_no_probe(self):
        target = self.program(USER)
        tracer = self.attach(target)
        stop = self.keep_asking(target, "churn")
        tracer.wait_for("reading", reading="inspection", count=4)
        stop()

        trace = tracer.stop()
        self.assertEqual([line for line in trace.of_type("process") if line["probes"]], [])
