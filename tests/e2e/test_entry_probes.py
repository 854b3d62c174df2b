"""Wherever in a function its probes go, the trace is the same."""

import itertools
import platform
import re
import subprocess

import abi
from harness import TraceTest, representative
from pools import peek
from puppet import OUT
from settings import STANDIN, TRACER
from traces import pick

PROLOGUE = "128B"
# How far into halMemAllocInner the probe is on x86_64. It begins with a push, or with endbr64 and
# then that.
PLACEMENTS = {"v2": 0, "hardened": 4}


def work(puppet):
    for under in [], ["deep", 30], ["thread"]:
        puppet.free(puppet.alloc(1024, under=under))
        puppet.call("aclrtFree", puppet.call("aclrtMalloc", OUT, 1000, 0, under=under))
        puppet.call("rtMalloc", OUT, 8192, 0, abi.APP, under=under)
        puppet.call("halMemAllocInner", OUT, 4096, abi.flag(device=1), under=under)
    assert puppet.status("halMemAlloc", OUT, 1 << 60, abi.flag())
    assert puppet.status("halMemFree", 0x1000)
    assert puppet.status("aclrtMalloc", OUT, 1 << 50, 0)
    assert puppet.status("aclrtFree", 0x1000)


def plan_of(puppet):
    return subprocess.check_output([TRACER, "doctor", "-p", str(puppet.pid)], text=True)


def timeless(trace):
    events = [
        (
            *pick(event, "event", "event_type", "name", "device", "ptr", "attr"),
            event.get("stack") and (trace.functions(event), trace.stack(event)["truncated"]),
        )
        for event in trace.events()
    ]
    return events, trace.blocks(), trace.pools()


class EntryProbes(TraceTest):
    def test_moved_probes_give_the_trace_of_the_symbol(self):
        traces, places, moves = {}, {}, {}
        for key in PLACEMENTS:
            search = ("env", f"LD_LIBRARY_PATH={self.private_copy(key)}")
            puppet = self.puppet(prefix=search)
            function = puppet.result("dlsym", 0, b"halMemAllocInner")
            original = peek(puppet, function, PROLOGUE)
            (moves[key],) = re.findall(r"probe rtMalloc: (.*)", plan_of(puppet))
            tracer = self.attach(puppet)
            probed = peek(puppet, function, PROLOGUE)
            places[key] = next(i for i, byte in enumerate(probed) if byte != original[i])
            work(puppet)
            traces[key] = timeless(tracer.stop())

        if platform.machine() == "x86_64":
            self.assertEqual(places, PLACEMENTS)
            steps = r"single-stepped on the way out at [+-]\d+(, [+-]\d+)*"
            self.assertRegex(moves["v2"], rf"\Aentry, [2-9] return sites, 1 moved; {steps}\Z")
            self.assertRegex(moves["hardened"], r"\Aentry at \+4, (\d) return sites, \1 moved\Z")
        events, blocks, _ = at_symbol = traces["v2"]
        self.assertEqual((len(events), len(blocks)), (22, 12))
        for key, trace in traces.items():
            self.assertEqual(trace, at_symbol, key)


class JumpOutOfTheFile(TraceTest):
    @representative
    def test_a_retry_is_one_block_and_a_failure_has_the_drivers_code(self):
        puppet = self.puppet_with(STANDIN / "host/libabroad.so")
        tracer = self.attach(puppet)
        for _ in range(2):
            puppet.result("standin_fail_allocs", 1, abi.DRV_OUT_OF_MEMORY)
            puppet.call("rtMalloc", OUT, 4096, 0, abi.APP)
            self.assertTrue(puppet.status("rtMalloc", OUT, abi.TOO_BIG, 0, abi.APP))

        self.assertEqual(
            [(e["event"], e["name"], e["attr"].get("code")) for e in tracer.stop().events()],
            [("MALLOC", "rtMalloc", None), ("MALLOC_FAILED", "rtMalloc", abi.DRV_OUT_OF_MEMORY)]
            * 2,
        )
        self.assertIn("1 on a jump that cannot be followed", plan_of(puppet))


# On aarch64 the kernel emulates a return, so no probe moves off one.
if platform.machine() == "x86_64":

    class ReturnProbes(TraceTest):
        def test_on_the_stack_protectors_branch_with_the_result_anywhere(self):
            puppet = self.puppet_with(STANDIN / "host/libepilogues.so")
            tracer = self.attach(puppet)
            given = {size: puppet.result("_ZN3c109alloc_cpuEm", size) for size in range(1, 17)}

            trace = tracer.stop()
            self.assertEqual((given[15], given[16]), (0x700000F000, 0x10000))
            self.assertEqual(
                [(int(block["addr"], 16), block["size"]) for block in trace.block_records()],
                [(address, size) for size, address in given.items()],
            )
            self.assertEqual({trace.functions(event)[-1] for event in trace.events()}, {"_start"})
            self.assertIn("16 return sites, 16 moved", plan_of(puppet))

        def test_on_every_kind_of_branch_taken_or_not(self):
            puppet = self.puppet_with(STANDIN / "host/libbranches.so")
            tracer = self.attach(puppet)
            flags = itertools.product(*((0, 1 << bit) for bit in (0, 2, 6, 7, 11)))
            sizes = [sum(bits) | code << 12 | 2 for bits in flags for code in range(16)]
            given = [(puppet.result(abi.ALLOC_CPU, size), size) for size in sizes]

            self.assertEqual(sum(address & 16 > 0 for address, _ in given), len(given) // 2)
            self.assertEqual([(block.addr, block.size) for block in tracer.stop().blocks()], given)
            self.assertIn("17 return sites, 16 moved", plan_of(puppet))
