"""The cuda and torch-cuda providers, against stand-ins."""

import struct

from abi import GIB, MIB, TOO_BIG
from harness import representative
from pools import BASE, POOLS, PoolTest, delete_tensor, new_tensor
from puppet import OUT
from traces import Block, Call, pick

CUDA = POOLS / "cuda/libcuda.so.1"
RUNTIME = POOLS / "cuda/libcudart.so"
TORCH_CUDA = POOLS / "cuda/libc10_cuda.so"
REPORT = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
BAD_VALUE, OUT_OF_MEMORY = 1, 2
LOCATION_DEVICE, LOCATION_HOST_NUMA = 1, 3
SIZE = 2 * MIB
STREAM, POOL = 0x5000, 0x6000
FLOAT, BYTE, BC1 = 0x20, 0x01, 0x91
LAYERED, SPARSE = 0x01, 0x40


def create(puppet, location=LOCATION_DEVICE, index=1):
    return puppet.call("cuMemCreate", OUT, SIZE, struct.pack("<4I", 1, 0, location, index), 0)


def allocate(puppet, size=SIZE):
    return puppet.call("cuMemAlloc_v2", OUT, size)


def enter(puppet, device):
    context = puppet.call("cuDevicePrimaryCtxRetain", OUT, device)
    puppet.call("cuCtxSetCurrent", context)
    return context


def volume(width, height, depth, element, channels, flags=0):
    return struct.pack("<3Q3I4x", width, height, depth, element, channels, flags)


def devices(trace, **fields):
    return [block.device for block in trace.blocks(**fields)]


def memory(trace):
    return {
        line["device"]: pick(line["attr"], "total", "free")
        for line in trace.snapshots(name="stop")
        if "total" in line["attr"]
    }


