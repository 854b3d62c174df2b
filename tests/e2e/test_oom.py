"""Out-of-memory records."""

import os
import signal

import abi
from abi import ALLOC_CPU, KIB, MIB, TOO_BIG
from harness import C10, DRIVER, TraceTest
from pools import POOLS, new_tensor
from puppet import OUT
from settings import STANDIN
from traces import address, pick

EVENTS = STANDIN / "events"
CUDA_DEVICE_1 = 1 | 1 << 8
CUDA_OUT_OF_MEMORY = 2


def details(trace, kind, oom_id=1):
    events = trace.of_type("event", event="OOM_DETAIL", event_type=kind)
    return [event for event in events if event["attr"]["oom_id"] == oom_id]


def triggers(trace):
    return [
        (event["device"], *pick(event["attr"], "func", "req_size", "code", "suppressed"))
        for event in trace.of_type("event", event_type="OOM_TRIGGER")
    ]


def fail(puppet, device=0, size=TOO_BIG):
    status = puppet.status("halMemAlloc", OUT, size, abi.flag(device=device))
    assert status == abi.DRV_OUT_OF_MEMORY, status


def kill(puppet):
    os.kill(puppet.pid, signal.SIGKILL)
    os.waitid(os.P_PID, puppet.pid, os.WEXITED | os.WNOWAIT)


