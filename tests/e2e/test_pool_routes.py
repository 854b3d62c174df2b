"""The frameworks' pools by each route: a late attach finds exactly the leaked tensors."""

import shutil

from abi import GIB, KIB, MIB, TOO_BIG
from harness import GGML, representative
from pools import (
    DEBUG,
    GATE,
    LIBRARY,
    MINDSPORE,
    POOLS,
    STOCK,
    TORCH_NPU,
    TORCH_NPU_7_0,
    Domain,
    PoolTest,
    delete_tensor,
    new_tensor,
    place,
    routes,
)
from settings import eventually
from traces import Block, pick

POOL_PROBES = ("--probes", "mstx,torch-npu")
POOL_FIGURES = ("allocated", "max_allocated", "reserved", "max_reserved")
INFO_HBM, INFO_BYTES = 2, 264


def pool_snapshots(trace):
    return {
        (snapshot["attr"]["pool"], snapshot["device"]): tuple(
            map(snapshot["attr"].get, POOL_FIGURES)
        )
        for snapshot in trace.snapshots(name="stop")
        if "pool" in snapshot["attr"]
    }


def await_deleter(puppet, tracer):
    """The vtable route can probe a deleter only once it has seen it."""

    def is_followed():
        delete_tensor(puppet, new_tensor(puppet, 1))
        return tracer.trace.blocks(event_type="PTA", state="freed")

    eventually(is_followed, "a freed tensor")


def tensors(trace):
    """Without those of await_deleter."""
    return [block for block in trace.blocks(event_type="PTA") if block.size != 1]


class Leaks(PoolTest):
    @representative
    def test_by_report_by_vtable_and_by_usdt(self):
        shutil.copy(POOLS / "debug/libtorch_npu.so.debug", self.directory)
        servers = [
            self.server(TORCH_NPU, "PTA", "torch-npu-report"),
            self.server(TORCH_NPU_7_0, "PTA", "torch-npu-vtable"),
            self.server(MINDSPORE, "MINDSPORE", "mstx-usdt", GATE),
        ]
        trace = self.check_leaks(servers, *POOL_PROBES, "--debug-dir", self.directory)
        for server in servers:
            self.assertEqual(routes(trace, server.pid), [server.route])

    def test_by_the_report_of_release_7_0(self):
        server = self.server(TORCH_NPU_7_0, "PTA", "torch-npu-report")
        trace = self.check_leaks([server], *POOL_PROBES, *DEBUG)
        self.assertEqual({pool for pool, _ in trace.pools()}, {"PTA"})

    def test_by_mstx_alone(self):
        # Any library of this name opens the gate. This one is no injector.
        inert = shutil.copy(GGML, self.directory / GATE.name)
        servers = [
            self.server(TORCH_NPU, "PTA", "mstx-usdt", GATE),
            self.server(TORCH_NPU_7_0, "PTA", "mstx-usdt", GATE),
            self.server(TORCH_NPU, "PTA", "mstx-uprobe", inert),
        ]
        self.check_leaks(servers, "--probes", "mstx")

    def test_mstx_and_the_report_count_once(self):
        self.check_leaks([self.server(TORCH_NPU, "PTA", "torch-npu-report", GATE)], *DEBUG)

    def test_mstx_is_preferred_to_the_vtable_only_where_the_gate_is_open(self):
        servers = [
            self.server(TORCH_NPU, "PTA", "mstx-usdt", GATE),
            self.server(TORCH_NPU, "PTA", "torch-npu-vtable", LIBRARY),
        ]
        self.check_leaks(servers, *POOL_PROBES)


class Totals(PoolTest):
    """The report and mstx give the same figures, alone or together."""

    def check_figures(self, puppet, *arguments):
        Domain(puppet).mark("so that mstx is loaded")
        tracer = self.attach(puppet, *arguments)
        small, large = new_tensor(puppet, 1000), new_tensor(puppet, 3 * MIB - 32)
        other = new_tensor(puppet, 480, device=1)
        delete_tensor(puppet, large)
        workspaces = [puppet.result("standin_run_operator", n) for n in (KIB, MIB, 3 * MIB)]

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(event_type="PTA"),
            [
                Block("PTA", 0, small, 1536, "live"),
                Block("PTA", 0, large, 3 * MIB, "freed"),
                Block("PTA", 1, other, 512, "live"),
            ],
        )
        self.assertEqual(
            [pick(event["attr"], "used", "total") for event in trace.events(event_type="PTA")],
            [(1536, 2 * MIB), (1536 + 3 * MIB, 22 * MIB), (512, 2 * MIB), (1536, 22 * MIB)],
        )
        self.assertEqual(
            trace.blocks(event_type="PTA_WORKSPACE"),
            [
                Block("PTA_WORKSPACE", 0, address, size * MIB, "freed")
                for address, size in zip(workspaces, (2, 2, 4), strict=True)
            ],
        )
        self.assertEqual(len(trace.events(event_type="PTA_WORKSPACE")), 6)
        self.assertEqual(
            pool_snapshots(trace),
            {
                ("PTA", 0): (1536, 1536 + 3 * MIB, 22 * MIB, 22 * MIB),
                ("PTA", 1): (512, 512, 2 * MIB, 2 * MIB),
                ("PTA_WORKSPACE", 0): (0, 4 * MIB, 4 * MIB, 4 * MIB),
            },
        )
        segments = {block["id"]: block["addr"] for block in trace.block_records(event_type="HAL")}
        for block in trace.block_records(event_type="PTA"):
            self.assertEqual(segments[block["attr"]["parent_id"]], block["addr"])
            self.assertEqual(block["owner"], "PTA")

    def test_by_report(self):
        self.check_figures(self.puppet_with(STOCK, TORCH_NPU), *DEBUG)

    def test_by_mstx(self):
        self.check_figures(self.injected(TORCH_NPU), "--probes", "ascend,mstx")

    def test_by_both(self):
        self.check_figures(self.injected(TORCH_NPU), *DEBUG)

    def test_device_memory_from_the_targets_own_query(self):
        puppet = self.puppet_with(POOLS / "info/libascend_hal.so")
        info = place(puppet, bytes(INFO_BYTES))
        tracer = self.attach(puppet)
        puppet.alloc(GIB, device=1)
        puppet.alloc(GIB, device=2)
        puppet.call("halMemGetInfo", 1, INFO_HBM, info)
        self.assertNotEqual(puppet.status("halMemGetInfo", 2, 99, info), 0)

        self.assertEqual(
            {
                snapshot["device"]: (snapshot["attr"].get("total"), snapshot["attr"].get("free"))
                for snapshot in tracer.stop().snapshots(name="stop")
            },
            {None: (None, None), 1: (64 * GIB, 61 * GIB), 2: (None, None)},
        )


