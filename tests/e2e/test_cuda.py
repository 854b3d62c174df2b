"""The cuda and torch-cuda providers, against stand-ins."""

import struct

from abi import GIB, MIB, TOO_BIG
from harness import representative
from pools import BASE, POOLS, PoolTest, delete_tensor, new_tensor
from puppet import OUT
from traces import Block, Call, pick

CUDA = POOLS / "cuda/libcuda.so.1"
TORCH_CUDA = POOLS / "cuda/libc10_cuda.so"
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
BAD_VALUE, OUT_OF_MEMORY = 1, 2
LOCATION_DEVICE, LOCATION_HOST_NUMA = 1, 3
SIZE = 2 * MIB
STREAM, POOL = 0x5000, 0x6000


def create(puppet, location=LOCATION_DEVICE, index=1):
    return puppet.call("cuMemCreate", OUT, SIZE, struct.pack("<4I", 1, 0, location, index), 0)


class Driver(PoolTest):
    def setUp(self):
        super().setUp()
        self.target = self.puppet_with(CUDA)
        self.tracing = self.attach(self.target)

    def test_each_way_to_allocate_and_free(self):
        calls: list[Call] = []
        for pool, allocate, arguments, free in (
            ("CUDA", "cuMemAlloc_v2", [], "cuMemFree_v2"),
            ("CUDA", "cuMemAllocManaged", [1], "cuMemFree_v2"),
            ("CUDA", "cuMemAllocAsync", [STREAM], "cuMemFreeAsync"),
            ("CUDA", "cuMemAllocAsync_ptsz", [STREAM], "cuMemFreeAsync_ptsz"),
            ("CUDA", "cuMemAllocFromPoolAsync", [POOL, STREAM], "cuMemFree_v2"),
            ("CUDA", "cuMemAllocFromPoolAsync_ptsz", [POOL, STREAM], "cuMemFreeAsync"),
            ("HOST_PINNED", "cuMemAllocHost_v2", [], "cuMemFreeHost"),
            ("HOST_PINNED", "cuMemHostAlloc", [2], "cuMemFreeHost"),
        ):
            size = 5 * GIB + len(calls)
            address = self.target.call(allocate, OUT, size, *arguments)
            self.target.call(free, address, STREAM)
            calls.append(Call("MALLOC", pool, allocate, None, address, size))
            calls.append(Call("FREE", pool, free, None, address, size))

        trace = self.tracing.stop()
        self.assertEqual(trace.of_type("process")[0]["probes"], ["cuda"])
        self.assertEqual(trace.calls(), calls)

    def test_a_pitched_block_and_a_registered_one(self):
        pitched = self.target.call("cuMemAllocPitch_v2", OUT, bytes(8), 1000, 30, 4)
        self.target.call("cuMemHostRegister_v2", BASE, MIB, 0)
        self.target.call("cuMemHostUnregister", BASE)
        self.assertEqual(
            self.tracing.stop().blocks(),
            [
                Block("CUDA", None, pitched, 1024 * 30, "live"),
                Block("HOST_REGISTERED", None, BASE, MIB, "freed"),
            ],
        )

    def test_failed_calls_change_no_block(self):
        kept = self.target.call("cuMemAlloc_v2", OUT, SIZE)
        self.assertEqual(self.target.status("cuMemAlloc_v2", OUT, TOO_BIG), OUT_OF_MEMORY)
        self.assertEqual(self.target.status("cuMemFreeHost", kept), BAD_VALUE)
        self.target.call("cuMemGetInfo_v2", OUT, bytes(8))

        trace = self.tracing.stop()
        self.assertEqual(trace.blocks(), [Block("CUDA", None, kept, SIZE, "live")])
        (failure,) = trace.events(event="MALLOC_FAILED")
        self.assertEqual(pick(failure["attr"], "size", "code"), (TOO_BIG, OUT_OF_MEMORY))

    def test_physical_memory_ends_with_its_last_reference(self):
        puppet = self.target
        unmapped, retained = create(puppet), create(puppet, index=2)
        mapped, host = create(puppet), create(puppet, LOCATION_HOST_NUMA)
        for slot, handle in enumerate((unmapped, retained, mapped)):
            puppet.call("cuMemMap", BASE + slot * SIZE, SIZE, 0, handle, 0)
            puppet.call("cuMemRelease", handle)
        self.assertEqual(puppet.call("cuMemRetainAllocationHandle", OUT, BASE + SIZE), retained)
        puppet.call("cuMemUnmap", BASE, SIZE)
        puppet.call("cuMemUnmap", BASE + SIZE, SIZE)
        puppet.call("cuMemRelease", retained)

        trace = self.tracing.stop()
        self.assertEqual(
            trace.blocks(),
            [
                Block("CUDA", 1, unmapped, SIZE, "freed"),
                Block("CUDA", 2, retained, SIZE, "freed"),
                Block("CUDA", 1, mapped, SIZE, "live"),
                Block("HOST_PINNED", None, host, SIZE, "live"),
            ],
        )
        self.assertEqual(
            [event["name"] for event in trace.events(event="FREE")], ["cuMemUnmap", "cuMemRelease"]
        )

    def test_one_unmap_of_several_mappings(self):
        for slot in range(3):
            handle = create(self.target)
            self.target.call("cuMemMap", BASE + slot * SIZE, SIZE, 0, handle, 0)
            self.target.call("cuMemRelease", handle)
        self.target.call("cuMemUnmap", BASE, 2 * SIZE)
        states = [block.state for block in self.tracing.stop().blocks()]
        self.assertEqual(states, ["freed", "freed", "live"])


class TorchCuda(PoolTest):
    def test_a_late_attach_finds_the_leaked_tensors(self):
        trace = self.check_leaks([self.server(TORCH_CUDA, "TORCH_CUDA", route=None)])
        self.assertCountEqual(trace.of_type("process")[-1]["probes"], ["cuda", "torch-cuda"])

    @representative
    def test_totals_parents_and_other_devices(self):
        puppet = self.puppet_with(TORCH_CUDA)
        tracer = self.attach(puppet)
        first, second = new_tensor(puppet, 1000, device=1), new_tensor(puppet, 5000, device=1)
        delete_tensor(puppet, first)
        # A CPU tensor, while PyTorch's profiler runs. Only 16 bits of the last register count.
        puppet.result(REPORT, BASE, 64, 64, 0, 0xABCD_FF00)

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            [
                Block("CUDA", None, first, SIZE, "live"),
                Block("TORCH_CUDA", 1, first, 1024, "freed"),
                Block("TORCH_CUDA", 1, second, 5120, "live"),
            ],
        )
        self.assertEqual(
            [pick(e["attr"], "used", "total") for e in trace.events(event_type="TORCH_CUDA")],
            [(1024, SIZE), (6144, SIZE), (5120, SIZE)],
        )
        segment, *inside = trace.block_records()
        self.assertEqual([block["attr"].get("parent_id") for block in inside], [segment["id"]] * 2)