class Driver(TraceTest):
    def test_the_record_is_complete_though_the_target_is_killed(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        sizes = [(7 * i % 12 + 1) * KIB for i in range(12)]
        blocks = [
            (puppet.alloc(size, device=1, under=("deep", 1 + i % 2)), size)
            for i, size in enumerate(sizes)
        ]
        puppet.alloc(MIB, device=0)
        puppet.alloc(MIB, space=abi.HOST)
        puppet.free(puppet.alloc(MIB, device=1))
        tracer.process.send_signal(signal.SIGSTOP)
        os.waitpid(tracer.process.pid, os.WUNTRACED)
        fail(puppet, device=1)
        kill(puppet)
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.finish()
        record = [e for e in trace.of_type("event") if e["attr"].get("oom_id") == 1]
        self.assertEqual(
            [event["name"] for event in record],
            ["OOM_Trigger"]
            + ["OOM_Snapshot"] * 3
            + ["OOM_TopAlloc"] * 10
            + ["OOM_RecentAlloc"] * 10
            + ["OOM_TopHolder"] * 2,
        )
        self.assertEqual(triggers(trace), [(1, "halMemAlloc", TOO_BIG, abi.DRV_OUT_OF_MEMORY, 0)])
        self.assertIn("puppet::call", trace.functions(record[0]))
        (snapshot,) = trace.snapshots(name="OOM_Snapshot", device=1)
        self.assertEqual(pick(snapshot["attr"], "traced", "rss"), (sum(sizes), None))
        for kind, expected in (
            ("OOM_TOP_ALLOC", sorted(blocks, key=lambda block: -block[1])[:10]),
            ("OOM_RECENT_ALLOC", blocks[::-1][:10]),
        ):
            events = details(trace, kind)
            self.assertEqual([(address(e["ptr"]), e["attr"]["size"]) for e in events], expected)
            for event in events:
                (block,) = trace.of_type("block", id=event["attr"]["allocation_id"])
                self.assertEqual(
                    (event["ptr"], event["stack"], *pick(event["attr"], "pool", "timestamp")),
                    pick(block, "addr", "stack", "event_type", "start_ns"),
                )
        self.assertEqual(
            [pick(e["attr"], "pool", "size", "blocks") for e in details(trace, "OOM_TOP_HOLDER")],
            [("HAL", sum(sizes[1::2]), 6), ("HAL", sum(sizes[::2]), 6)],
        )

    def test_a_retry_that_succeeds_and_a_bad_argument_are_no_oom(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.result("standin_fail_allocs", 3, abi.DRV_OUT_OF_MEMORY)
        puppet.call("aclrtMalloc", OUT, 4 * MIB, 0)
        self.assertEqual(puppet.status("halMemAlloc", OUT, 0, abi.flag()), abi.DRV_BAD_VALUE)
        pinned = puppet.call("aclrtMallocHost", OUT, KIB)
        puppet.status("aclrtMallocHost", OUT, TOO_BIG)
        tracer.wait_for("event", event_type="OOM_TOP_HOLDER")

        trace = tracer.stop()
        self.assertEqual(
            triggers(trace), [(None, "aclrtMallocHost", TOO_BIG, abi.RT_OUT_OF_MEMORY, 0)]
        )
        self.assertEqual([address(e["ptr"]) for e in details(trace, "OOM_TOP_ALLOC")], [pinned])

    def test_a_burst_is_counted_and_has_one_full_record_in_two_seconds(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        for _ in range(50):
            fail(puppet)
        fail(puppet, device=1)

        trace = tracer.stop()
        for device, failures in (0, 50), (1, 1):
            self.assertEqual(sum(1 + t[-1] for t in triggers(trace) if t[0] == device), failures)
        full = {snapshot["attr"]["oom_id"] for snapshot in trace.snapshots(name="OOM_Snapshot")}
        expected: list[int] = []
        for failure in trace.events(event="MALLOC_FAILED", device=0):
            if not expected or failure["time_ns"] - expected[-1] >= 2_000_000_000:
                expected.append(failure["time_ns"])
        events = trace.of_type("event", event_type="OOM_TRIGGER", device=0)
        self.assertEqual([e["time_ns"] for e in events if e["attr"]["oom_id"] in full], expected)


class Pools(TraceTest):
    def run_out(self, library, size, limit=None):
        """Makes a tensor at the second attempt, and then asks for one that cannot be had."""
        puppet = self.puppet_with(DRIVER, EVENTS / library)
        tracer = self.attach(puppet)
        new_tensor(puppet, KIB, device=1)
        puppet.result("standin_fail_allocs", 4, abi.DRV_OUT_OF_MEMORY)
        new_tensor(puppet, 30 * MIB - 32, device=1)
        if limit:
            puppet.result("standin_limit_segments", limit)
        answer = puppet.ask("call", "standin_tensor_new", size, 1)
        self.assertEqual(answer, "caught NPU out of memory")
        tracer.wait_for("event", event_type="OOM_TOP_HOLDER")
        trace = tracer.stop()
        self.assertEqual(trace.events(event="MALLOC_FAILED")[0]["attr"]["size"], 30 * MIB)
        self.assertIn("standin_tensor_new", trace.functions(*details(trace, "OOM_TRIGGER")))
        self.assertEqual(trace.of_type("process")[-1]["probes"], ["ascend", "torch-npu"])
        return trace

    def test_a_pool_that_retries_and_then_throws(self):
        self.assertEqual(
            triggers(self.run_out("libtorch_npu.so", TOO_BIG)),
            [(1, "NpuCachingAllocator::allocate", TOO_BIG, abi.RT_OUT_OF_MEMORY, 0)],
        )

    def test_a_pool_that_throws_without_asking_the_driver(self):
        self.assertEqual(
            triggers(self.run_out("libtorch_npu.so", 50 * MIB, limit=40 * MIB)),
            [(None, "NpuCachingAllocator::allocate", 50 * MIB, 0, 0)],
        )

    def test_the_record_sets_reserved_against_allocated(self):
        trace = self.run_out("libtorch_npu-symbols.so", TOO_BIG - 32)
        self.assertEqual(
            triggers(trace), [(1, "aclrtMallocAlign32", TOO_BIG, abi.RT_OUT_OF_MEMORY, 0)]
        )
        self.assertEqual(
            pick(trace.snapshots(name="OOM_Snapshot")[-1]["attr"], "pool", "allocated", "reserved"),
            ("PTA", 30 * MIB + 1536, 32 * MIB),
        )

    def test_a_failure_that_nothing_retries_is_written_at_the_exit(self):
        puppet = self.puppet_with(DRIVER, EVENTS / "libtorch_npu.so")
        tracer = self.attach(puppet)
        puppet.status("aclrtMallocAlign32", OUT, TOO_BIG, 0)
        puppet.exit()
        self.assertEqual(
            triggers(tracer.finish()), [(0, "aclrtMallocAlign32", TOO_BIG, abi.RT_OUT_OF_MEMORY, 0)]
        )

    def test_pytorch_on_the_cpu(self):
        puppet = self.puppet_with(C10)
        tracer = self.attach(puppet)
        tensor = puppet.result(ALLOC_CPU, 4000)
        self.assertRegex(puppet.ask("call", ALLOC_CPU, 1 << 60), "^caught DefaultCPUAllocator")
        self.assertRegex(puppet.ask("call", "missing"), "^caught no symbol")

        trace = tracer.stop()
        self.assertEqual(triggers(trace), [(None, "c10::alloc_cpu", 1 << 60, 0, 0)])
        self.assertEqual([address(e["ptr"]) for e in details(trace, "OOM_TOP_ALLOC")], [tensor])

    def test_pytorch_on_cuda(self):
        puppet = self.puppet_with(POOLS / "cuda/libcuda.so.1", EVENTS / "libc10_oom.so")
        tracer = self.attach(puppet)
        for _ in range(2):
            self.assertEqual(puppet.status("cuMemAlloc_v2", OUT, 1 << 50), CUDA_OUT_OF_MEMORY)
        report = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
        puppet.result(report, 12345, 3 * MIB, 20 * MIB, CUDA_DEVICE_1)

        trace = tracer.stop()
        self.assertEqual(
            triggers(trace), [(1, "c10::reportOutOfMemoryToProfiler", 12345, CUDA_OUT_OF_MEMORY, 0)]
        )
        (pool,) = trace.snapshots(name="OOM_Snapshot", device=1)
        self.assertEqual(pick(pool["attr"], "allocated", "reserved"), (3 * MIB, 20 * MIB))


class MindSpore(TraceTest):
    library = "libmindspore-new.so"

    def setUp(self):
        super().setUp()
        self.target = self.puppet_with(DRIVER, EVENTS / self.library)
        self.block = self.target.result("standin_mindspore_alloc")
        self.tracing = self.attach(self.target)

    def alloc(self, failures):
        self.target.result("standin_fail_allocs", failures, abi.DRV_OUT_OF_MEMORY)
        return self.target.result("standin_mindspore_alloc")

    def assert_no_oom(self, failures):
        self.target.exit()
        trace = self.tracing.finish()
        self.assertEqual(len(trace.events(event="MALLOC_FAILED")), failures)
        self.assertEqual(triggers(trace), [])

    def test_smaller_pages_and_a_reused_handle_are_no_oom(self):
        self.assertTrue(self.alloc(failures=1))
        self.target.result("standin_mindspore_release")
        self.target.result("standin_mindspore_free", self.block, 0)
        self.assertTrue(self.alloc(failures=2))
        self.target.result("standin_mindspore_release")
        self.assert_no_oom(failures=3)

    def test_a_block_that_comes_back_with_no_call_is_no_oom(self):
        self.target.result("standin_mindspore_free", self.block, 1)
        self.assertEqual(self.alloc(failures=4), self.block)
        self.assert_no_oom(failures=4)

    def test_giving_up_is_one_record_though_memory_comes_later(self):
        self.assertFalse(self.alloc(failures=4))
        self.assertTrue(self.alloc(failures=0))
        trace = self.tracing.stop()
        self.assertEqual(
            triggers(trace), [(0, "aclrtMallocPhysical", 2 * MIB, abi.RT_OUT_OF_MEMORY, 0)]
        )
        self.assertIn("standin_mindspore_alloc", trace.functions(*details(trace, "OOM_TRIGGER")))

    def test_another_callers_failure_is_a_record_at_once(self):
        self.target.status("aclrtMallocPhysical", OUT, TOO_BIG, abi.acl_prop(), 0)
        self.assertEqual(
            triggers(self.tracing.stop()),
            [(0, "aclrtMallocPhysical", TOO_BIG, abi.RT_OUT_OF_MEMORY, 0)],
        )


class MindSporeWithOldStrings(MindSpore):
    library = "libmindspore-old.so"
