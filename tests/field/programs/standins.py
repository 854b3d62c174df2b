"""The stand-ins for the drivers and pools, as a Python program would call them."""

import ctypes
import os
from ctypes import byref, c_int, c_uint64, c_void_p
from pathlib import Path

MIB = 1 << 20


def library(path: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(os.environ["STANDIN"]) / path))


def check(status: int) -> None:
    if status:
        raise OSError(f"the stand-in returned {status}")


class Ascend:
    def __init__(self, device: int = 0) -> None:
        self.acl = library("v2/libacl_rt.so")
        check(self.acl.aclInit(None))
        check(self.acl.aclrtSetDevice(device))

    def take(self, size: int) -> c_void_p:
        address = c_void_p()
        check(self.acl.aclrtMalloc(byref(address), c_uint64(size), 0))
        return address

    def give(self, address: c_void_p) -> None:
        check(self.acl.aclrtFree(address))


class Pool:
    """PyTorch's caching allocator, for `npu` or `cuda`."""

    def __init__(self, kind: str) -> None:
        name = {"npu": "libtorch_npu.so", "cuda": "libc10_cuda.so"}[kind]
        self.pool = library(f"pools/{kind}/{name}")
        self.pool.standin_tensor_new.restype = c_uint64
        self.pool.standin_tensor_new.argtypes = [c_uint64, c_int]
        self.give = self.pool.standin_tensor_delete
        self.give.argtypes = [c_uint64]

    def take(self, size: int) -> int:
        return self.pool.standin_tensor_new(size, 0)
