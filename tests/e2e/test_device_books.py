"""A device's total against its parts, the objects that hide memory, and what cannot be seen."""

import re

import abi
from abi import GIB, KIB, MIB
from device_books import BASELINE, TRACED, UNEXPLAINED, device_users, last_books, report_of
from device_books import POOLS as IN_POOLS
from harness import DRIVER, GGML, TraceTest
from pools import DEBUG, POOLS, TORCH_NPU, new_tensor
from puppet import OUT
from settings import STANDIN
from traces import pick

APP, HCCL = "CANN@APP", "CANN@HCCL"
V3 = STANDIN / "v3/libascend_hal.so"


class Books(TraceTest):
    def setUp(self):
        super().setUp()
        self.environment["STANDIN_PROC_ROOT"] = str(self.directory)

    def attach_with_proc(self, puppet, *options):
        tracer = self.attach(puppet, "--proc-root", self.directory, *options)
        tracer.wait_for("event", name="attach")
        return tracer

    def hide(self, puppet, size):
        """Charges the process for memory that no call has asked for, until its next call."""
        path = self.directory / f"svm/task/{puppet.pid}/summary"
        draft = path.with_name("draft")
        draft.write_text(f"{path.read_text()}dev0 MEM_DEV_HUGE_HBM HCCL 3 {size} {size} 1 0\n")
        draft.rename(path)

    def test_parts_by_module(self):
        puppet = self.puppet_with(DRIVER)
        puppet.alloc(4 * MIB, bits=abi.HUGE)
        puppet.alloc(8 * KIB, module=abi.HCCL)
        tracer = self.attach_with_proc(puppet)
        puppet.alloc(1000)
        puppet.alloc(3 * MIB, bits=abi.HUGE, module=abi.HCCL)
        self.hide(puppet, 8 * MIB)
        total = 16 * MIB + 12 * KIB
        # No snapshot is due for a long time.
        tracer.wait_for("reading", reading="total", device=0, attr={"bytes": total})

        trace = tracer.stop()
        self.assertEqual(
            last_books(trace)[1],
            {
                (APP, BASELINE): 4 * MIB,
                (APP, TRACED): 4 * KIB,
                (HCCL, BASELINE): 8 * KIB,
                (HCCL, TRACED): 4 * MIB,
                (HCCL, UNEXPLAINED): 8 * MIB,
            },
        )
        report = report_of(self, trace)
        (growth,) = (row for row in report["growth"] if row["device"] == 0)
        self.assertEqual(
            pick(growth, "bytes", "explained_bytes"), (12 * MIB + 4 * KIB, 4 * MIB + 4 * KIB)
        )
        self.assertEqual(
            {row["module"]: row["unexplained_bytes"] for row in report["driver_modules"]},
            {APP: 0, HCCL: 8 * MIB},
        )

    def test_an_old_block_that_is_freed_hides_no_later_growth(self):
        puppet = self.puppet_with(DRIVER)
        old = puppet.alloc(GIB, bits=abi.HUGE, module=abi.HCCL)
        tracer = self.attach_with_proc(puppet)
        puppet.free(old)
        tracer.snapshot(puppet.pid)
        tracer.snapshot(puppet.pid)
        self.hide(puppet, 8 * MIB)
        self.assertEqual(last_books(tracer.stop())[1], {(HCCL, UNEXPLAINED): 8 * MIB})

    def test_a_pool_that_grows_is_counted_once(self):
        puppet = self.puppet_with(TORCH_NPU)
        new_tensor(puppet, 1000)
        tracer = self.attach_with_proc(puppet, *DEBUG)
        new_tensor(puppet, 1000)
        tracer.snapshot(puppet.pid)
        before = last_books(tracer.trace)[0]["bytes"]
        new_tensor(puppet, 64 * MIB)
        total, parts = last_books(tracer.stop())
        # The pool pads the tensor, and rounds its segment up to 2 MiB.
        self.assertEqual((total["bytes"] - before, parts[APP, IN_POOLS]), (66 * MIB, 66 * MIB))
        self.assertNotIn(UNEXPLAINED, [name for _, name in parts])

    def check_neighbours(self, library):
        puppet, small, large, elsewhere = (self.puppet_with(library) for _ in range(4))
        for process, size, device in (
            (puppet, 2, 0),
            (small, 1, 0),
            (large, 3, 0),
            (elsewhere, 4, 1),
        ):
            process.alloc(size * GIB, device=device, bits=abi.HUGE)
        tracer = self.attach_with_proc(puppet)
        self.assertNotEqual(puppet.status("halMemAlloc", OUT, abi.TOO_BIG, abi.flag()), 0)

        trace = tracer.stop()
        users = [(puppet.pid, 2 * GIB), (large.pid, 3 * GIB), (small.pid, GIB)]
        self.assertEqual(device_users(trace), [(0, *user) for user in users])
        rows = report_of(self, trace)["oom_device_users"]
        self.assertEqual(
            [pick(row, "user_pid", "bytes", "comm") for row in rows],
            [(*user, "puppet") for user in users],
        )

    def test_who_had_the_device_when_it_ran_out_v2(self):
        self.check_neighbours(DRIVER)

    def test_who_had_the_device_when_it_ran_out_v3(self):
        self.check_neighbours(V3)


