"""Ascend's malloc and free calls, through every layer and on both driver generations."""

import abi
from abi import GIB, MIB
from harness import DRIVER, TraceTest, freed, live
from puppet import OUT
from settings import STANDIN
from traces import Block, Call, pick

# allocator, arguments after the size, deallocator, the driver's size for a request of 1000, space
CHAINS = [
    ("aclrtMalloc", (0,), "aclrtFree", 1056, "device"),
    ("aclrtMallocAlign32", (0,), "aclrtFreeWithDevSync", 1024, "device"),
    ("aclrtMallocCached", (0,), "aclrtFree", 1056, "device"),
    ("aclrtMallocWithCfg", (0, 0), "aclrtFree", 1024, "device"),
    ("aclrtMallocForTaskScheduler", (0, 0), "aclrtFree", 1024, "device"),
    ("aclrtMallocHost", (), "aclrtFreeHost", 1024, "host"),
    ("aclrtMallocHost", (), "aclrtFree", 1024, "host"),
    ("aclrtMallocHostWithCfg", (0,), "aclrtFreeHostWithDevSync", 1024, "host"),
    ("rtMalloc", (0, abi.APP), "rtFree", 1024, "device"),
    ("rtMallocCached", (0, abi.APP), "rtFreeWithDevSync", 1024, "device"),
    ("rtMemAlloc", (0, 0, 0), "rtsFree", 1024, "device"),
    ("rtsMalloc", (0, 0, 0), "rtsFree", 1024, "device"),
    ("rtMallocHost", (abi.APP,), "rtFreeHost", 1024, "host"),
    ("rtsMallocHost", (0,), "rtsFreeHost", 1024, "host"),
    ("rtsMallocHost", (0,), "rtFreeHostWithDevSync", 1024, "host"),
    ("rtDvppMalloc", (6,), "rtDvppFree", 1024, "dvpp"),
    ("rtDvppMallocWithFlag", (0, 6), "rtDvppFree", 1024, "dvpp"),
    ("halMemAlloc", (abi.flag(),), "halMemFree", 1000, "device"),
    ("halMemAllocInner", (abi.flag(),), "halMemFreeInner", 1000, "device"),
]


