"""usage: python_workload.py DRIVER DEPTH

For each count read from stdin, allocates and frees that many times at the bottom of a stack of
DEPTH Python frames, and prints the wall and CPU nanoseconds taken. Runs under any CPython.
"""

import ctypes
import sys
import time
from typing import Any

DEVICE_MEMORY = 33 << 56 | 1 << 10
driver = ctypes.CDLL(sys.argv[1])


def serve() -> None:
    block, size, flag = ctypes.c_void_p(), ctypes.c_uint64(4096), ctypes.c_uint64(DEVICE_MEMORY)
    alloc, free, out = driver.halMemAlloc, driver.halMemFree, ctypes.byref(block)
    print("ready", flush=True)
    for line in sys.stdin:
        cpu, wall = time.thread_time_ns(), time.monotonic_ns()
        for _ in range(int(line)):
            if alloc(out, size, flag) or free(block):
                sys.exit("the driver refused")
        print(time.monotonic_ns() - wall, time.thread_time_ns() - cpu, flush=True)


def wrap(callee: Any, through_c: bool) -> Any:
    """Distinct code for each frame. As in a PyTorch model, some are called by way of C."""
    names = {"callee": callee}
    source = "def layer(*_):\n a = b = c = d = e = f = None\n callee()"
    exec(source, names)
    return type("Module", (), {"__call__": names["layer"]})() if through_c else names["layer"]


if __name__ == "__main__":
    call = serve
    for number in range(int(sys.argv[2]) - 2):
        call = wrap(call, through_c=number % 3 == 0)
    call()
