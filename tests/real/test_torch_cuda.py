"""An unmodified PyTorch for CUDA over NVIDIA's libcuda, against PyTorch's own figures.

cudart.c stands in for two GPUs, of 1 and 2 GiB. The tracer always attaches late.
"""

import json
import re
import struct
from collections import Counter
from pathlib import Path

from abi import GIB, MIB
from harness import TraceTest
from programs import environment
from settings import BUILD, eventually
from traces import address, pick

DEVICES = (0, 1)
HOST_DEVICES = {0: 5, 1: 3}
EXPANDABLE = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
POOL_FIGURES = ("allocated", "max_allocated", "reserved", "max_reserved")
STATISTICS = [f"{a}_bytes.all.{b}" for a in ("allocated", "reserved") for b in ("current", "peak")]


def tensors_in(segments):
    return {
        (segment["device"], block["address"], block["size"])
        for segment in segments
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


def extents(segments):
    return {(segment["device"], segment["address"], segment["total_size"]) for segment in segments}


def live(trace, event_type):
    return {(b.device, b.addr, b.size) for b in trace.blocks(event_type=event_type, state="live")}


def bytes_by_device(blocks):
    totals: Counter[int] = Counter()
    for device, _, size in blocks:
        totals[device] += size
    return totals


def snapshot(trace, name, device):
    """The pool's line and the device's, as one."""
    lines = trace.snapshots(name=name, device=device)
    return {key: value for line in lines for key, value in line["attr"].items()}


class PyTorchForCuda(TraceTest):
    def start_worker(self, *, is_warm=True, **variables):
        home = environment().with_name("cuda")
        self.environment |= variables
        libraries = f"LD_LIBRARY_PATH={BUILD / 'real'}:{home / 'cuda-compat'}"
        script = Path(__file__).with_name("cuda_worker.py")
        self.worker = self.program("env", libraries, home / "bin/python", script)
        sizes = (1000, 3 * MIB) if is_warm else ()
        self.older = [self.ask("empty", device, size) for device in DEVICES for size in sizes]

    def ask(self, *call):
        return json.loads(self.worker.ask(json.dumps(call)))

    def trace(self):
        # An empty directory, so that the GPUs of a machine that has some play no part.
        return self.attach(self.worker, "--proc-root", self.directory)

    def serve(self):
        """Each device begins with a new segment, before a tensor has shown which it is."""
        for device in DEVICES:
            sizes = [30 * MIB, 1, 700, 5 * MIB + device, (64 + 16 * device) * MIB, MIB, 12345]
            made = [self.ask("empty", device, size) for size in sizes]
            for tensor in made[2::2]:
                self.ask("drop", tensor)
        self.ask("drop", self.older[0])
        self.ask("empty_cache")
        for device in DEVICES:
            self.ask("empty", device, 2 * MIB + 1)

    def assert_pool(self, figures, statistics):
        self.assertEqual(pick(figures, *POOL_FIGURES), pick(statistics, *STATISTICS))

    def check_books(self):
        """Returns the trace, and PyTorch's segments from before and after it."""
        before, earlier = self.ask("segments"), self.ask("statistics")
        tracer = self.trace()
        self.serve()
        after, statistics = self.ask("segments"), self.ask("statistics")
        trace = tracer.stop()

        self.assertEqual(len(tensors_in(after) - tensors_in(before)), 10)
        self.assertEqual(live(trace, "TORCH_CUDA"), tensors_in(after) - tensors_in(before))
        for device in DEVICES:
            now, then = statistics[device], earlier[device]
            self.assert_pool(snapshot(trace, "stop", device), now)
            self.assertEqual(
                trace.pools()["TORCH_CUDA", device][0],
                now["allocation.all.allocated"] - then["allocation.all.allocated"],
            )
            _, peak, _, held = trace.pools()["CUDA", device]
            reserved = then["reserved_bytes.all.current"]
            self.assertEqual(held, now["reserved_bytes.all.current"] - reserved)
            self.assertEqual(peak, now["reserved_bytes.all.peak"] - reserved)
        for block in trace.block_records():
            self.assertEqual(block["attr"]["host_device"], HOST_DEVICES[block["device"]])
            self.assertFalse(trace.stack(block)["truncated"])
            self.assertIn("at::detail::empty_cuda", trace.functions(block))
            self.assertEqual(trace.stack(block)["python"][0]["function"], "allocate")
        return trace, before, after

    def check_out_of_memory(self):
        before = self.ask("segments")
        tracer = self.trace()
        self.serve()
        self.ask("memory_info", 0)
        self.assertIsNone(self.ask("empty", 1, 2 * GIB))
        after, statistics = self.ask("segments"), self.ask("statistics")[1]
        free, total = self.ask("memory_info", 1)
        self.ask("memory_info", 0)
        trace = tracer.stop()

        (trigger,) = trace.of_type("event", event_type="OOM_TRIGGER")
        self.assertEqual(statistics["num_ooms"], 1)
        self.assertEqual((trigger["device"], trigger["attr"]["req_size"]), (1, 2 * GIB))
        figures = snapshot(trace, "OOM_Snapshot", 1)
        self.assert_pool(figures, statistics)
        self.assertEqual(pick(figures, "free", "total"), (free, total))
        self.assertEqual(pick(snapshot(trace, "stop", 1), "free", "total"), (free, 2 * GIB))

        details = trace.of_type("event", event="OOM_DETAIL")
        self.assertEqual({event["device"] for event in details}, {1})
        held: Counter[str] = Counter()
        for event in trace.of_type("event", event_type="OOM_TOP_HOLDER"):
            held[event["attr"]["pool"]] += event["attr"]["size"]
        tensors = tensors_in(after) - tensors_in(before)
        reserved = bytes_by_device(extents(after))[1] - bytes_by_device(extents(before))[1]
        self.assertEqual(held, {"TORCH_CUDA": bytes_by_device(tensors)[1], "CUDA": reserved})
        largest = next(
            (1, address(event["ptr"]), event["attr"]["size"])
            for event in trace.of_type("event", event_type="OOM_TOP_ALLOC")
            if event["attr"]["pool"] == "TORCH_CUDA"
        )
        self.assertEqual(largest, max((t for t in tensors if t[0] == 1), key=lambda t: t[2]))

    def test_blocks_and_peaks(self):
        self.start_worker()
        trace, before, after = self.check_books()
        self.assertEqual(live(trace, "CUDA"), extents(after) - extents(before))

    def test_blocks_and_peaks_with_expandable_segments(self):
        self.start_worker(**EXPANDABLE)
        trace, _, after = self.check_books()
        self.assertEqual({segment["is_expandable"] for segment in after}, {True})
        self.assertEqual(
            {c.name for c in trace.calls(event_type="CUDA", event="MALLOC")}, {"cuMemCreate"}
        )

    def test_out_of_memory(self):
        self.start_worker()
        self.check_out_of_memory()

    def test_out_of_memory_with_expandable_segments(self):
        self.start_worker(**EXPANDABLE)
        self.check_out_of_memory()

    def test_no_outdated_reserved_bytes_after_empty_cache(self):
        self.start_worker()
        tracer = self.trace()
        for device in DEVICES:
            self.ask("empty", device, 100)
        self.ask("drop", self.ask("empty", 1, 300 * MIB))
        self.ask("empty_cache")
        self.ask("call_driver", "cuMemFree_v2", self.ask("call_driver", "cuMemAlloc_v2", "out", 64))
        statistics = self.ask("statistics")
        trace = tracer.stop()
        self.assert_pool(snapshot(trace, "stop", 0), statistics[0])
        self.assertEqual(
            pick(snapshot(trace, "stop", 1), "reserved", "max_reserved"),
            ("(missing)", statistics[1]["reserved_bytes.all.peak"]),
        )

    def test_a_reset_ends_the_segments_of_one_device(self):
        self.start_worker()
        tracer = self.trace()
        for device in DEVICES:
            self.ask("empty", device, 30 * MIB)
        self.ask("call_driver", "cuDevicePrimaryCtxReset", 1)
        segments = tracer.stop().blocks(event_type="CUDA")
        self.assertEqual([(b.device, b.state) for b in segments], [(0, "live"), (1, "freed")])

    def check_without_the_cache(self):
        tracer = self.trace()
        sizes = {0: 1000, 1: 5 * MIB + 1}
        kept = {(device, self.ask("empty", device, size), size) for device, size in sizes.items()}
        self.ask("drop", self.ask("empty", 1, 77))
        self.assertIsNone(self.ask("empty", 1, 2 * GIB))
        self.ask("drop", self.ask("empty", 1, 88))
        trace = tracer.stop()
        for event_type in ("TORCH_CUDA", "CUDA"):
            self.assertEqual(live(trace, event_type), kept)
            freed = trace.blocks(event_type=event_type, state="freed")
            self.assertEqual([(b.device, b.size) for b in freed], [(1, 77), (1, 88)])
        (trigger,) = trace.of_type("event", event_type="OOM_TRIGGER")
        self.assertEqual((trigger["device"], trigger["attr"]["req_size"]), (1, 2 * GIB))

    def test_tensors_from_the_stream_ordered_backend(self):
        self.start_worker(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
        self.check_without_the_cache()

    def test_tensors_with_caching_off(self):
        self.start_worker(PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        self.check_without_the_cache()

    def test_caching_that_is_turned_off_after_the_attach(self):
        self.start_worker(is_warm=False)
        tracer = self.trace()
        self.ask("set_variable", "PYTORCH_NO_CUDA_MEMORY_CACHING", "1")

        def shows_a_tensor():
            self.ask("drop", self.ask("empty", 1, 77))
            return tracer.trace.blocks(event_type="TORCH_CUDA", state="freed")

        eventually(shows_a_tensor, "a freed tensor")
        tracer.stop()
        self.assertIn("its first tensors show only as CUDA blocks", tracer.stderr)

    def test_every_allocating_function_has_a_whole_stack(self):
        flat, deep = struct.pack("<2Q2I", 8, 8, 1, 1), struct.pack("<3Q4I", 8, 8, 8, 1, 1, 0, 0)
        ways = (
            "_v2",
            "Managed",
            "Host_v2",
            "Async",
            "Async_ptsz",
            "FromPoolAsync",
            "FromPoolAsync_ptsz",
        )
        calls: dict[str, tuple] = {f"cuMemAlloc{way}": ("out", 4096) for way in ways}
        calls |= {
            "cuMemHostAlloc": ("out", 4096),
            "cuMemAllocPitch_v2": ("out", "00" * 8, 64, 64),
            "cuMemHostRegister_v2": (4096, 4096),
            "cuMemCreate": ("out", 2 * MIB, struct.pack("<4I", 1, 0, 1, 0).hex()),
            "cuArrayCreate_v2": ("out", flat.hex()),
            "cuArray3DCreate_v2": ("out", deep.hex()),
            "cuMipmappedArrayCreate": ("out", deep.hex(), 2),
            "cuIpcOpenMemHandle": ("out",),
            "cuIpcOpenMemHandle_v2": ("out",),
            "cuMemImportFromShareableHandle": ("out",),
        }
        self.start_worker()
        doctor = self.run_tracer("doctor", "-p", self.worker.pid).stdout
        # Contexts, streams and events are no blocks.
        allocating = r"\bcu(?!Ctx|Stream|Event)\w*(?:Alloc(?!ation)|Create|Open|Import|Register)\w*"
        probed = set(re.findall(allocating, doctor))
        self.assertEqual(probed, set(calls))

        tracer = self.trace()
        for name, arguments in calls.items():
            handle = self.ask("call_driver", name, *arguments)
        # An imported handle becomes a block once a mapping tells its size.
        self.ask("call_driver", "cuMemMap", 1 << 40, 2 * MIB, 0, handle)

        trace = tracer.stop()
        blocks = trace.block_records()
        self.assertEqual([trace.functions(block)[0] for block in blocks], list(calls))
        for block in blocks:
            self.assertFalse(trace.stack(block)["truncated"])
            self.assertLessEqual(
                {"ffi_call", "Py_RunMain", "__libc_start_main"}, set(trace.functions(block))
            )
