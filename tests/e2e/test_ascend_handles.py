"""Ascend memory that is not a plain malloc: physical, registered, imported and pooled."""

import abi
from abi import GIB, MIB
from harness import DRIVER, TraceTest, freed, live
from puppet import OUT
from settings import STANDIN
from traces import Block, Call, pick

V3_PUPPET = STANDIN / "v3/puppet"
SIZE = 4 * MIB


def reserve(puppet):
    return puppet.call("halMemAddressReserve", OUT, GIB, 0, 0, 0)


def create(puppet, size=SIZE, **prop):
    return puppet.call("halMemCreate", OUT, size, abi.drv_prop(**prop), 0)


class Physical(TraceTest):
    def check_last_reference(self, puppet):
        tracer = self.attach(puppet)
        va = puppet.call("aclrtReserveMemAddress", OUT, GIB, 0, 0, 0)
        calls = []

        def begin():
            handle = puppet.call("aclrtMallocPhysical", OUT, SIZE, abi.acl_prop(device=1), 0)
            calls.append(Call("MALLOC", "HAL", "aclrtMallocPhysical", 1, handle, SIZE))
            puppet.call("aclrtMapMem", va, SIZE, 0, handle, 0)
            return handle

        handle = begin()
        puppet.call("aclrtUnmapMem", va)
        puppet.call("aclrtFreePhysical", handle)
        calls.append(Call("FREE", "HAL", "aclrtFreePhysical", 1, handle, SIZE))

        handle = begin()
        puppet.call("aclrtFreePhysical", handle)
        puppet.call("aclrtUnmapMem", va)
        calls.append(Call("FREE", "HAL", "aclrtUnmapMem", 1, handle, SIZE))

        handle = begin()
        puppet.call("aclrtMemMapNoAccess", va + SIZE, SIZE, 0, handle, 0)
        self.assertEqual(puppet.call("aclrtMemRetainAllocationHandle", va, OUT), handle)
        puppet.call("aclrtFreePhysical", handle)
        puppet.call("aclrtUnmapMem", va)
        puppet.call("rtsMemUnmap", va + SIZE)
        puppet.call("rtsMemFreePhysical", abi.words(handle))
        calls.append(Call("FREE", "HAL", "rtsMemFreePhysical", 1, handle, SIZE))

        handle = begin()
        puppet.call("aclrtFreePhysical", handle)

        trace = tracer.stop()
        self.assertEqual(trace.calls(), calls)
        self.assertEqual(trace.pools(), {("HAL", 1): (4, SIZE, 1, SIZE)})
        self.assertEqual(
            {pick(b["attr"], "alloc_type", "page_type", "owner") for b in trace.block_records()},
            {("create", "huge", "CANN@APP")},
        )

    def test_freed_with_the_last_reference_v2(self):
        self.check_last_reference(self.puppet())

    def test_freed_with_the_last_reference_v3(self):
        self.check_last_reference(self.puppet(V3_PUPPET))

    def test_host_sides_and_failed_calls(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        va = reserve(puppet)
        host = create(puppet, side=abi.SIDE_HOST)
        numa = create(puppet, side=abi.SIDE_HOST_NUMA, device=1)
        busy, unmapped = create(puppet), create(puppet)
        puppet.result("standin_fail_frees", 1)
        self.assertEqual(puppet.status("halMemRelease", busy), abi.DRV_BUSY)
        self.assertEqual(puppet.status("halMemMap", va, GIB, 0, unmapped, 0), abi.DRV_BAD_VALUE)
        puppet.call("halMemRelease", unmapped)
        self.assertEqual(
            puppet.status("halMemCreate", OUT, abi.TOO_BIG, abi.drv_prop(), 0),
            abi.DRV_OUT_OF_MEMORY,
        )
        puppet.call("halMemAddressFree", va)

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            [
                Block("HOST_PINNED", None, host, SIZE, "live"),
                Block("HOST_PINNED", None, numa, SIZE, "live"),
                live(busy, SIZE),
                freed(unmapped, SIZE),
            ],
        )
        self.assertEqual(
            [pick(e["attr"], "size", "code") for e in trace.events(event="MALLOC_FAILED")],
            [(abi.TOO_BIG, abi.DRV_OUT_OF_MEMORY)],
        )

    def test_a_handle_older_than_the_attach_is_no_block(self):
        puppet = self.puppet_with(DRIVER)
        va, old = reserve(puppet), create(puppet)
        tracer = self.attach(puppet)
        puppet.call("halMemMap", va, SIZE, 0, old, 0)
        puppet.call("halMemRelease", old)
        puppet.call("halMemUnmap", va)
        self.assertEqual(create(puppet, 2 * MIB), old)
        self.assertEqual(tracer.stop().blocks(), [live(old, 2 * MIB)])

    def test_unmapping_and_freeing_an_older_handle_is_one_free(self):
        puppet = self.puppet()
        va, old = reserve(puppet), create(puppet)
        puppet.call("aclrtMapMem", va, SIZE, 0, old, 0)
        tracer = self.attach(puppet)
        puppet.call("aclrtUnmapMem", va)
        puppet.call("aclrtFreePhysical", old)
        self.assertEqual(
            tracer.stop().calls(), [Call("FREE", "HAL", "aclrtFreePhysical", None, old, None)]
        )

    def test_a_failed_unmap_is_one_failure_and_keeps_the_mapping(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        va, handle = reserve(puppet), create(puppet)
        puppet.call("aclrtMapMem", va, SIZE, 0, handle, 0)
        puppet.call("aclrtFreePhysical", handle)
        puppet.result("standin_fail_frees", 1)
        for unmapped in va, va + SIZE:
            self.assertNotEqual(puppet.status("halMemUnmap", unmapped), 0)

        trace = tracer.stop()
        self.assertEqual(
            [pick(e, "event", "name") for e in trace.events()],
            [("MALLOC", "halMemCreate")] + [("CALL_FAILED", "halMemUnmap")] * 2,
        )
        self.assertEqual(trace.blocks(), [live(handle, SIZE)])


class Borrowed(TraceTest):
    def test_device_memory_mapped_to_the_host_is_only_a_device_block(self):
        puppet = self.puppet_with(DRIVER)
        old = puppet.alloc(SIZE)
        puppet.call("halHostRegister", old, SIZE, abi.DEV_SVM_MAP_HOST, 0, OUT)
        tracer = self.attach(puppet)
        puppet.call("halHostUnregister", old, 0)
        block = puppet.alloc(SIZE)
        for flag in abi.DEV_SVM_MAP_HOST, abi.DEV_MEM_MAP_HOST | abi.REGISTER_READ_ONLY:
            puppet.call("halHostRegister", block, SIZE, flag, 0, OUT)
            puppet.call("halHostUnregister", block, 0)
        puppet.call("halHostRegister", block, SIZE, abi.DEV_SVM_MAP_HOST, 0, OUT)
        puppet.call("halHostUnregisterEx", block, 0, 0)
        puppet.call("halHostRegister", block, SIZE, abi.DEV_SVM_MAP_HOST, 0, OUT)

        trace = tracer.stop()
        self.assertEqual(trace.calls(), [Call("MALLOC", "HAL", "halMemAlloc", 0, block, SIZE)])
        self.assertEqual(trace.pools(), {("HAL", 0): (1, SIZE, 1, SIZE)})

    def test_host_registration_is_apart_from_owned_memory(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        pinned = puppet.call("aclrtMallocHost", OUT, 8192)
        puppet.call("aclrtHostRegister", pinned, 4096, 0, OUT)
        puppet.call("aclrtHostUnregister", pinned)
        puppet.call("aclrtHostRegisterV2", pinned, 8192, 2)
        puppet.call("halHostUnregisterEx", pinned, 0, 0)

        trace = tracer.stop()
        self.assertEqual(
            [(c.event, c.event_type, c.name, c.ptr, c.size) for c in trace.calls()],
            [
                ("MALLOC", "HOST_PINNED", "aclrtMallocHost", pinned, 8192),
                ("MALLOC", "HOST_REGISTERED", "aclrtHostRegister", pinned, 4096),
                ("FREE", "HOST_REGISTERED", "aclrtHostUnregister", pinned, 4096),
                ("MALLOC", "HOST_REGISTERED", "aclrtHostRegisterV2", pinned, 8192),
                ("FREE", "HOST_REGISTERED", "halHostUnregisterEx", pinned, 8192),
            ],
        )
        self.assertEqual(
            [(b["state"], b["attr"]["alloc_type"]) for b in trace.block_records()],
            [("live", "alloc"), ("freed", "register"), ("freed", "register")],
        )

    def check_ipc(self, path):
        puppet = self.puppet(path)
        tracer = self.attach(puppet)
        owned, key = puppet.alloc(SIZE), puppet.keep(b"\0")
        puppet.call("aclrtIpcMemGetExportKey", owned, SIZE, key, 64, 0)
        first = puppet.call("aclrtIpcMemImportByKey", OUT, key, 0)
        puppet.call("aclrtIpcMemClose", key)
        second = puppet.call("rtIpcOpenMemory", OUT, key)
        puppet.call("rtIpcCloseMemory", second)
        third = puppet.call("halShmemOpenHandleByDevId", 2, key, OUT)

        trace = tracer.stop()
        self.assertEqual(
            trace.calls(),
            [
                Call("MALLOC", "HAL", "halMemAlloc", 0, owned, SIZE),
                Call("MALLOC", "IPC_IMPORT", "aclrtIpcMemImportByKey", 0, first, 0),
                Call("FREE", "IPC_IMPORT", "aclrtIpcMemClose", 0, first, 0),
                Call("MALLOC", "IPC_IMPORT", "rtIpcOpenMemory", 0, second, 0),
                Call("FREE", "IPC_IMPORT", "rtIpcCloseMemory", 0, second, 0),
                Call("MALLOC", "IPC_IMPORT", "halShmemOpenHandleByDevId", 2, third, 0),
            ],
        )
        self.assertEqual(trace.block_records()[-1]["attr"]["alloc_type"], "import")

    def test_ipc_import_v2(self):
        self.check_ipc(STANDIN / "v2/puppet")

    def test_ipc_import_v3(self):
        self.check_ipc(V3_PUPPET)

    def test_a_reopened_name_is_one_import_until_its_last_close(self):
        puppet = self.puppet_with(DRIVER)
        key = puppet.keep(b"\0")
        puppet.call("halShmemCreateHandle", puppet.alloc(SIZE), SIZE, key, 64)
        tracer = self.attach(puppet)
        for closes in 2, 1:
            va = puppet.call("halShmemOpenHandle", key, OUT)
            self.assertEqual(puppet.call("halShmemOpenHandle", key, OUT), va)
            for _ in range(closes):
                puppet.call("halShmemCloseHandle", va)
        self.assertEqual(
            [(b.event_type, b.addr, b.state) for b in tracer.stop().blocks()],
            [("IPC_IMPORT", va, "freed"), ("IPC_IMPORT", va, "live")],
        )

    def test_a_device_close_drops_its_registrations_imports_and_mappings(self):
        puppet = self.puppet_with(DRIVER)
        host, va = puppet.alloc(4096, space=abi.HOST), reserve(puppet)
        tracer = self.attach(puppet)
        undo = []
        for device in 0, 1:
            key = puppet.keep(b"\0")
            puppet.call("halShmemCreateHandle", host + device, SIZE, key, 64)
            puppet.call("halHostRegister", host, 4096, 0, device, OUT)
            imported = puppet.call("halShmemOpenHandleByDevId", device, key, OUT)
            mapped = va + device * SIZE
            puppet.call("halMemMap", mapped, SIZE, 0, create(puppet, device=device), 0)
            undo += [("halHostUnregister", host, device), ("halShmemCloseHandle", imported)]
            undo += [("halMemUnmap", mapped)]
        puppet.call("halDeviceClose", 1, 0)

        self.assertEqual(
            [(b.event_type, b.device, b.state) for b in tracer.stop().blocks()],
            [
                (kind, device, state)
                for device, state in enumerate(["live", "freed"])
                for kind in ("HOST_REGISTERED", "IPC_IMPORT", "HAL")
            ],
        )
        self.assertEqual([puppet.status(*call) for call in undo], [0] * 3 + [abi.DRV_BAD_VALUE] * 3)

    def test_a_shareable_handle_is_sized_by_its_first_map(self):
        exporter, importer = self.puppet(V3_PUPPET), self.puppet(V3_PUPPET)
        tracer = self.tracer("-p", f"{exporter.pid},{importer.pid}")
        owned = create(exporter)
        token = exporter.call("aclrtMemExportToShareableHandle", owned, 0, 0, OUT)
        va = reserve(importer)
        first = importer.call("aclrtMemImportFromShareableHandle", token, 1, OUT)
        importer.call("aclrtMapMem", va, SIZE, 0, first, 0)
        importer.call("aclrtMapMem", va + SIZE, SIZE, 0, first, 0)
        second = importer.call("aclrtMemImportFromShareableHandleV2", abi.words(token), 0, 0, OUT)
        importer.call("aclrtMapMem", va + 2 * SIZE, SIZE, 0, second, 0)
        importer.call("aclrtFreePhysical", second)
        importer.call("aclrtUnmapMem", va + 2 * SIZE)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(pid=exporter.pid), [live(owned, SIZE)])
        self.assertEqual(
            trace.blocks(pid=importer.pid),
            [
                Block("IPC_IMPORT", 1, first, SIZE, "live"),
                Block("IPC_IMPORT", 0, second, SIZE, "freed"),
            ],
        )


class StreamOrderedPools(TraceTest):
    def test_blocks_count_and_the_pool_does_not(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        pool = puppet.call("aclrtMemPoolCreate", OUT, abi.pool_props(1, 16 * MIB))
        small = puppet.call("aclrtMemPoolMallocAsync", OUT, 1000, pool, 0)
        large = puppet.call("rtMemPoolMallocAsync", OUT, 2 * MIB + 1, pool, 0)
        self.assertEqual(
            puppet.status("aclrtMemPoolMallocAsync", OUT, 16 * MIB, pool, 0), abi.RT_OUT_OF_MEMORY
        )
        puppet.call("aclrtMemPoolFreeAsync", small, 0)
        puppet.call("aclrtFree", large)
        puppet.call("aclrtMemPoolDestroy", pool)

        trace = tracer.stop()
        self.assertEqual(
            [(c.event, c.name, c.ptr, c.size) for c in trace.calls()],
            [
                ("MALLOC", "aclrtMemPoolMallocAsync", small, 2 * MIB),
                ("MALLOC", "rtMemPoolMallocAsync", large, 4 * MIB),
                ("MALLOC_FAILED", "aclrtMemPoolMallocAsync", None, 16 * MIB),
                ("FREE", "aclrtMemPoolFreeAsync", small, 2 * MIB),
                ("FREE", "aclrtFree", large, 4 * MIB),
            ],
        )
        self.assertEqual(trace.blocks(), [freed(small, 2 * MIB, 1), freed(large, 4 * MIB, 1)])
        self.assertEqual(
            [pick(b["attr"], "alloc_type", "requested_size") for b in trace.block_records()],
            [("pool", 1000), ("pool", 2 * MIB + 1)],
        )

    def test_an_ordinary_block_is_freed_when_the_stream_reaches_it(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        done, queued = puppet.alloc(1024), puppet.alloc(2048)
        puppet.call("aclrtMemPoolFreeAsync", done, 0)
        puppet.call("aclrtSynchronizeStream", 0)
        puppet.call("aclrtMemPoolFreeAsync", queued, 0)

        trace = tracer.stop()
        self.assertEqual([(c.ptr, c.size) for c in trace.calls(event="FREE")], [(done, 1024)])
        self.assertEqual(trace.blocks(), [freed(done, 1024), live(queued, 2048)])
