"""mstx in the tracer: by the library's USDT probes, and by uprobes on the stock library."""

import mmap
import os

import abi
from abi import GIB, KIB, MIB
from harness import DRIVER
from pools import (
    ATB,
    BASE,
    BY_HANDLE,
    GATE,
    LIBRARY,
    READ,
    SHARED,
    STOCK,
    WRITE,
    Domain,
    PoolTest,
    place,
    routes,
    spans,
)
from puppet import OUT
from traces import Block, pick

MSTX = ("--probes", "mstx")


def marks(trace, **fields):
    return [
        (e["event_type"], e["name"], *map(e["attr"].get, ("domain", "stream", "range_id", "step")))
        for e in trace.events(event="MSTX", **fields)
    ]


def texts(trace, **fields):
    return [event["name"] for event in trace.events(event="MSTX", **fields)]


def contexts(trace):
    return [(block["owner"], block["attr"].get("step")) for block in trace.block_records()]


def blocks(pool, regions, state, device=0):
    return [Block(pool, device, address, size, state) for address, size in regions]


class Usdt(PoolTest):
    def test_marks_and_ranges_of_a_domain_older_than_the_tracer(self):
        puppet = self.injected()
        default, comm = Domain(puppet), Domain(puppet, "comm")
        tracer = self.attach(puppet)
        default.mark('a "quoted"\n标记')
        comm.mark("sent", 0x5000)
        outer, inner = default.start("forward", 0x6000), comm.start("reduce")
        default.end(outer)
        comm.end(inner)

        trace = tracer.stop()
        self.assertEqual(routes(trace, puppet.pid), ["mstx-usdt"])
        self.assertEqual(
            marks(trace),
            [
                ("Mark", 'a "quoted"\n标记', None, None, None, None),
                ("Mark", "sent", "comm", "0x5000", None, None),
                ("Range_start", "forward", None, "0x6000", 1, None),
                ("Range_start", "reduce", "comm", None, 2, None),
                ("Range_end", "Range end from id 1", None, None, 1, None),
                ("Range_end", "Range end from id 2", "comm", None, 2, None),
            ],
        )
        self.assertEqual({pick(e, "device", "tid") for e in trace.events()}, {(None, puppet.pid)})

    def test_a_message_on_an_untouched_page_and_none_at_all(self):
        path = self.directory / "text"
        path.write_bytes(b"never read before\0")
        puppet = self.injected()
        file = puppet.status("open", place(puppet, bytes(path) + b"\0"), os.O_RDONLY)
        page = puppet.result("mmap", 0, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)
        tracer = self.attach(puppet, *MSTX)
        puppet.result("mstxMarkA", page, 0)
        Domain(puppet).mark(None)
        self.assertEqual(
            [name or None for name in texts(tracer.stop())], ["never read before", None]
        )

    def test_blocks_carry_their_step_and_their_threads_ranges(self):
        puppet = self.injected(DRIVER)
        default, kv = Domain(puppet), Domain(puppet, "kv")
        regions = iter(spans(5))
        default.end(default.start("step start"))
        tracer = self.attach(puppet)
        kv.register([next(regions)])
        default.mark("step start")
        step = default.start("step start")
        outer, inner = default.start("prefill"), kv.start("layer 3")
        kv.register([next(regions)])
        puppet.alloc(4096)
        puppet.alloc(4096, under=["thread"])
        default.end(outer)
        kv.register([next(regions)])
        puppet.invoke("mstxDomainRangeEnd", kv.handle, inner, under=["thread"])
        kv.register([next(regions)])
        default.end(step)
        default.start("step start")
        kv.register([next(regions)])

        trace = tracer.stop()
        self.assertEqual(
            contexts(trace),
            [
                ("kv", None),
                ("kv@prefill@layer 3", 1),
                ("CANN@APP@prefill@layer 3", 1),
                ("CANN@APP", 1),
                ("kv@layer 3", 1),
                ("kv", 1),
                ("kv", 2),
            ],
        )
        self.assertEqual(
            [(kind, step) for kind, *_, step in marks(trace) if step],
            [("Range_start", 1), ("Range_end", 1), ("Range_start", 2)],
        )

    def test_long_batches_by_handle_and_by_pointer(self):
        puppet = self.injected()
        kv = Domain(puppet, "kv")
        tracer = self.attach(puppet, *MSTX)
        regions = spans(100)
        handles = kv.register(regions, device=2, heap=kv.heap(BASE, MIB, device=2))
        kv.unregister(handles[:40], BY_HANDLE)
        kv.unregister([address for address, _ in regions[40:97]])

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            blocks("kv", regions[:97], "freed", 2) + blocks("kv", regions[97:], "live", 2),
        )
        self.assertEqual(
            [pick(e["attr"], "used", "total") for e in trace.events(event_type="kv")],
            [(count * 4096, MIB) for count in (*range(1, 101), *range(99, 2, -1))],
        )

    def test_domains_name_the_pools(self):
        pools = {
            "ptaCaching": "PTA",
            "msleaks": "PTA",
            "ptaWorkspace": "PTA_WORKSPACE",
            "atb": "ATB",
            "mindsporeMemPool": "MINDSPORE",
            "my pool": "my pool",
            None: "MSTX",
        }
        puppet = self.injected()
        tracer = self.attach(puppet, *MSTX)
        for name, region in zip(pools, spans(len(pools)), strict=True):
            Domain(puppet, name).register([region])
        self.assertEqual([block.event_type for block in tracer.stop().blocks()], [*pools.values()])

    def test_two_pools_may_hold_one_address(self):
        puppet = self.injected(ATB)
        tracer = self.attach(puppet, *MSTX)
        Domain(puppet, "ptaCaching").register([(BASE, 160 * KIB)], device=1)
        for size in 160 * KIB, 80 * KIB:
            self.assertEqual(puppet.result("standin_atb_execute", 1, BASE, size, 40), 40)

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            blocks("PTA", [(BASE, 160 * KIB)], "live", 1)
            + blocks("ATB", spans(40, 4 * KIB) + spans(40, 2 * KIB), "freed", 1),
        )
        self.assertEqual(
            [event["attr"]["total"] for event in trace.events(event="MALLOC", event_type="ATB")],
            [160 * KIB] * 40 + [80 * KIB] * 40,
        )

    def test_heaps_add_up_and_take_their_regions_with_them(self):
        puppet = self.injected()
        kv = Domain(puppet, "kv")
        tracer = self.attach(puppet, *MSTX)
        first, second = kv.heap(BASE, MIB), kv.heap(BASE + GIB, 2 * MIB)
        kv.register(spans(2), heap=first)
        kv.register([(BASE + GIB, 512)], heap=second)
        kv.drop_heap(first)
        kv.register([(BASE + GIB + 512, 512)], heap=second)

        trace = tracer.stop()
        self.assertEqual([block.state for block in trace.blocks()], ["freed"] * 2 + ["live"] * 2)
        self.assertEqual(
            [pick(event["attr"], "used", "total") for event in trace.events(event="MALLOC")],
            [(4096, 3 * MIB), (8192, 3 * MIB), (8704, 3 * MIB), (1024, 2 * MIB)],
        )

    def test_the_last_permissions_are_on_the_block(self):
        puppet = self.injected()
        kv = Domain(puppet, "kv")
        tracer = self.attach(puppet, *MSTX)
        handles = kv.register(spans(41))
        kv.permit(READ, handles[:40], BY_HANDLE)
        kv.permit(READ | WRITE | SHARED, [BASE])
        kv.permit(0, handles[1:2], BY_HANDLE)
        kv.permit(READ | WRITE, handles[2:3], BY_HANDLE)
        kv.unregister([BASE])
        self.assertEqual(
            [block["attr"].get("permissions") for block in tracer.stop().block_records()],
            ["rws", "", "rw", *["r"] * 37, None],
        )

    def test_a_region_names_the_driver_block_that_it_lies_in(self):
        puppet = self.injected(DRIVER)
        kv = Domain(puppet, "kv")
        unseen = puppet.alloc(MIB)
        tracer = self.attach(puppet)
        plain = puppet.alloc(MIB)
        window = puppet.call("halMemAddressReserve", OUT, GIB, 0, 0, 0)
        handle = puppet.call("halMemCreate", OUT, 2 * MIB, abi.drv_prop(), 0)
        puppet.call("halMemMap", window + 2 * MIB, 2 * MIB, 0, handle, 0)
        kv.register([(plain + MIB - 512, 512), (window + 3 * MIB, 512), (unseen, 512)])

        trace = tracer.stop()
        self.assertEqual(
            [block["attr"].get("parent_id") for block in trace.block_records(event_type="kv")],
            [*(block["id"] for block in trace.block_records(event_type="HAL")), None],
        )
        self.assertEqual(trace.pools()["HAL", 0], (2, 3 * MIB, 2, 3 * MIB))

    def test_a_library_that_mstx_loads_after_the_attach(self):
        puppet = self.puppet_under({"MSTX_INJECTION_PATH": LIBRARY}, STOCK)
        tracer = self.attach(puppet, *MSTX)
        puppet.invoke("mstxGetToolId", OUT)
        tracer.wait_for("process", pid=puppet.pid, routes=["mstx-usdt"])
        Domain(puppet).end(Domain(puppet).start("late"))
        self.assertEqual(texts(tracer.stop()), ["late", "Range end from id 1"])

    def test_a_forked_worker_and_two_copies_of_the_library(self):
        parent = self.puppet_under({"LD_PRELOAD": GATE, "MSTX_INJECTION_PATH": LIBRARY}, STOCK)
        kv = Domain(parent, "kv")
        tracer = self.attach(parent, *MSTX)
        worker = parent.fork()
        tracer.wait_for_probes(worker.pid, "mstx")
        kv.mark("parent")
        worker.result("mstxDomainMarkA", kv.handle, b"worker", 0)

        trace = tracer.stop()
        self.assertEqual(texts(trace, pid=parent.pid), ["parent"])
        self.assertEqual(marks(trace, pid=worker.pid), [("Mark", "worker", "kv", None, None, None)])


