"""A probe that runs while others on its CPU are preempted, each with a slot of bpf/scratch.h.

Few kernels preempt a probe, and none on demand. So the tests let a call fill a slot and then mark
it as still claimed, which is all that the next probe could see of a preempted one.
"""

import ctypes
import os
import struct
from pathlib import Path

from harness import DRIVER, live
from pools import Domain, PoolTest
from python_checks import PythonTest, python_stacks
from traces import pick

SLOTS = 4
SYS_PIDFD_GETFD = 438
# Of struct bpf_map_info: value_size, max_entries and name.
MAP_INFO = struct.Struct("=12xII4x16s")


def checked(result):
    assert result >= 0, os.strerror(ctypes.get_errno())
    return result


class Scratch:
    """One CPU's slots in one map of a tracer, reached through that tracer's own descriptor."""

    def __init__(self, test, tracer, name, target):
        self._test = test
        self._libbpf = ctypes.CDLL("libbpf.so.1", use_errno=True)
        self._cpu = max(os.sched_getaffinity(0))
        os.sched_setaffinity(target.pid, {self._cpu})
        self._map, self._size = self._find(tracer.process.pid, name)
        self._claimed: list[bytes] = []

    def _find(self, pid, name):
        pidfd = os.pidfd_open(pid)
        self._test.addCleanup(os.close, pidfd)
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if os.path.basename(os.path.realpath(link)) != "anon_inode:bpf-map":
                continue
            libc = ctypes.CDLL(None, use_errno=True)
            copy = checked(libc.syscall(SYS_PIDFD_GETFD, pidfd, int(link.name), 0))
            self._test.addCleanup(os.close, copy)
            info, length = ctypes.create_string_buffer(MAP_INFO.size), ctypes.c_uint(MAP_INFO.size)
            checked(self._libbpf.bpf_obj_get_info_by_fd(copy, info, ctypes.byref(length)))
            size, slots, found = MAP_INFO.unpack(info.raw)
            if found.rstrip(b"\0").decode() == name:
                self._test.assertEqual((slots, size % 8), (SLOTS, 0))
                return copy, size
        raise AssertionError(f"the tracer has no map {name}")

    def _on_every_cpu(self, slot):
        values = ctypes.create_string_buffer(self._size * self._libbpf.libbpf_num_possible_cpus())
        checked(self._libbpf.bpf_map_lookup_elem(self._map, struct.pack("I", slot), values))
        return values

    def _read(self, slot):
        return self._on_every_cpu(slot).raw[self._cpu * self._size :][: self._size]

    def _set_users(self, slot, users):
        values = self._on_every_cpu(slot)
        struct.pack_into("I", values, self._cpu * self._size, users)
        checked(self._libbpf.bpf_map_update_elem(self._map, struct.pack("I", slot), values, 0))

    def _check_untouched(self):
        for slot, content in enumerate(self._claimed):
            self._test.assertTrue(self._read(slot) == content, f"claimed slot {slot} was changed")

    def preempt_each(self, call):
        """Returns what call(n) gave with n slots claimed, up to all; and last, with none again."""
        results = []
        for slot in range(SLOTS):
            before = self._read(slot)
            results.append(call(slot))
            self._check_untouched()
            self._test.assertTrue(self._read(slot) != before, f"free slot {slot} was not used")
            self._test.assertEqual(self._read(slot)[:4], bytes(4))
            self._set_users(slot, 1)
            self._claimed.append(self._read(slot))
        results.append(call(SLOTS))
        self._check_untouched()
        for slot in range(SLOTS):
            self._set_users(slot, 0)
        return [*results, call(SLOTS + 1)]


def losses(trace):
    return [pick(line, "cause", "count", "casts_doubt") for line in trace.of_type("lost")]


class Preemption(PoolTest, PythonTest):
    def test_native_stacks(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)

        def allocate(n):
            address = puppet.alloc(1024 * (n + 1), under=["deep", n + 1])
            return live(address, 1024 * (n + 1))

        undisturbed = [allocate(n) for n in range(SLOTS + 2)]
        tracer.wait_for_malloc(undisturbed[-1].addr)
        disturbed = Scratch(self, tracer, "walks", puppet).preempt_each(allocate)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(), undisturbed + disturbed)
        stacks = [block["stack"] for block in trace.block_records()]
        expected = stacks[: len(undisturbed)]
        self.assertEqual(len(set(expected) - {None}), len(expected))
        expected[SLOTS] = None
        self.assertEqual(stacks[len(undisturbed) :], expected)
        self.assertEqual(losses(trace), [("stack_overflow", 1, False)])

    def test_payloads(self):
        puppet = self.injected()
        domains = [Domain(puppet, letter * (9 - n)) for n, letter in enumerate("abcdef")]
        tracer = self.attach(puppet)

        def mark(n):
            """Each is shorter than the last, whose end would show if they shared a slot."""
            domains[n].mark(str(n) * (200 - 30 * n), n + 1)
            return str(n) * (200 - 30 * n), "abcdef"[n] * (9 - n), hex(n + 1)

        sent = Scratch(self, tracer, "messages", puppet).preempt_each(mark)

        trace = tracer.stop(lossy=True)
        del sent[SLOTS]
        self.assertEqual(
            [(e["name"], *pick(e["attr"], "domain", "stream")) for e in trace.events()], sent
        )
        self.assertEqual(losses(trace), [("ring_full", 1, True)])

    def test_python_stacks(self):
        target = self.target()
        tracer = self.attach(target)
        scratch = Scratch(self, tracer, "python_walks", target)
        answers = scratch.preempt_each(lambda n: self.ask(target, f"deep {9 - n}"))

        trace = tracer.stop(lossy=True)
        answers[SLOTS] = {size: [] for size in answers[SLOTS]}
        self.assertEqual(
            python_stacks(trace), {size: stack for seen in answers for size, stack in seen.items()}
        )
        self.assertEqual(losses(trace), [("stack_overflow", 1, False)])