class Objects(TraceTest):
    def check_counts(self, driver, calls):
        puppet = self.puppet_with(driver, POOLS / "libobjects.so")
        older = puppet.call(*calls["graph"][0])
        tracer = self.attach(puppet, "--max-overhead", 0)
        for kept, (make, destroy) in enumerate(calls.values(), 1):
            handles = [puppet.call(*make) for _ in range(kept + 2)]
            for handle in handles[kept:]:
                puppet.call(destroy, handle)
            self.assertNotEqual(puppet.status(*(0 if word == OUT else word for word in make)), 0)
        puppet.call(calls["graph"][1], older)

        trace = tracer.stop()
        self.assertEqual(trace.events() + trace.block_records(), [])
        rows = report_of(self, trace)["objects"]
        self.assertEqual(
            [pick(row, "kind", "made", "live") for row in rows],
            [("event", 5, 3), ("stream", 4, 2), ("graph", 3, 1)],
        )
        for line in trace.of_type("reading", reading="objects"):
            self.assertRegex(trace.functions(line)[0], calls[line["attr"]["kind"]][0][0])

    def test_cuda(self):
        calls = {
            "graph": (("cuGraphInstantiateWithFlags", OUT, 0, 0), "cuGraphExecDestroy"),
            "stream": (("cuStreamCreate", OUT, 0), "cuStreamDestroy_v2"),
            "event": (("cuEventCreate", OUT, 0), "cuEventDestroy_v2"),
        }
        self.check_counts(POOLS / "cuda/libcuda.so.1", calls)

    def test_ascend(self):
        calls = {
            "graph": (("aclmdlRICaptureEnd", 0, OUT), "aclmdlRIDestroy"),
            "stream": (("aclrtCreateStream", OUT), "aclrtDestroyStream"),
            "event": (("aclrtCreateEventExWithFlag", OUT, 0), "aclrtDestroyEvent"),
        }
        self.check_counts(DRIVER, calls)


class Blindness(TraceTest):
    def warnings(self, trace):
        return [row["text"] for row in report_of(self, trace)["warnings"]]

    def grow_beside_ggml(self):
        puppet = self.puppet_with(GGML)
        tracer = self.attach(puppet, "--probes", "ggml")
        tracer.wait_for("event", name="attach")
        puppet.do("touch", 64 * MIB)
        tracer.wait_for("reading", reading="warning")
        return puppet, tracer

    def test_silent_probes_are_called_out(self):
        _, tracer = self.grow_beside_ggml()
        (text,) = self.warnings(tracer.stop())
        self.assertRegex(text, "ggml probes saw no allocation while .* MiB or more; .*ollama")

    def test_probes_that_speak_later_are_not(self):
        puppet, tracer = self.grow_beside_ggml()
        kind = puppet.result("ggml_backend_cpu_buffer_type")
        puppet.result("ggml_backend_buft_alloc_buffer", kind, 4096)
        self.assertEqual(self.warnings(tracer.stop()), [])

    def test_the_report_keeps_a_warning_from_before_the_header(self):
        library = self.private_copy("v2") / DRIVER.name
        puppet = self.puppet_with(library)
        with library.open("ab"):
            tracer = self.attach(puppet)
            trace = tracer.stop(lossy=True)
        said = re.findall(r"pid \d+: no probes on .*", tracer.stderr)
        self.assertEqual((len(said), self.warnings(trace)), (1, said))