class Stock(PoolTest):
    def setUp(self):
        super().setUp()
        self.target = self.puppet_with(STOCK)
        self.tracing = self.attach(self.target, *MSTX)

    def test_a_first_call_counts_once_and_a_repeated_one_twice(self):
        message = self.target.keep(b"tick")
        for _ in range(3):
            self.target.result("mstxMarkA", message, 0x5000)

        trace = self.tracing.stop()
        self.assertEqual(routes(trace, self.target.pid), ["mstx-uprobe"])
        self.assertEqual(marks(trace), [("Mark", "tick", None, "0x5000", None, None)] * 3)

    def test_ranges_pair_by_nesting(self):
        default = Domain(self.target)
        regions = iter(spans(3))
        for message in "step start", "outer", "inner":
            self.assertEqual(default.start(message), 0)
        for _ in range(3):
            default.register([next(regions)])
            default.end(0)

        trace = self.tracing.stop()
        self.assertEqual(contexts(trace), [("MSTX@outer@inner", 1), ("MSTX@outer", 1), ("MSTX", 1)])
        self.assertEqual(
            marks(trace, event_type="Range_end"),
            [("Range_end", "Range end from id 0", None, None, 0, step) for step in (None, None, 1)],
        )

    def test_the_domain_is_the_last_that_the_thread_created(self):
        first, second = spans(2)
        Domain(self.target, "ptaCaching").register([first])
        kv = Domain(self.target, "kv")
        self.target.invoke("mstxDomainCreateA", b"elsewhere", under=["thread"])
        kv.register([second])
        kv.permit(READ, [second[0]])
        kv.mark("named")
        Domain(self.target).mark("default")
        self.target.invoke("mstxDomainMarkA", 0, b"unknown", 0, under=["thread"])
        Domain(self.target, "ptaCaching").unregister([first[0]])

        trace = self.tracing.stop()
        self.assertEqual(
            trace.blocks(), blocks("PTA", [first], "freed") + blocks("kv", [second], "live")
        )
        self.assertEqual(trace.block_records(event_type="kv")[0]["attr"]["permissions"], "r")
        self.assertEqual(
            [mark[1:3] for mark in marks(trace)],
            [("named", "kv"), ("default", None), ("unknown", None)],
        )

    def test_the_excess_of_a_batch_is_loss(self):
        Domain(self.target, "kv").register(spans(40))
        trace = self.tracing.stop(lossy=True)
        self.assertEqual([(block.addr, block.size) for block in trace.blocks()], spans(32))
        self.assertEqual(trace.summary["lost"], 8)

    def test_an_unread_unregister_is_no_leak(self):
        kv, regions = Domain(self.target, "kv"), spans(35)
        kv.register(regions[:32])
        kv.register(regions[32:])
        kv.unregister([address for address, _ in regions])

        trace = self.tracing.stop(lossy=True)
        self.assertEqual([b.state for b in trace.blocks()], ["freed"] * 32 + ["unknown"] * 3)
        self.assertEqual(trace.summary["lost"], 3)

    def test_an_unregister_by_handle_is_loss_and_no_leak(self):
        kv = Domain(self.target, "kv")
        kv.unregister(kv.register(spans(2)), BY_HANDLE)

        trace = self.tracing.stop(lossy=True)
        self.assertEqual(trace.blocks(), blocks("kv", spans(2), "unknown"))
        self.assertEqual(trace.summary["lost"], 2)
