"""Native stacks through stripped libraries that have no frame pointers."""

import ctypes
import itertools
import os
import platform
import random
import re
import struct
from pathlib import Path

import abi
from harness import DRIVER, TraceTest, freed, representative
from puppet import OUT
from settings import ROOT, STANDIN

HAL = "libascend_hal.so"
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
COMMAND = ["puppet::invoke", "puppet::call", "puppet::execute"]
MAIN = ["puppet::serve", "main", "_start"]


def outside_libc(trace, record):
    """Which of libc's frames have names depends on the debug files installed."""
    return [function for function, module in trace.frames(record) if module != "libc.so.6"]


def source_line(file, text):
    lines = (ROOT / "tests/standin/targets" / file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number


class Stacks(TraceTest):
    def check_complete(self, variant, driver_frames):
        puppet = self.puppet(STANDIN / variant / "puppet")
        tracer = self.attach(puppet)
        # The first call loads the per-chip library and meets no known unwind rule.
        for _ in range(3):
            tracer.wait_for_malloc(puppet.call("aclrtMalloc", OUT, 1000, 0))

        trace = tracer.stop()
        first, *later = trace.events()
        # How many frames the per-chip library has is up to the compiler.
        frames = [frame for frame, _ in itertools.groupby(trace.frames(first))]
        self.assertEqual(
            [frame for frame in frames if frame[1] != "libc.so.6"],
            [
                *((function, HAL) for function in driver_frames),
                (None, "libruntime_v100.so"),
                ("rtMalloc", "libruntime.so"),
                ("aclrtMallocImpl", "libruntime.so"),
                *((function, "puppet") for function in COMMAND + MAIN),
            ],
        )
        self.assertEqual([event["stack"] for event in later], [first["stack"]] * 2)
        self.assertEqual([b["stack"] for b in trace.block_records()], [first["stack"]] * 3)
        stack = trace.stack(first)
        self.assertEqual((stack["truncated"], stack["python"]), (False, []))
        self.assertEqual(stack["native"][0]["module"], str(STANDIN / variant / HAL))
        for frame in stack["native"]:
            self.assertRegex(frame["offset"], r"\A0x[0-9a-f]+\Z")

    def test_complete_from_the_first_allocation_v2(self):
        self.check_complete("v2", ["halMemAllocInner", "halMemAlloc"])

    def test_complete_from_the_first_allocation_v3(self):
        self.check_complete("v3", ["halMemAllocInner"])

    @representative
    def test_complete_with_branch_protection(self):
        self.check_complete("hardened", ["halMemAllocInner", "halMemAlloc"])

    def test_entries_that_are_at_the_symbol_and_past_a_drop_of_the_stack(self):
        push_rbx, call = "53", "e8"
        entries = {DRIVER: push_rbx, STANDIN / "versioned" / HAL: call}
        puppets = [self.puppet_with(library) for library in entries]
        tracer = self.tracer("-p", ",".join(str(puppet.pid) for puppet in puppets))
        pointers = [puppet.alloc(64) for puppet in puppets]
        for puppet, ptr in zip(puppets, pointers, strict=True):
            puppet.free(ptr)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [freed(ptr, 64) for ptr in pointers])
        for (library, opcode), block in zip(entries.items(), trace.block_records(), strict=True):
            self.assertEqual(outside_libc(trace, block)[-6:], COMMAND + MAIN)
            if platform.machine() == "x86_64":
                probed = int(trace.stack(block)["native"][0]["offset"], 16)
                self.assertEqual(library.read_bytes()[probed:].hex()[: len(opcode)], opcode)

    @representative
    def test_128_frames_then_truncated(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        event = tracer.wait_for_malloc(puppet.alloc(64, under=["deep", 1]))
        fitting = 128 - len(tracer.trace.frames(event)) + 1
        # Twice each: unwound by the tracer from raw bytes, then in the kernel by learnt rules.
        depths = [32, 32, fitting, fitting, fitting + 1, fitting + 1, 1000, 1000]
        for depth in depths:
            tracer.wait_for_malloc(puppet.alloc(64, under=["deep", depth]))

        trace = tracer.stop()
        shallow = trace.functions(event)
        split = shallow.index("puppet::descend")
        self.assertEqual(shallow[:split], ["halMemAllocInner", "halMemAlloc", *COMMAND])
        for depth, event in zip(depths, trace.events()[1:], strict=True):
            whole = shallow[:split] + ["puppet::descend"] * depth + shallow[split + 1 :]
            self.assertEqual(trace.functions(event), whole[:128], depth)
            self.assertEqual(trace.stack(event)["truncated"], depth > fitting, depth)

    def test_through_a_large_frame_of_variable_size(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        for size in 20000, 20000, 40000:
            tracer.wait_for_malloc(puppet.alloc(64, under=["big-frame", size]))

        trace = tracer.stop()
        outer = ["puppet::big_frame", "puppet::execute", *MAIN]
        self.assertEqual(
            [outside_libc(trace, event) for event in trace.events()],
            [["halMemAllocInner", "halMemAlloc", *COMMAND, *outer]] * 3,
        )

    @representative
    def test_a_remembered_stack_is_never_taken_for_another(self):
        """Many of these paths end at one stack pointer, over what the last one left behind."""
        choose = random.Random(9)
        pool = [
            "".join(choose.choices("aabbccd0123456789", k=choose.randint(1, 4))) for _ in range(150)
        ]
        # One frame that has grown over several which are all still there.
        pool += [path for n in "0123456789" for path in ("0a0", n, "00", n, "c0b0", f"c{n}")]
        pool += ["d" * 20, "d" * 19 + "a", "ab" * 70, "ba" * 70, "0a" * 50, "0b" * 50]
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        puppet.do("paths", "abcd0")
        tracer.wait_for_malloc(puppet.alloc(1 << 20))
        puppet.do("paths", *pool * 3)

        def letter(function):
            fixed = re.search(r"fixed<\(char\)(\d+)", function or "")
            return chr(int(fixed[1])) if fixed else "0" if "varying" in (function or "") else ""

        trace = tracer.stop()
        stacks = [trace.stack(event)["native"] for event in trace.events()[2:]]
        self.assertEqual(
            ["".join(letter(frame["function"]) for frame in stack) for stack in stacks],
            [re.sub(r"\d", "0", path)[::-1][:125] for path in pool * 3],
        )

    def test_a_threads_stack_ends_in_libc(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        tid = int(puppet.ask("thread", "call", "halMemAlloc", OUT, 64, abi.flag()).split()[0])

        trace = tracer.stop()
        (event,) = trace.events()
        self.assertEqual((event["pid"], event["tid"]), (puppet.pid, tid))
        self.assertEqual(
            trace.functions(event)[:-2],
            ["halMemAllocInner", "halMemAlloc", *COMMAND, "puppet::run_job"],
        )
        self.assertEqual([module for _, module in trace.frames(event)[-2:]], ["libc.so.6"] * 2)
        self.assertFalse(trace.stack(event)["truncated"])

    def add_uretprobe(self, puppet, library, function):
        """As another tool would, on this process alone."""
        address = puppet.result("dlsym", 0, function.encode())
        maps = Path(f"/proc/{puppet.pid}/maps").read_text().splitlines()
        start = next(int(line.partition("-")[0], 16) for line in maps if str(library) in line)
        pmu = int(Path("/sys/bus/event_source/devices/uprobe/type").read_text())
        path = ctypes.create_string_buffer(bytes(library))
        # perf_event_attr: type, size, config (a return probe), and then the path and the offset.
        attr = struct.pack("IIQ40xQQ", pmu, 72, 1, ctypes.addressof(path), address - start)
        number = PERF_EVENT_OPEN[platform.machine()]
        fd = ctypes.CDLL(None).syscall(number, attr, puppet.pid, -1, -1, 0)
        self.assertGreaterEqual(fd, 0)
        self.addCleanup(os.close, fd)

    @representative
    def test_past_another_tools_uretprobes(self):
        directory = self.private_copy("hardened")
        puppet = self.puppet(directory / "puppet")
        for function in "halMemAllocInner", "halMemAlloc", "halMemFreeInner", "halMemFree":
            self.add_uretprobe(puppet, directory / HAL, function)
        tracer = self.attach(puppet)
        first = puppet.alloc(64)
        puppet.pause_in(abi.DRIVER_FREED, "halMemFree", first)
        for _ in range(2):
            tracer.wait_for_malloc(puppet.alloc(8192))
        puppet.resume()

        trace = tracer.stop()
        self.assertEqual(trace.blocks(state="freed"), [freed(first, 64)])
        plain, *nested = (outside_libc(trace, event) for event in trace.events(event="MALLOC"))
        self.assertEqual(plain, ["halMemAllocInner", "halMemAlloc", *COMMAND, *MAIN])
        self.assertEqual(
            [functions[functions.index("devmm_free_managed") :] for functions in nested],
            [["devmm_free_managed", "halMemFree", *COMMAND, *MAIN]] * 2,
        )

    def test_none_on_request(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--stacks", "none")
        puppet.alloc(64)

        trace = tracer.stop()
        self.assertEqual(trace.of_type("stack"), [])
        self.assertEqual([r["stack"] for r in trace.events() + trace.block_records()], [None] * 2)


class Names(TraceTest):
    def caller_frame(self, path, *arguments):
        puppet = self.puppet(path)
        tracer = self.attach(puppet, *arguments)
        puppet.alloc(64)
        trace = tracer.stop()
        (event,) = trace.events()
        self.assertEqual(len(outside_libc(trace, event)), 2 + len(COMMAND + MAIN))
        return trace.stack(event)["native"][2]

    def check_named(self, frame):
        self.assertEqual(
            (re.sub(r"\(.*", "", frame["function"]), Path(frame["file"]).name, frame["line"]),
            (
                "puppet::invoke",
                "puppet_calls.cpp",
                source_line("puppet_calls.cpp", "*result = function("),
            ),
        )

    def test_demangled_with_file_and_line(self):
        self.check_named(self.caller_frame(STANDIN / "v2/puppet"))

    def test_from_a_debug_file(self):
        self.check_named(
            self.caller_frame(STANDIN / "v2/puppet-stripped", "--debug-dir", STANDIN / "debug")
        )

    def test_stripped_code_is_module_and_offset(self):
        path = STANDIN / "v2/puppet-stripped"
        frame = self.caller_frame(path)
        self.assertEqual(
            (frame["function"], frame.get("file"), frame["module"]), (None, None, str(path))
        )
        self.assertEqual(frame["offset"], self.caller_frame(STANDIN / "v2/puppet")["offset"])
