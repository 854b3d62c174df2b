"""The constants and structures of tests/standin/ascend.h and hooks.h that the tests pass."""

import struct

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
TOO_BIG = 100 * GIB

SVM, DEVICE, HOST, DVPP, HOST_AGENT, RESERVE, HOST_UVA, UVM = range(8)
HBM, HUGE, GIANT = 1 << 14, 1 << 17, 1 << 31
HCCL, RUNTIME, APP = 3, 7, 33
HUGE_FIRST, HUGE_ONLY, NORMAL_ONLY, GIANT_ONLY = 0, 1, 2, 6
SIDE_HOST, SIDE_DEVICE, SIDE_HOST_NUMA = range(3)
DEV_SVM_MAP_HOST, DEV_MEM_MAP_HOST, REGISTER_READ_ONLY = 2, 4, 1 << 28
ATTR_MODULE, ATTR_VA_FLAG = 1, 3

DRV_BAD_VALUE, DRV_OUT_OF_MEMORY, DRV_BUSY = 3, 6, 13
ACL_BAD_PARAMETER, RT_OUT_OF_MEMORY, RT_DRIVER_ERROR = 100000, 207001, 507899
RT_NO_CONTEXT = 107002

DRIVER_ALLOC, DRIVER_FREED, RUNTIME_ALLOC, RUNTIME_ALLOCATED, RUNTIME_FREE = range(5)

ALLOC_CPU, FREE_CPU = "_ZN3c109alloc_cpuEm", "_ZN3c108free_cpuEPv"
CLOSE_HOST_USER = 2


def flag(space=DEVICE, device=0, module=APP, bits=0):
    return device | space << 10 | bits | module << 56


def drv_prop(side=SIDE_DEVICE, device=0, module=APP, pages=1):
    return struct.pack("<5I4xQ", side, device, module, pages, 0, 0)


def acl_prop(device=0, pages=1):
    return struct.pack("<5I4xQ", 0, 0, pages, device, SIDE_DEVICE, 0)


def pool_props(device, size):
    return struct.pack("<4IQ", 1, 0, device, 1, size)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)
