"""Keeps a bytearray in each way that Python can, and prints the path that should name each."""

import asyncio
import atexit
import collections
import contextvars
import ctypes
import functools
import gc
import json
import queue
import sys
import threading
import types
import weakref

gc.disable()
expected: list = []
numbering = threading.Lock()


def kept(path):
    """Its size tells it from the others."""
    with numbering:
        expected.append(path if path[0] == "<" else f"__main__.{path}")
        return bytearray(100_000 * len(expected))


class Box:
    def __init__(self, item):
        self.item = item

    def method(self):
        return self.item


class Slotted:
    __slots__ = ("__weakref__", "first")


class MoreSlotted(Slotted):
    __slots__ = ("second",)


class Pair(tuple):
    pass


class Table(dict):
    pass


class Registry:
    entries = (kept("Registry.entries[*]"),)


def make_closure():
    captured = kept("closure.<closure>.captured")
    return lambda: captured


def make_local_class():
    class Local:
        shared = kept("of_local_class.__class__.shared")

        def read(self):
            return self.shared

    return Local()


def with_defaults(first=kept("with_defaults.__defaults__[*]")):  # noqa: B008
    return first, Registry.entries


@functools.lru_cache(maxsize=8)
def bounded(key):
    return kept("bounded.<cache>[*]")


@functools.cache
def unbounded(key):
    return kept("unbounded.<cache>[*]")


def generate():
    pending = kept("generator.generate().pending")
    yield len(pending)


def fail():
    batch = kept("errors[*].__traceback__.fail().batch")
    raise ValueError(len(batch))


def catch():
    try:
        fail()
    except ValueError as error:
        return error


plain = kept("plain")
in_dict = {"user": kept("in_dict[*]")}
in_list = [kept("in_list[*]")]
in_tuple = (kept("in_tuple[*]"),)
in_set = {Box(kept("in_set[*].item"))}
in_frozenset = frozenset([Box(kept("in_frozenset[*].item"))])
as_key = {Box(kept("as_key[*].item")): None}
in_deque = collections.deque([*[None] * 200, kept("in_deque[*]")], maxlen=500)
endless = collections.deque([Box(collections.deque([kept("endless[*].item[*]")], maxlen=3))])
ordered = collections.OrderedDict(user=kept("ordered[*]"))
defaulting = collections.defaultdict(list, user=kept("defaulting[*]"))
proxy = types.MappingProxyType({"user": kept("proxy[*]")})
instance = Box(kept("instance.item"))
with_dict = Box(kept("with_dict.item"))
vars(with_dict)
namespace = types.SimpleNamespace()
namespace.item = kept("namespace.item")
slotted = MoreSlotted()
slotted.first, slotted.second = kept("slotted.first"), kept("slotted.second")  # type: ignore
pair, table = Pair([1, 2]), Table()
pair.item, table.item = kept("pair.item"), kept("table.item")  # type: ignore
chain = Box(Box(Box(Box(kept("chain.item")))))
of_local_class = make_local_class()
closure = make_closure()
method = Box(kept("method.__self__.item")).method
partial = functools.partial(print, kept("partial.args[*]"), end=kept("partial.keywords[*]"))
view = memoryview(kept("view"))[:8]
waiting: queue.Queue = queue.Queue(maxsize=7)
waiting.put(kept("waiting.queue[*]"))
simple: queue.SimpleQueue = queue.SimpleQueue()
simple.put(kept("simple[*]"))
bounded("user")
unbounded("user")
generator = generate()
next(generator)
errors = [catch()]
变量 = Box(None)
变量.数据 = kept("变量.数据")  # type: ignore
local = threading.local()
variable: contextvars.ContextVar = contextvars.ContextVar("variable")
variable.set(kept("<thread>.<context>.<Context>"))

for _ in range(40):
    atexit.register(id, None)
atexit.unregister(id)
atexit.register(Box(kept("<atexit>[*].__self__.item")).method)
atexit.register(len, kept("<atexit>[*][*]"))

# The weak ways are the shorter.
strong = [[[Box(kept("strong[*][*][*].item"))]]]
weak, weak_proxy = weakref.ref(strong[0][0][0]), weakref.proxy(strong[0][0][0])
weak_values = weakref.WeakValueDictionary(user=strong[0][0][0])
# A bound method is shorter too, but nobody would name it.
owners = [[[Box(kept("owners[*][*][*].item"))]]]
callback = owners[0][0][0].method


class Request:
    def __init__(self):
        self.pixels = kept("<garbage>.<Request>.pixels")
        self.hasher = functools.partial(id, self)


class Leaked:
    def __init__(self):
        self.pixels, self.me = kept("<native>.<Leaked>.pixels"), self


Request()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(Leaked()))
started = threading.Barrier(3)


def work():
    scratch = kept("<thread>.work().scratch")
    local.item = kept("local.item")
    started.wait()
    threading.Event().wait()
    return scratch


async def read_body(event):
    body = kept("<task>.read_body().body")
    await event.wait()
    return body


async def handle(event):
    session = kept("<task>.handle().session")
    await read_body(event)
    return session


async def stream(event):
    tokens = kept("tasks[*].stream().tokens")
    await event.wait()
    return tokens


async def serve():
    event = asyncio.Event()
    tasks.add(asyncio.ensure_future(stream(asyncio.Event())))
    asyncio.ensure_future(handle(event))  # noqa: RUF006
    await asyncio.sleep(0)
    started.wait()
    await asyncio.sleep(3600)


tasks: set = set()
threading.Thread(target=work, daemon=True).start()
threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
started.wait()
print("ready", flush=True)
sys.stdin.readline()
print(json.dumps(expected), flush=True)
sys.stdin.readline()