class Layers(TraceTest):
    def check_chains(self, variant):
        puppet = self.puppet(STANDIN / variant / "puppet")
        tracer = self.attach(puppet)
        calls, blocks = [], []
        for allocator, arguments, deallocator, size, space in CHAINS:
            ptr = puppet.call(allocator, OUT, 1000, *arguments)
            puppet.call(deallocator, ptr)
            kind, device = ("HOST_PINNED", None) if space == "host" else ("HAL", 0)
            calls.append(Call("MALLOC", kind, allocator.removesuffix("Inner"), device, ptr, size))
            calls.append(Call("FREE", kind, deallocator.removesuffix("Inner"), device, ptr, size))
            blocks.append(Block(kind, device, ptr, size, "freed"))

        trace = tracer.stop()
        self.assertEqual(trace.calls(), calls)
        self.assertEqual(trace.blocks(), blocks)
        self.assertEqual(
            [pick(e["attr"], "requested_size", "space") for e in trace.events(event="MALLOC")],
            [(1000, chain[-1]) for chain in CHAINS],
        )

    def test_one_block_named_by_the_outermost_call_v2(self):
        self.check_chains("v2")

    def test_one_block_named_by_the_outermost_call_v3(self):
        self.check_chains("v3")

    def test_one_block_named_by_the_outermost_call_hardened(self):
        self.check_chains("hardened")

    def test_counted_at_the_runtime_without_driver_symbols(self):
        puppet = self.puppet(STANDIN / "nohal/puppet")
        tracer = self.attach(puppet)
        puppet.result("standin_fail_allocs", 1, abi.DRV_OUT_OF_MEMORY)
        kept = puppet.call("aclrtMalloc", OUT, 1000, 0)
        host = puppet.call("aclrtMallocHost", OUT, 4096)
        puppet.call("aclrtFreeHost", host)
        self.assertEqual(puppet.status("rtMalloc", OUT, abi.TOO_BIG, 0, 0), abi.RT_OUT_OF_MEMORY)
        puppet.result("standin_fail_frees", 1)
        self.assertEqual(puppet.status("aclrtFree", kept), abi.RT_DRIVER_ERROR)

        trace = tracer.stop()
        self.assertEqual(
            trace.calls(),
            [
                Call("MALLOC", "HAL", "aclrtMalloc", None, kept, 1056),
                Call("MALLOC", "HOST_PINNED", "aclrtMallocHost", None, host, 4096),
                Call("FREE", "HOST_PINNED", "aclrtFreeHost", None, host, 4096),
                Call("MALLOC_FAILED", "HAL", "rtMalloc", None, None, abi.TOO_BIG),
                Call("FREE_FAILED", "HAL", "aclrtFree", None, kept, 1056),
            ],
        )
        self.assertEqual(
            trace.blocks(),
            [live(kept, 1056, None), Block("HOST_PINNED", None, host, 4096, "freed")],
        )

    def test_attach_in_the_middle_of_a_call(self):
        puppet = self.puppet()
        puppet.pause_in(abi.RUNTIME_ALLOC, "aclrtMalloc", OUT, 1000, 0)
        tracer = self.attach(puppet)
        first = puppet.resume()
        second = puppet.call("aclrtMalloc", OUT, 2000, 0)
        self.assertEqual(
            tracer.stop().calls(),
            [
                Call("MALLOC", "HAL", "halMemAlloc", 0, first, 1056),
                Call("MALLOC", "HAL", "aclrtMalloc", 0, second, 2048),
            ],
        )

    def test_init_and_finalize(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.call("aclInit", 0)
        puppet.call("aclFinalize")
        self.assertEqual(
            [pick(e, "event", "event_type", "name") for e in tracer.stop().events()],
            [("SYSTEM", "ACL_INIT", "aclInit"), ("SYSTEM", "ACL_FINI", "aclFinalize")],
        )


class Flags(TraceTest):
    def test_device_space_page_type_and_owner(self):
        rows = [
            (0x2100000000924400, "HAL", 0, "device", "huge", "CANN@APP"),
            (0x2100000000904400, "HAL", 0, "device", "normal", "CANN@APP"),
            (0x2100000080004400, "HAL", 0, "device", "giant", "CANN@APP"),
            (0x2100000002900400, "HAL", 0, "device", "normal", "CANN@APP"),
            (0x2100000000900000, "HAL", 0, "svm", "normal", "CANN@APP"),
            (0x0600000000900C00, "HAL", 0, "dvpp", "normal", "CANN@DVPP"),
            (0x2100000000900800, "HOST_PINNED", None, "host", "normal", "CANN@APP"),
            (0x0700000000901800, "HOST_PINNED", None, "host_uva", "normal", "CANN@RUNTIME"),
            (abi.flag(abi.HOST_AGENT), "HOST_PINNED", None, "host_agent", "normal", "CANN@APP"),
            (abi.flag(device=7, module=abi.HCCL), "HAL", 7, "device", "normal", "CANN@HCCL"),
            (abi.flag(module=76), "HAL", 0, "device", "normal", "CANN@CUSTOM_SCHEDULE"),
            (abi.flag(module=0), "HAL", 0, "device", "normal", "CANN@UNKNOWN"),
        ]
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        for row in rows:
            puppet.call("halMemAlloc", OUT, 4096, row[0])

        trace = tracer.stop()
        for records in trace.events(), trace.block_records():
            self.assertEqual(
                [
                    pick(r, "event_type", "device")
                    + pick(r["attr"], "space", "page_type", "owner", "alloc_type")
                    for r in records
                ],
                [(*row[1:], "alloc") for row in rows],
            )
        self.assertEqual([b["owner"] for b in trace.block_records()], [row[-1] for row in rows])

    def test_what_the_runtime_asks_the_driver_for(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.call("aclrtMalloc", OUT, MIB, abi.HUGE_FIRST)
        puppet.call("aclrtMallocAlign32", OUT, MIB, abi.HUGE_FIRST)
        puppet.call("aclrtMalloc", OUT, 5 * GIB, abi.GIANT_ONLY)
        puppet.call("aclrtMallocWithCfg", OUT, 64, 0, puppet.config(abi.ATTR_MODULE, abi.HCCL))
        puppet.call("aclrtMallocHostWithCfg", OUT, 64, puppet.config(abi.ATTR_VA_FLAG, 1))
        puppet.call("aclrtMemAllocManaged", OUT, 1000, 1)
        puppet.call("rtMemFreeManaged", puppet.call("rtMemAllocManaged", OUT, 1000, 0, abi.APP))

        trace = tracer.stop()
        self.assertEqual(
            [
                (e["name"], *pick(e["attr"], "size", "requested_size", "space", "page_type"))
                for e in trace.events(event="MALLOC")
            ],
            [
                ("aclrtMalloc", MIB + 32, MIB, "device", "huge"),
                ("aclrtMallocAlign32", MIB, MIB, "device", "normal"),
                ("aclrtMalloc", 5 * GIB, 5 * GIB, "device", "giant"),
                ("aclrtMallocWithCfg", 64, 64, "device", "normal"),
                ("aclrtMallocHostWithCfg", 64, 64, "host_uva", "normal"),
                ("aclrtMemAllocManaged", 2 * MIB, 1000, "uvm", "huge"),
                ("rtMemAllocManaged", 1000, 1000, "svm", "normal"),
            ],
        )
        self.assertEqual(trace.block_records()[3]["owner"], "CANN@HCCL")
        self.assertEqual([e["name"] for e in trace.events(event="FREE")], ["rtMemFreeManaged"])

    def test_the_device_is_the_drivers_logical_id(self):
        self.environment["ASCEND_RT_VISIBLE_DEVICES"] = "2,3"
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.call("aclrtSetDevice", 1)
        puppet.call("aclrtMalloc", OUT, 1000, 0)
        self.assertEqual(
            [pick(b, "device", "size", "owner") for b in tracer.stop().block_records()],
            [(3, 2 * MIB, "CANN@RUNTIME"), (None, 2, "CANN@RUNTIME"), (3, 1056, "CANN@APP")],
        )


class Failures(TraceTest):
    def test_retries_make_one_block_and_no_failure(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        calls = []
        for failures, code in enumerate([abi.DRV_OUT_OF_MEMORY, abi.DRV_BUSY, abi.DRV_BUSY], 1):
            puppet.result("standin_fail_allocs", failures, code)
            ptr = puppet.call("aclrtMallocAlign32", OUT, 4 * MIB, abi.HUGE_FIRST)
            calls.append(Call("MALLOC", "HAL", "aclrtMallocAlign32", 0, ptr, 4 * MIB))

        trace = tracer.stop()
        self.assertEqual(trace.calls(), calls)
        self.assertEqual(
            [b["attr"]["page_type"] for b in trace.block_records()], ["normal", "huge", "normal"]
        )

    def test_a_failed_allocation_is_one_event_and_no_block(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.result("standin_fail_allocs", 4, abi.DRV_OUT_OF_MEMORY)
        attempts = [
            ("aclrtMallocAlign32", 4 * MIB, 0, abi.RT_OUT_OF_MEMORY),
            ("aclrtMallocWithCfg", abi.TOO_BIG, 0, abi.RT_OUT_OF_MEMORY),
            ("aclrtMallocHost", abi.TOO_BIG, 0, abi.RT_OUT_OF_MEMORY),
            ("rtMalloc", abi.TOO_BIG, 0, abi.RT_OUT_OF_MEMORY),
            ("halMemAlloc", abi.TOO_BIG, abi.flag(), abi.DRV_OUT_OF_MEMORY),
            ("halMemAlloc", 0, abi.flag(), abi.DRV_BAD_VALUE),
        ]
        for name, size, argument, code in attempts:
            self.assertEqual(puppet.status(name, OUT, size, argument), code)

        trace = tracer.stop()
        self.assertEqual(
            [(e["event"], e["name"], *pick(e["attr"], "size", "code")) for e in trace.events()],
            [("MALLOC_FAILED", name, size, code) for name, size, _, code in attempts],
        )
        self.assertEqual(trace.blocks(), [])

    def test_a_call_that_acl_rejects_does_not_name_the_next(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        self.assertEqual(puppet.status("aclrtMalloc", OUT, 0, 0), abi.ACL_BAD_PARAMETER)
        first = puppet.alloc(4096)
        self.assertEqual(puppet.status("aclrtMalloc", OUT, 0, 0), abi.ACL_BAD_PARAMETER)
        second = puppet.call("rtMalloc", OUT, 8192, 0, abi.APP)
        self.assertEqual(
            tracer.stop().calls(),
            [
                Call("MALLOC", "HAL", "halMemAlloc", 0, first, 4096),
                Call("MALLOC", "HAL", "rtMalloc", 0, second, 8192),
            ],
        )

    def test_a_failed_free_leaves_the_block_live(self):
        puppet = self.puppet(STANDIN / "v3/puppet")
        tracer = self.attach(puppet)
        kept, released = puppet.alloc(1024), puppet.alloc(2048)
        puppet.result("standin_fail_frees", 2)
        self.assertEqual(puppet.status("aclrtFree", kept), abi.RT_DRIVER_ERROR)
        self.assertEqual(puppet.status("halMemFree", released), abi.DRV_BUSY)
        puppet.free(released)
        self.assertEqual(puppet.status("halMemFree", released), abi.DRV_BAD_VALUE)

        trace = tracer.stop()
        self.assertEqual(
            [
                (e["name"], e["ptr"], e["attr"]["code"], e["attr"].get("size"))
                for e in trace.events(event="FREE_FAILED")
            ],
            [
                ("aclrtFree", hex(kept), abi.RT_DRIVER_ERROR, 1024),
                ("halMemFree", hex(released), abi.DRV_BUSY, 2048),
                ("halMemFree", hex(released), abi.DRV_BAD_VALUE, None),
            ],
        )
        self.assertEqual(trace.blocks(), [live(kept, 1024), freed(released, 2048)])

    def test_freeing_a_block_older_than_the_attach(self):
        puppet = self.puppet_with(DRIVER)
        old = puppet.alloc(4096)
        tracer = self.attach(puppet)
        puppet.free(old)
        self.assertEqual(puppet.alloc(1024), old)

        trace = tracer.stop()
        (free,) = trace.events(event="FREE")
        self.assertEqual(
            (free["ptr"], *pick(free["attr"], "size", "allocation_id")), (hex(old), None, None)
        )
        self.assertEqual(trace.blocks(), [live(old, 1024)])
        self.assertEqual(trace.pools(), {("HAL", 0): (1, 1024, 1, 1024)})


class AddressReuse(TraceTest):
    def test_handed_to_another_thread_before_the_free_returns(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        puppet.pause_in(abi.DRIVER_FREED, "aclrtFree", ptr)
        self.assertEqual(puppet.alloc(2048, under=["thread"]), ptr)
        puppet.resume()

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [freed(ptr, 1024), live(ptr, 2048)])
        self.assertEqual(
            trace.calls(event="FREE"), [Call("FREE", "HAL", "aclrtFree", 0, ptr, 1024)]
        )
        self.assertEqual(trace.pools(), {("HAL", 0): (2, 2048, 1, 2048)})

    def test_reused_twice_before_the_free_returns(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        puppet.pause_in(abi.DRIVER_FREED, "halMemFree", ptr)
        self.assertEqual(puppet.alloc(2048, under=["thread"]), ptr)
        puppet.call("halMemFree", ptr, under=["thread"])
        self.assertEqual(puppet.alloc(3072, under=["thread"]), ptr)
        puppet.resume()
        self.assertEqual(
            tracer.stop().blocks(), [freed(ptr, 1024), freed(ptr, 2048), live(ptr, 3072)]
        )

    def test_an_old_blocks_late_free_does_not_close_its_successor(self):
        puppet = self.puppet_with(DRIVER)
        ptr = puppet.alloc(1024)
        tracer = self.attach(puppet)
        puppet.pause_in(abi.DRIVER_FREED, "halMemFree", ptr)
        self.assertEqual(puppet.alloc(2048, under=["thread"]), ptr)
        puppet.resume()
        self.assertEqual(tracer.stop().blocks(), [live(ptr, 2048)])


class DeviceClose(TraceTest):
    def test_ends_only_that_devices_blocks(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        other, host = puppet.alloc(512, device=1), puppet.alloc(256, space=abi.HOST)
        frees = []
        for closer in "halDeviceClose", "drvMemDeviceClose", "halMemAgentClose":
            for size in 8192, 16384:
                frees.append(Call("FREE", "HAL", closer, 0, puppet.alloc(size), size))
            puppet.call(closer, 0, 0)

        trace = tracer.stop()
        self.assertCountEqual(trace.calls(event="FREE"), frees)
        self.assertEqual(
            trace.blocks(state="live"),
            [live(other, 512, 1), Block("HOST_PINNED", None, host, 256, "live")],
        )
        self.assertEqual(trace.pools()["HAL", 0], (6, 24576, 0, 0))

    def test_closing_the_scheduler_or_for_a_snapshot_frees_nothing(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        puppet.call("drvDeviceClose", 0)
        puppet.call("halDeviceClose", 0, abi.words(abi.CLOSE_HOST_USER | 7 << 32))
        self.assertEqual(tracer.stop().blocks(), [live(ptr, 1024)])
        puppet.free(ptr)

    def test_a_reset_reaches_the_driver(self):
        puppet = self.puppet()
        puppet.call("aclrtSetDevice", 1)
        tracer = self.attach(puppet)
        ptr = puppet.call("aclrtMalloc", OUT, 1000, 0)
        puppet.call("aclrtResetDevice", 1)
        self.assertEqual(tracer.stop().blocks(), [freed(ptr, 1056, 1)])
