"""A target that changes stacks in the middle of a probed call survives, and its trace is right."""

import mmap

from abi import MIB
from harness import TraceTest, representative
from settings import STANDIN
from traces import pick

FIRST_SIZE = 5000


def sized(trace, **fields):
    """{size: (address, state, the function that asked for it)}"""
    blocks = [block for block in trace.block_records(**fields) if block["size"] >= FIRST_SIZE]
    assert len({block["size"] for block in blocks}) == len(blocks), blocks
    return {b["size"]: (b["addr"], b["state"], trace.functions(b)[1]) for b in blocks}


class SwitchedStacks(TraceTest):
    def run_switcher(self, command, probes, lossy=False):
        switcher = self.program(STANDIN / "v2/switcher")
        tracer = self.attach(switcher, "--probes", probes)
        addresses = switcher.ask(command).split()
        trace = tracer.stop(lossy=lossy)
        self.assertEqual(switcher.finish(), 0)
        return addresses, trace

    def check_handler(self, stack):
        (inner, outer, mapped), trace = self.run_switcher(f"handler {stack}", "libc")
        self.assertEqual(
            sized(trace, event_type="LIBC"),
            {
                FIRST_SIZE: (inner, "live", "allocating_handler"),
                FIRST_SIZE + 1: (outer, "live", "trapped_task"),
            },
        )
        brief, kept = trace.block_records(event_type="LIBC_MMAP")
        self.assertEqual(pick(brief, "size", "state"), (mmap.PAGESIZE, "freed"))
        self.assertEqual(pick(kept, "addr", "size", "state"), (mapped, 2 * mmap.PAGESIZE, "live"))

    def test_a_handler_on_a_lower_stack(self):
        self.check_handler(0)

    def test_a_handler_on_the_same_stack(self):
        self.check_handler(1)

    @representative
    def test_a_handler_on_a_higher_stack(self):
        self.check_handler(2)

    def test_threads_that_a_handler_switches(self):
        addresses, trace = self.run_switcher("preempt 8", "libc")
        self.assertEqual(
            sized(trace),
            {FIRST_SIZE + i: (at, "live", "trapped_task") for i, at in enumerate(addresses)},
        )

    @representative
    def test_coroutines_that_yield_in_every_layer(self):
        addresses, trace = self.run_switcher("yield 2", "ascend")
        sizes = [4 * MIB + 32, 4 * MIB + 64]
        self.assertCountEqual(
            [(e["event"], e["name"], e["ptr"], e["attr"]["size"]) for e in trace.events()],
            [
                (event, name, address, size)
                for address, size in zip(addresses, sizes, strict=True)
                for event, name in (("MALLOC", "aclrtMalloc"), ("FREE", "aclrtFree"))
            ],
        )
        for block in trace.block_records():
            self.assertEqual(block["state"], "freed")
            self.assertIn("device_task", trace.functions(block))

    def test_each_suspended_call_beyond_the_bound_is_a_loss(self):
        addresses, trace = self.run_switcher("preempt 11", "libc", lossy=True)
        self.assertEqual({line["cause"] for line in trace.of_type("lost")}, {"nesting_too_deep"})
        self.assertEqual(trace.summary["lost"], 3)
        self.assertEqual([address for address, *_ in sized(trace).values()], addresses[3:])
