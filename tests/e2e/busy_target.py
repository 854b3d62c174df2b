"""Does one kind of work without a break from its first order on, and obeys others in between."""

import ctypes
import os
import select
import sys
import threading

import abi

library = ctypes.CDLL(sys.argv[1])
libc = ctypes.CDLL(None)
alloc_cpu, free_cpu = library[abi.ALLOC_CPU], library[abi.FREE_CPU]
alloc_cpu.restype = libc.malloc.restype = libc.dlopen.restype = ctypes.c_void_p
free_cpu.argtypes = libc.free.argtypes = libc.dlclose.argtypes = [ctypes.c_void_p]
kept = []


def rest():
    select.select([sys.stdin], [], [])


def tensors():
    for _ in range(100):
        free_cpu(alloc_cpu(256))
    kept.append(alloc_cpu(256))


def chunks():
    for _ in range(100):
        libc.free(libc.malloc(3000))
    kept.append(libc.malloc(3000))


def free_chunks():
    while kept:
        libc.free(kept.pop())
    rest()


def code():
    for _ in range(100):
        eval("1")


def libraries():
    libc.dlclose(libc.dlopen(sys.argv[2].encode(), os.RTLD_NOW))


def load():
    ctypes.CDLL(sys.argv[3])
    libraries()


def leave_main():
    threading.Thread(target=serve, args=(rest,)).start()
    libc.syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)


def serve(work):
    while True:
        work()
        if select.select([sys.stdin], [], [], 0)[0]:
            work = globals()[sys.stdin.readline().strip()]
            print(len(kept), flush=True)


print("ready", flush=True)
serve(rest)
