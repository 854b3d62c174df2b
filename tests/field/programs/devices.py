"""Habits of programs that use a device, on the stand-ins."""

import collections
import itertools
import os
import time
from collections.abc import Callable
from ctypes import byref, c_int64, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from pace import LEAKS, Requests, clock, serve
from standins import MIB, Ascend, Pool, check, library

kept: collections.deque[Any] = collections.deque()


def keep(allocator: Ascend | Pool, block: Any, room: int = 8) -> None:
    kept.append(block)
    if not LEAKS and len(kept) > room:
        allocator.give(kept.popleft())


def requests(pause: float = 0.05, keeps: Callable[[float], bool] = lambda _: True) -> Requests:
    npu = Ascend()
    while True:
        npu.give(npu.take(4096))
        if keeps(clock.share_gone()):
            keep(npu, npu.take(MIB))  # cause: steady halving stopping limit late teardown rare
        yield pause


def steady() -> Requests:
    return requests()


def rare() -> Requests:
    return requests(pause=3)


def halving() -> Requests:
    return (2 * pause if clock.share_gone() > 0.5 else pause for pause in requests())


def stopping() -> Requests:
    return (3600 if clock.share_gone() > 0.75 else pause for pause in requests())


def limit() -> Requests:
    return requests(keeps=lambda gone: gone < 0.85)


def late() -> Requests:
    return requests(keeps=lambda gone: gone > 0.8 or not LEAKS)


def teardown() -> Requests:
    yield from itertools.takewhile(lambda _: clock.share_gone() < 0.9, requests())
    acl = library("v2/libacl_rt.so")
    while kept:
        check(acl.aclrtFree(kept.pop()))


def full_cache() -> Requests:
    """Its entries outlive the trace, so only frees of blocks from before the attach are seen."""
    npu = Ascend()
    kept.extend(npu.take(MIB) for _ in range(1000))
    while True:
        keep(npu, npu.take(MIB), room=1000)  # cause: full_cache
        yield 0.05


def recompiling() -> Requests:
    """torch.fx gives the code that it generates a new file name each time."""
    npu = Ascend()
    for number in itertools.count():
        code = compile("npu.take(MIB)", f"<eval_with_key>.{number}", "eval")
        keep(npu, eval(code))  # cause: recompiling
        yield 0.05


def beside_innocent(pool: Pool) -> Requests:
    """The larger tensor is always freed, but it is the one that makes the pool grow."""
    while True:
        pool.give(pool.take(768 << 10))
        keep(pool, pool.take(256 << 10))  # cause: npu_pool cuda_pool
        yield 0.1


def npu_pool() -> Requests:
    return beside_innocent(Pool("npu"))


def cuda_pool() -> Requests:
    return beside_innocent(Pool("cuda"))


def growing_scratch() -> Requests:
    pool = Pool("npu")
    for number in itertools.count():
        scratch = pool.take((12 + 2 * number * LEAKS) * MIB)
        time.sleep(0.05)
        pool.give(scratch)
        yield 0.45


def second_stream() -> Requests:
    """As in PyTorch, a free is reported at once, though the block waits for another stream."""
    cuda = library("pools/cuda/libcuda.so.1")
    report = library("pools/cuda/libc10.so")._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    report.argtypes = [c_uint64, c_int64, c_uint64, c_uint64, c_uint16]
    size, reserved, address = 4 * MIB, 0, c_uint64()
    while True:
        if LEAKS or not reserved:
            check(cuda.cuMemAlloc_v2(byref(address), c_size_t(size)))
            reserved += size
        report(address, size, size, reserved, 1)
        time.sleep(0.02)
        report(address, -size, 0, reserved, 1)
        yield 0.18


def side_process() -> Requests:
    """The helper stays silent, so that only its parent says that it is ready."""
    if os.fork():
        npu = Ascend(1)
        while True:
            npu.give(npu.take(8 * MIB))
            yield 0.2
    npu = Ascend(0)
    while True:
        keep(npu, npu.take(2 * MIB))  # cause: side_process
        time.sleep(0.2)


def sleep_and_wake() -> Requests:
    acl, size, zero = Ascend().acl, c_uint64(240 * MIB), c_uint64(0)
    spec, base = (c_uint32 * 8)(0, 0, 0, 0, 1), c_void_p()
    check(acl.aclrtReserveMemAddress(byref(base), c_uint64(8 * size.value), zero, None, zero))
    slots = [c_void_p((base.value or 0) + i * size.value) for i in range(8)]
    while True:
        handles = [c_void_p() for _ in slots]
        for slot, handle in zip(slots, handles, strict=True):
            check(acl.aclrtMallocPhysical(byref(handle), size, spec, zero))  # cause: sleep_and_wake
            check(acl.aclrtMapMem(slot, size, zero, handle, zero))
        yield 3
        for slot in slots:
            check(acl.aclrtUnmapMem(slot))
        for handle in handles[LEAKS:]:
            check(acl.aclrtFreePhysical(handle))
        yield 1


def inside_driver() -> Requests:
    """Each graph takes memory through no call that allocates. This writes the driver's books."""
    summary = Path(os.environ.pop("STANDIN_PROC_ROOT"), f"svm/task/{os.getpid()}/summary")
    summary.parent.mkdir(parents=True)
    heading = "Devid Mem_type Module_name Module_id Current_alloced_size Alloced_peak_size"
    npu = Ascend()
    for graphs in itertools.count():
        held = (1024 + 8 * graphs * LEAKS) * MIB
        row = f"dev0 MEM_DEV_HUGE_HBM RUNTIME 7 {held} {held} 1 0"
        fresh = summary.with_suffix(".new")
        fresh.write_text(f"\nMem stats(Bytes):\n{heading} Alloc_cnt Free_cnt\n{row}\n")
        fresh.rename(summary)
        npu.give(npu.take(2 * MIB))
        yield 0.5


def neighbour() -> Requests:
    """A request fails because another process, which is not traced, holds most of the device."""
    reader, writer = os.pipe()
    if not os.fork():
        if not os.fork():
            Ascend().take((50 << 30) if LEAKS else MIB)
            os.write(writer, b".")
            time.sleep(3600)
        os._exit(0)
    os.wait()
    os.read(reader, 1)
    npu = Ascend()
    npu.take(10 << 30)
    while clock.share_gone() < 0.5 or not LEAKS:
        npu.give(npu.take(MIB))
        yield 0.1
    library("v2/libascend_hal.so").standin_fail_allocs(100, 6)
    npu.acl.aclrtMalloc(byref(c_void_p()), c_uint64(2 << 30), 0)
    yield 3600


if __name__ == "__main__":
    serve(globals())
