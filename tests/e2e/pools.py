"""Drives the stand-ins of tests/standin/pools: mstx, and the frameworks' pools."""

import struct

from harness import TraceTest
from settings import BUILD, STANDIN, eventually
from traces import Block

POOLS = STANDIN / "pools"
LIBRARY = BUILD / "libmemscope-mstx.so"
GATE = BUILD / "libascend_kernel_hook.so"
STOCK = POOLS / "lib64/libms_tools_ext.so"
TORCH_NPU = POOLS / "npu/libtorch_npu.so"
TORCH_NPU_7_0 = POOLS / "npu-7.0/libtorch_npu.so"
MINDSPORE = POOLS / "npu/libmindspore.so"
ATB = POOLS / "npu/libatb.so"
DEBUG = ("--debug-dir", POOLS / "debug")

BY_POINTER, BY_HANDLE = 0, 1
READ, WRITE, SHARED = 1, 2, 4
UNWRITTEN = 0x5555555555555555
BASE = 0x7000_0000_0000
# The most that the puppet takes in one command.
PIECE = 256


def place(puppet, data):
    """Copies any number of bytes into the target and returns their address."""
    address = puppet.result("malloc", len(data))
    for offset in range(0, len(data), PIECE):
        piece = data[offset : offset + PIECE]
        puppet.result("memcpy", address + offset, piece, len(piece))
    return address


def peek(puppet, address, layout):
    with open(f"/proc/{puppet.pid}/mem", "rb", buffering=0) as memory:
        memory.seek(address)
        return list(struct.unpack(layout, memory.read(struct.calcsize(layout))))


def spans(count, size=4096):
    return [(BASE + i * size, size) for i in range(count)]


def new_tensor(puppet, size, device=0):
    return puppet.result("standin_tensor_new", size, device)


def delete_tensor(puppet, address):
    puppet.result("standin_tensor_delete", address)


def routes(trace, pid):
    return trace.of_type("process", pid=pid, state="attached")[-1]["routes"]


def text(message):
    return 0 if message is None else message.encode()


class Domain:
    """The mstx calls of one domain. Without a name, those of the default domain."""

    def __init__(self, puppet, name=None):
        self.puppet = puppet
        self.handle = puppet.result("mstxDomainCreateA", text(name)) if name else 0
        self._prefix, self._first = ("mstxDomain", [self.handle]) if name else ("mstx", [])

    def mark(self, message, stream=0):
        self.puppet.result(f"{self._prefix}MarkA", *self._first, text(message), stream)

    def start(self, message, stream=0):
        return self.puppet.result(f"{self._prefix}RangeStartA", *self._first, text(message), stream)

    def end(self, range_id):
        self.puppet.result(f"{self._prefix}RangeEnd", *self._first, range_id)

    def destroy(self):
        self.puppet.result("mstxDomainDestroy", self.handle)

    def heap(self, address, size, device=0):
        span = self.puppet.keep(struct.pack("<I4xQQ", device, address, size))
        return self.puppet.result("mstxMemHeapRegister", self.handle, struct.pack("<8xQ", span))

    def drop_heap(self, heap):
        self.puppet.result("mstxMemHeapUnregister", self.handle, heap)

    def register(self, regions, device=0, heap=0):
        """Returns what the array of handles holds afterwards."""
        count = len(regions)
        array = place(self.puppet, b"".join(struct.pack("<I4xQQ", device, *r) for r in regions))
        handles = place(self.puppet, struct.pack("<Q", UNWRITTEN) * count)
        batch = struct.pack("<Q8xQQQ", heap, count, array, handles)
        self.puppet.result("mstxMemRegionsRegister", self.handle, batch)
        return peek(self.puppet, handles, f"<{count}Q")

    def unregister(self, values, by=BY_POINTER):
        self._batch("mstxMemRegionsUnregister", [struct.pack("<I4xQ", by, v) for v in values])

    def permit(self, flags, values, by=BY_POINTER):
        elements = [struct.pack("<I4xI4xQ", flags, by, value) for value in values]
        self._batch("mstxMemPermissionsAssign", elements)

    def _batch(self, function, elements):
        array = place(self.puppet, b"".join(elements))
        self.puppet.result(function, self.handle, struct.pack("<QQ", len(elements), array))


class Server:
    """tensor-server, with what its pool and its route should give."""

    REQUESTS = 60
    TENSORS_FREED_PER_REQUEST = 3
    # No request has a tensor as small as the block of the one-byte tensor.
    SMALLEST_BLOCK = 512

    def __init__(self, program, pool, route):
        self.program, self.pid, self.pool, self.route = program, program.pid, pool, route
        self.leaks: list[Block] = []

    def serve(self, tracer):
        """The vtable route can probe a deleter only once it has seen it, so that comes first."""

        def is_followed():
            self.program.ask("0")
            return tracer.trace.blocks(pid=self.pid, event_type=self.pool, state="freed")

        eventually(is_followed, f"a freed {self.pool} block")
        for leak in self.program.ask(self.REQUESTS).split():
            device, address, requested, size = map(int, leak.split(","))
            size = requested if self.route == "torch-npu-vtable" else size
            self.leaks.append(Block(self.pool, device, address, size, "live"))


class PoolTest(TraceTest):
    def setUp(self):
        super().setUp()
        self.environment["ASCEND_HOME_PATH"] = str(POOLS)

    def injected(self, *libraries):
        """A puppet with the library preloaded under the name that opens the frameworks' gate."""
        return self.puppet_under({"LD_PRELOAD": GATE}, STOCK, *libraries)

    def puppet_under(self, variables, *libraries):
        prefix = ("env", *(f"{name}={value}" for name, value in variables.items()))
        puppet = self.puppet(STANDIN / "host/puppet", prefix=prefix)
        for library in libraries:
            puppet.do("load", library)
        return puppet

    def server(self, library, pool, route, preload=""):
        command = ("env", f"LD_PRELOAD={preload}", POOLS / "tensor-server", library)
        return Server(self.program(*command), pool, route)

    def check_leaks(self, servers, *arguments):
        """Attaches late, and requires exactly the leaked tensors to be live."""
        tracer = self.tracer("-p", ",".join(str(server.pid) for server in servers), *arguments)
        for server in servers:
            server.serve(tracer)

        trace = tracer.stop()
        for server in servers:
            with self.subTest(route=server.route, pool=server.pool):
                self.assert_leaks(trace, server)
        return trace

    def assert_leaks(self, trace, server):
        ours = {"pid": server.pid, "event_type": server.pool}
        if server.route:
            self.assertIn(server.route, routes(trace, server.pid))
        self.assertEqual(len(server.leaks), server.REQUESTS // 10)
        self.assertCountEqual(trace.blocks(state="live", **ours), server.leaks)
        others = [b for b in trace.blocks(**ours) if b.size > server.SMALLEST_BLOCK]
        self.assertEqual(
            [block.state for block in others if block not in server.leaks],
            ["freed"] * server.REQUESTS * server.TENSORS_FREED_PER_REQUEST,
        )
        for block in trace.block_records(state="live", **ours):
            self.assertIn("leak_attention_mask", trace.functions(block))
