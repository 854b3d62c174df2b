"""Runs under any CPython from 3.9. Allocates from the stand-in c10 in the way that a line of input
names, and answers with each block's size and the stack that Python itself saw there.

usage: python_target.py LIBC10
"""

import asyncio
import ctypes
import functools
import itertools
import json
import mmap
import os
import sys
import tempfile
import threading
import time
import traceback

# ctypes releases the GIL for a call, as PyTorch's operators do.
alloc_cpu = ctypes.CDLL(sys.argv[1])["_ZN3c109alloc_cpuEm"]
alloc_cpu.argtypes = [ctypes.c_size_t]
libc = ctypes.CDLL(None)
sizes = itertools.count(1)
seen: dict = {}
KEPT: list = []


def allocate():
    size = next(sizes)
    stack, _ = traceback.extract_stack(), alloc_cpu(size)
    seen[size] = [[frame.name, frame.filename, frame.lineno] for frame in stack]
    return size


def spread_over_lines(then):
    return max(
        0,
        then(),
        len("the call is neither the first line nor the last"),
    )


def in_generator(then):
    def inner():
        yield 0
        yield then()

    def outer():
        yield from inner()

    return sum(value for value in outer())


def in_coroutine(then):
    async def inner():
        await asyncio.sleep(0)
        return then()

    async def outer():
        return await inner()

    task = outer()
    task.send(None)
    try:
        task.send(None)
    except StopIteration as end:
        return end.value


class Built:
    def __init__(self, then):
        self.size = then()


class Module:
    def __call__(self, then):
        return then()


def in_constructor(then):
    return Built(then).size


def in_handler(then):
    try:
        raise KeyError
    except KeyError:
        return [then() for _ in range(1)][0]  # noqa: RUF015


def größe(then):
    return then()


def 分配(then):
    return then()


def compiled(source, file):
    names: dict = {}
    exec(compile(source, file, "exec"), names)
    return names["made"]


LONG_BODY = "    then = [then, 1][0]\n" * 2000
WAYS = [
    spread_over_lines,
    in_generator,
    in_coroutine,
    in_constructor,
    in_handler,
    größe,
    分配,
    Module(),
    compiled("made = lambda then: then()", '/a "b"/\U0001f600.py'),
    compiled(f"def made(then):\n{LONG_BODY}" + "\n" * 300 + "    return then()", "long.py"),
]


def varied(count):
    def work(numbers):
        for number in numbers:
            call = allocate
            for digit in f"{number:03}":
                call = functools.partial(WAYS[int(digit)], call)
            call()

    shares = [range(first, int(count), 4) for first in range(4)]
    threads = [threading.Thread(target=work, args=(share,)) for share in shares[1:]]
    for thread in threads:
        thread.start()
    work(shares[0])
    for thread in threads:
        thread.join()


def reused(count):
    """Code that dies after one call, and differs from the last only in its text."""
    addresses = set()
    for number in range(int(count)):
        source = f"def f{number:04}(then):" + "\n" * (1 + number % 5) + " then()"
        names: dict = {}
        exec(compile(source, f"g{number:04}.py", "exec"), names)
        function = names.pop(f"f{number:04}")
        addresses.add(id(function.__code__))
        function(allocate)
        del function
    assert len(addresses) < int(count), "no address was reused"


def deep(depth):
    return deep(int(depth) - 1) if int(depth) else allocate()


def deep_through_c(depth):
    return functools.partial(deep_through_c, int(depth) - 1)() if int(depth) else allocate()


def run_in_c_thread(function, argument):
    thread = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, function, ctypes.c_size_t(argument))
    libc.pthread_join(thread, None)


def foreign():
    """Threads that C started: without Python, then calling into it, on one reused stack."""
    callback = ctypes.CFUNCTYPE(None)(allocate)
    for _ in range(3):
        size = next(sizes)
        seen[size] = []
        run_in_c_thread(alloc_cpu, size)
        run_in_c_thread(callback, 0)


def alternate(library):
    ctypes.CDLL(library).alternate(alloc_cpu, ctypes.CFUNCTYPE(None)(allocate))


def inside(*places):
    """Allocates below one call of each FILE:FUNCTION, outermost first."""
    call = functools.partial(alloc_cpu, 1)
    for file, name in (place.split(":") for place in reversed(places)):
        source = f"def {name}(then): return then()\nmade = {name}"
        call = functools.partial(compiled(source, file), call)
    call()


def calls(count):
    """Every way into and out of a function."""

    def leaf():
        pass

    def generator():
        yield leaf()

    def raiser():
        raise KeyError

    for _ in range(int(count)):
        list(generator())
        try:
            raiser()
        except KeyError:
            leaf()


def wait():
    print("waiting", flush=True)
    sys.stdin.readline()


def spin():
    """Stays in a function for many samples, here and then on a new thread."""

    def busy():
        end = time.thread_time() + 0.1
        while time.thread_time() < end:
            pass

    busy()
    thread = threading.Thread(target=busy)
    thread.start()
    thread.join()


def evicted():
    """The file's name is on pages that BPF cannot read, as if they had been swapped out."""
    made = compiled("made = lambda then: then()", "evicted.py")
    name = made.__code__.co_filename
    with tempfile.TemporaryFile() as file:
        file.write(ctypes.string_at(id(name), sys.getsizeof(name)))
        file.flush()
        pages = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE)
    words = (ctypes.c_size_t * 32).from_address(id(made.__code__))
    words[list(words).index(id(name))] = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    KEPT.append((made, pages))
    made(functools.partial(alloc_cpu, 1))


def bloated(count):
    """Nested calls of functions that share one line table of 16 MB. From 3.10."""
    made = compiled("made = lambda then: then()", "bloated.py")
    table = made.__code__.co_linetable.ljust(16_000_000, b"\0")
    call = functools.partial(alloc_cpu, 1)
    for _ in range(int(count)):
        call = functools.partial(type(made)(made.__code__.replace(co_linetable=table), {}), call)
    KEPT.append(call)
    call()


def leave_main():
    """Another thread obeys from here on."""
    threading.Thread(target=lambda: (answer(), serve())).start()
    libc.syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)


def answer():
    print(json.dumps(seen), flush=True)
    seen.clear()


def last():
    """Leaves the tracer nothing to read afterwards."""
    compiled("made = lambda then: then()", "last.py")(allocate)
    answer()
    os._exit(0)


def fork():
    """The child answers from here on."""
    if os.fork():
        os._exit(os.wait()[1])


def serve():
    for line in sys.stdin:
        command, *arguments = line.split()
        globals()[command](*arguments)
        answer()


if __name__ == "__main__":
    print("ready", flush=True)
    serve()