class Driver(PoolTest):
    def setUp(self):
        super().setUp()
        self.target = self.puppet_with(CUDA)
        self.tracing = self.attach(self.target)

    def test_each_way_to_allocate_and_free(self):
        calls: list[Call] = []
        for pool, take, arguments, free in (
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
            address = self.target.call(take, OUT, size, *arguments)
            self.target.call(free, address, STREAM)
            calls.append(Call("MALLOC", pool, take, None, address, size))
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

    def test_arrays_have_the_size_of_their_elements(self):
        flat = ("cuArrayCreate_v2", "cuArrayDestroy")
        deep = ("cuArray3DCreate_v2", "cuArrayDestroy")
        mipmapped = ("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy")
        calls = []
        for (make, destroy), descriptor, levels, size in (
            (flat, struct.pack("<2Q2I", 100, 30, FLOAT, 4), 0, 100 * 30 * 16),
            (flat, struct.pack("<2Q2I", 100, 0, BYTE, 1), 0, 100),
            (deep, volume(10, 20, 30, FLOAT, 2), 0, 10 * 20 * 30 * 8),
            (deep, volume(10, 10, 0, BC1, 4), 0, 3 * 3 * 8),
            (deep, volume(4096, 4096, 0, FLOAT, 1, SPARSE), 0, None),
            (mipmapped, volume(8, 4, 2, BYTE, 1), 2, 64 + 8),
            (mipmapped, volume(8, 4, 2, BYTE, 1), 99, 64 + 8 + 2 + 1),
            (mipmapped, volume(4, 4, 5, BYTE, 1, LAYERED), 99, 5 * (16 + 4 + 1)),
        ):
            array = self.target.call(make, OUT, descriptor, levels)
            self.target.call(destroy, array)
            if size:
                calls.append(Call("MALLOC", "CUDA", make, None, array, size))
                calls.append(Call("FREE", "CUDA", destroy, None, array, size))
        self.assertEqual(self.target.status(deep[0], OUT, 0), BAD_VALUE)
        calls.append(Call("MALLOC_FAILED", "CUDA", deep[0], None, None, None))
        self.assertEqual(self.tracing.stop().calls(), calls)

    def test_an_import_ends_with_its_last_close(self):
        enter(self.target, 1)
        address = self.target.call("cuIpcOpenMemHandle_v2", OUT, 1)
        self.assertEqual(self.target.call("cuIpcOpenMemHandle_v2", OUT, 1), address)
        self.target.call("cuIpcCloseMemHandle", address)
        own = allocate(self.target)
        self.target.call("cuIpcCloseMemHandle", address)
        self.assertEqual(
            self.tracing.stop().calls(),
            [
                Call("MALLOC", "IPC_IMPORT", "cuIpcOpenMemHandle_v2", 1, address, 0),
                Call("MALLOC", "CUDA", "cuMemAlloc_v2", 1, own, SIZE),
                Call("FREE", "IPC_IMPORT", "cuIpcCloseMemHandle", 1, address, 0),
            ],
        )


class Contexts(PoolTest):
    def setUp(self):
        super().setUp()
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
        self.target = self.puppet_with(RUNTIME)

    def trace(self):
        return self.attach(self.target, "--proc-root", self.directory)

    def test_a_block_is_on_the_device_of_its_threads_context(self):
        puppet = self.target
        older = puppet.call("cuCtxCreate_v2", OUT, 0, 3)
        tracer = self.trace()
        allocate(puppet)
        enter(puppet, 1)
        allocate(puppet)
        created = puppet.call("cuCtxCreate_v2", OUT, 0, 2)
        allocate(puppet)
        puppet.call("cuCtxPopCurrent_v2", OUT)
        allocate(puppet)
        for context in (older, created):
            puppet.call("cuCtxPushCurrent_v2", context)
            allocate(puppet)
            puppet.call("cuCtxPopCurrent_v2", OUT)
        puppet.call("cuMemHostAlloc", OUT, SIZE, 0)

        trace = tracer.stop()
        self.assertEqual(devices(trace), [None, 1, 2, 1, None, 2, None])
        spaces = [block["attr"]["space"] for block in trace.block_records(device=None)]
        self.assertEqual(spaces, ["device", "device", "host"])

    def test_the_runtime_tells_the_devices_of_older_contexts(self):
        for device in (1, 2):
            self.target.call("cudaSetDevice", device)
        tracer = self.trace()
        for device in (1, 2, 1):
            self.target.call("cudaSetDevice", device)
            allocate(self.target)
        self.assertEqual(devices(tracer.stop()), [1, 2, 1])

    def test_the_one_visible_device_may_be_chosen_after_the_attach(self):
        tracer = self.trace()
        self.target.call("setenv", b"CUDA_VISIBLE_DEVICES\0", b"5\0", 1)
        tracer.wait_for_malloc(allocate(self.target))
        trace = tracer.stop()
        (block,), (line,) = trace.block_records(), trace.snapshots(name="stop", device=0)
        self.assertEqual((block["device"], block["attr"]["host_device"]), (0, 5))
        self.assertEqual(pick(line["attr"], "traced", "host_device"), (SIZE, 5))

    def test_each_device_has_its_own_free_memory(self):
        tracer = self.trace()
        for device in (1, 2):
            enter(self.target, device)
            allocate(self.target, device * GIB)
            self.target.call("cuMemGetInfo_v2", OUT, bytes(8))
        self.assertEqual(memory(tracer.stop()), {1: (80 * GIB, 79 * GIB), 2: (80 * GIB, 78 * GIB)})

    def test_one_figure_never_stands_for_two_unknown_devices(self):
        contexts = [enter(self.target, device) for device in (1, 2)]
        for count, expected in ((1, {None: (80 * GIB, 80 * GIB)}), (2, {})):
            tracer = self.trace()
            for context in contexts[:count]:
                self.target.call("cuCtxSetCurrent", context)
                self.target.call("cuMemGetInfo_v2", OUT, bytes(8))
            self.assertEqual(memory(tracer.stop()), expected)

    def test_a_reset_ends_the_blocks_of_that_primary_context(self):
        puppet, tracer = self.target, self.trace()
        enter(puppet, 0)
        allocate(puppet)
        enter(puppet, 1)
        allocate(puppet)
        puppet.call("cuMemHostAlloc", OUT, SIZE, 0)
        puppet.call("cuArray3DCreate_v2", OUT, volume(8, 8, 8, BYTE, 1))
        puppet.call("cuMemAllocAsync", OUT, SIZE, STREAM)
        create(puppet)
        puppet.call("cuCtxCreate_v2", OUT, 0, 1)
        allocate(puppet)
        puppet.call("cuDevicePrimaryCtxReset", 1)

        trace = tracer.stop()
        self.assertEqual(
            [block.state for block in trace.blocks()], ["live"] + 3 * ["freed"] + 3 * ["live"]
        )
        self.assertEqual(
            {call.name for call in trace.calls(event="FREE")}, {"cuDevicePrimaryCtxReset"}
        )

    def test_a_destroyed_context_takes_its_blocks_and_perhaps_those_of_unknown_ones(self):
        puppet, tracer = self.target, self.trace()
        allocate(puppet)
        enter(puppet, 1)
        allocate(puppet)
        context = puppet.call("cuCtxCreate_v2", OUT, 0, 1)
        allocate(puppet)
        puppet.call("cuCtxDestroy_v2", context)

        trace = tracer.stop(lossy=True)
        self.assertEqual([block.state for block in trace.blocks()], ["unknown", "live", "freed"])
        self.assertEqual([line["cause"] for line in trace.of_type("lost")], ["context_destroyed"])

    def test_only_a_release_that_may_be_the_last_puts_blocks_in_doubt(self):
        puppet, tracer = self.target, self.trace()
        for device in (1, 1, 2):
            enter(puppet, device)
            allocate(puppet)
        for device in (1, 2):
            puppet.call("cuDevicePrimaryCtxRelease", device)
        states = [block.state for block in tracer.stop(lossy=True).blocks()]
        self.assertEqual(states, ["live", "live", "unknown"])

    def test_the_runtimes_release_at_exit_hides_no_leak(self):
        tracer = self.attach(self.target, "--snapshot-interval", 3600)
        tracer.wait_for("event", name="attach")
        enter(self.target, 1)
        leak = allocate(self.target)
        self.target.call("cuDevicePrimaryCtxRelease", 1)
        self.target.exit()
        self.assertEqual(tracer.finish().blocks(), [Block("CUDA", 1, leak, SIZE, "live")])


class TorchCuda(PoolTest):
    def test_a_tensor_tells_the_device_of_its_segment_and_of_later_blocks(self):
        puppet = self.puppet_with(TORCH_CUDA)
        new_tensor(puppet, 1000, device=2)
        for stacks in ("native", "none"):
            tracer = self.attach(puppet, "--stacks", stacks)
            tensor = new_tensor(puppet, 30 * MIB, device=2)
            other = allocate(puppet)
            self.assertEqual(
                [(call.event_type, call.device, call.ptr) for call in tracer.stop().calls()],
                [("CUDA", 2, tensor), ("TORCH_CUDA", 2, tensor), ("CUDA", 2, other)],
            )

    def test_a_block_that_no_tensor_follows_keeps_its_place(self):
        puppet = self.puppet_with(TORCH_CUDA)
        tracer = self.attach(puppet, "--stacks", "none")
        puppet.call("cuMemFree_v2", allocate(puppet))
        allocate(puppet)
        blocks = tracer.stop().blocks()
        self.assertEqual([(b.device, b.state) for b in blocks], [(None, "freed"), (None, "live")])

    def test_a_late_attach_finds_the_leaked_tensors(self):
        trace = self.check_leaks([self.server(TORCH_CUDA, "TORCH_CUDA", route=None)])
        self.assertCountEqual(
            trace.of_type("process")[-1]["probes"], ["cuda", "torch-cuda", "torch-cpu"]
        )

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
                Block("CUDA", 1, first, SIZE, "live"),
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
