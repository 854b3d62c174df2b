"""Every allocating function of the real C library gives its callers, by every way out."""

import mmap

from abi import MIB
from harness import TraceTest, representative
from puppet import OUT

PAGE = mmap.PAGESIZE
IMPOSSIBLE = 1 << 60
MINUS_ONE = (1 << 64) - 1
ANONYMOUS = (mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, MINUS_ONE, 0)
MREMAP_MAYMOVE = 1
CALLERS = ["puppet::invoke", "puppet::call", "puppet::execute", "puppet::serve", "main", "_start"]


class CallersTest(TraceTest):
    def check_puppet_frames(self, trace, event):
        frames = trace.frames(event)
        self.assertEqual([name for name, file in frames if file == "puppet"], CALLERS, event)
        self.assertFalse(trace.stack(event)["truncated"], event)

    def check_callers(self, trace, events, library):
        """Each has one frame in the library, and under it all of the puppet's."""
        for event in events:
            (_, module), (caller, _), *_ = trace.frames(event)
            self.assertRegex(module, library, event)
            self.assertEqual(caller, CALLERS[0], event)
            self.check_puppet_frames(trace, event)


class Libc(CallersTest):
    @representative
    def test_the_malloc_family(self):
        puppet = self.puppet_with()
        tracer = self.attach(puppet, "--probes", "libc")
        expected = []

        def ask(name, *arguments, size):
            address = puppet.result(name, *arguments)
            expected.append(("MALLOC" if address else "MALLOC_FAILED", size, address))
            return address

        # From the thread's cache or the heap, which calloc clears by a jump to memset; from a
        # mapping of its own; and not at all. Twice, as the first walk of a stack is the tracer's.
        for size in [1001, 20_001, 64 * MIB + 1, IMPOSSIBLE] * 2:
            puppet.result("free", ask("malloc", size, size=size))
            puppet.result("free", ask("calloc", 1, size, size=size))
            # These end in a jump to malloc.
            puppet.result("free", ask("realloc", 0, size, size=size))
            puppet.result("free", ask("memalign", 8, size, size=size))
            ask("memalign", 256, size, size=size)
            ask("aligned_alloc", 64, size + 63 & -64, size=size + 63 & -64)
            ask("valloc", size, size=size)
            ask("pvalloc", size, size=size + PAGE - 1 & -PAGE)
            ask("realloc", puppet.result("malloc", 1), size, size=size)
            status, address = puppet.invoke("posix_memalign", OUT, 64, size)
            failed = status & 0xFFFFFFFF
            expected.append(("MALLOC_FAILED", size, 0) if failed else ("MALLOC", size, address))

        trace = tracer.stop()
        sizes = {size for _, size, _ in expected}
        events = [e for e in trace.events() if e["event"] != "FREE" and e["attr"]["size"] in sizes]
        self.assertEqual(
            [(e["event"], e["attr"]["size"], int(e["ptr"] or "0", 16)) for e in events], expected
        )
        self.check_callers(trace, events, r"libc\.so")

    def test_the_mmap_family(self):
        puppet = self.puppet_with()
        tracer = self.attach(puppet, "--probes", "libc")
        for _ in range(2):
            address = puppet.result("mmap", 0, PAGE, *ANONYMOUS)
            address = puppet.result("mremap", address, PAGE, 64 * PAGE, MREMAP_MAYMOVE)
            puppet.result("mremap", address, 64 * PAGE, IMPOSSIBLE, MREMAP_MAYMOVE)
            puppet.result("mmap", 0, IMPOSSIBLE, *ANONYMOUS)

        trace = tracer.stop()
        events = [e for e in trace.events(event_type="LIBC_MMAP") if e["event"] != "FREE"]
        self.assertEqual(
            [f"{e['name']} {e['event']}" for e in events],
            ["mmap MALLOC", "mremap MALLOC", "mremap MALLOC_FAILED", "mmap MALLOC_FAILED"] * 2,
        )
        self.check_callers(trace, events, r"libc\.so")