class Vtable(PoolTest):
    def test_out_of_memory_is_caught_and_an_empty_tensor_is_no_block(self):
        puppet = self.puppet_with(TORCH_NPU)
        tracer = self.attach(puppet, *POOL_PROBES)
        await_deleter(puppet, tracer)
        for size in TOO_BIG, 1 << 60:
            answer = puppet.ask("call", "standin_tensor_new", size, 0)
            self.assertEqual(answer, "caught out of memory")
        delete_tensor(puppet, new_tensor(puppet, 0))
        tensor = new_tensor(puppet, 1000, device=3)

        trace = tracer.stop()
        self.assertEqual(tensors(trace), [Block("PTA", 3, tensor, 1000, "live")])
        self.assertEqual(pool_snapshots(trace)["PTA", 3], (1000, 1000, None, None))
        self.assertIsNone(trace.events(event="MALLOC", device=3)[0]["attr"].get("total"))

    def test_a_tensor_freed_before_its_deleter_is_known_is_no_leak(self):
        puppet = self.puppet_with(TORCH_NPU)
        tracer = self.attach(puppet, *POOL_PROBES)
        delete_tensor(puppet, new_tensor(puppet, 5 * MIB))
        await_deleter(puppet, tracer)
        self.assertEqual(tracer.stop().blocks(state="live"), [])

    def test_the_deleter_of_an_uncached_pool(self):
        puppet = self.puppet_under({"PYTORCH_NO_NPU_MEMORY_CACHING": 1}, TORCH_NPU)
        tracer = self.attach(puppet, *POOL_PROBES)
        await_deleter(puppet, tracer)
        kept, released = new_tensor(puppet, 1000), new_tensor(puppet, 2000)
        delete_tensor(puppet, released)
        self.assertEqual(
            tensors(tracer.stop()),
            [Block("PTA", 0, kept, 1000, "live"), Block("PTA", 0, released, 2000, "freed")],
        )

    def test_a_library_loaded_after_the_attach(self):
        """Its allocator is still NULL when it is mapped."""
        puppet = self.puppet_with()
        tracer = self.attach(puppet, *POOL_PROBES)
        puppet.do("load", TORCH_NPU)
        await_deleter(puppet, tracer)
        tensor = new_tensor(puppet, 1000)
        self.assertEqual(tensors(tracer.stop()), [Block("PTA", 0, tensor, 1000, "live")])

    def test_a_foreign_allocator_is_declined(self):
        puppet = self.puppet_with(TORCH_NPU)
        puppet.result("standin_use_foreign_allocator")
        # The first call loads the driver, too late for that call to be probed there.
        delete_tensor(puppet, new_tensor(puppet, 4096))
        tracer = self.attach(puppet)
        tensor = new_tensor(puppet, 4096)
        delete_tensor(puppet, tensor)

        trace = tracer.stop()
        self.assertEqual(routes(trace, puppet.pid), [])
        self.assertEqual(trace.blocks(event_type="PTA"), [])
        self.assertIn(Block("HAL", 0, tensor, 4096, "freed"), trace.blocks())
        self.assertIn("NPUPluggableAllocator", self.run_tracer("doctor", "-p", puppet.pid).stdout)


class Doctor(PoolTest):
    def advice(self, puppet, *arguments):
        run = self.run_tracer("doctor", "-p", puppet.pid, *arguments)
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        return run.stdout

    def test_torch_npu(self):
        puppet = self.puppet_with(TORCH_NPU)
        advice = self.advice(puppet)
        self.assertIn("torch-npu-vtable", advice)
        self.assertRegex(advice, rf"(?is)restart.*{GATE.name}")
        self.assertIn("torch-npu-report", self.advice(puppet, *DEBUG))

    def test_stock_mstx(self):
        advice = self.advice(self.puppet_with(STOCK))
        self.assertIn("mstx-uprobe", advice)
        self.assertRegex(advice, rf"(?is)restart.*({LIBRARY.name}|{GATE.name})")

    def test_nothing_to_add_with_the_library(self):
        advice = self.advice(self.injected(TORCH_NPU))
        self.assertIn("mstx-usdt", advice)
        self.assertNotRegex(advice, "(?i)restart")
