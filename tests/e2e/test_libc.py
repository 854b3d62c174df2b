"""--probes libc: the malloc family, and the program's own mappings."""

import errno
import mmap
import re
import subprocess

from abi import MIB
from harness import TraceTest, representative
from pools import POOLS
from puppet import OUT
from settings import TIMEOUT
from traces import Block, Trace

LIBC = ("--probes", "libc")
PAGE = mmap.PAGESIZE
IMPOSSIBLE = 1 << 60
MINUS_ONE = (1 << 64) - 1
MAP_FIXED, MREMAP_MAYMOVE = 0x10, 1
# The puppet's own strings and vectors are smaller.
SMALLEST = 2000


def heap_blocks(trace):
    return [block for block in trace.blocks(event_type="LIBC") if block.size >= SMALLEST]


def block(address, size, state="live"):
    return Block("LIBC", None, address, size, state)


def map_pages(puppet, pages, at=0):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (MAP_FIXED if at else 0)
    return puppet.result("mmap", at, pages * PAGE, mmap.PROT_READ, flags, MINUS_ONE, 0)


def mapped(trace):
    return sorted((b.addr, b.size) for b in trace.blocks(event_type="LIBC_MMAP", state="live"))


class Calls(TraceTest):
    def setUp(self):
        super().setUp()
        self.target = self.puppet_with()
        self.tracing = self.attach(self.target, *LIBC)

    @representative
    def test_the_family_gives_one_block_a_call(self):
        puppet = self.target
        expected = [
            block(puppet.result("malloc", 2001), 2001),
            block(puppet.result("calloc", 3, 1001), 3003),
            block(puppet.call("posix_memalign", OUT, 256, 2002), 2002),
            block(puppet.call("posix_memalign", OUT, 16, 2003), 2003),
            block(puppet.result("aligned_alloc", 64, 2048), 2048),
            block(puppet.result("memalign", 8, 2004), 2004),
            block(puppet.result("valloc", 2005), 2005),
            block(puppet.result("realloc", 0, 2006), 2006),
            block(puppet.result("reallocarray", 0, 3, 1002), 3006),
            block(puppet.result("_Znwm", 2007), 2007),
        ]
        self.assertEqual(puppet.result("malloc", IMPOSSIBLE), 0)
        self.assertEqual(puppet.result("calloc", (1 << 63) + 2000, 2), 0)
        self.assertEqual(puppet.status("posix_memalign", OUT, 3, 2008), errno.EINVAL)
        puppet.result("free", 0)
        puppet.result("free", expected[0].addr)

        expected[0] = expected[0]._replace(state="freed")
        self.assertEqual(heap_blocks(self.tracing.stop()), expected)

    def test_realloc(self):
        puppet = self.target
        first = puppet.result("malloc", 8000)
        shrunk = puppet.result("realloc", first, 4000)
        moved = puppet.result("realloc", shrunk, 40 * MIB)
        self.assertEqual((shrunk == first, moved == first), (True, False))
        self.assertEqual(puppet.result("realloc", moved, IMPOSSIBLE), 0)
        emptied = puppet.result("malloc", 3000)
        self.assertEqual(puppet.result("realloc", emptied, 0), 0)

        self.assertEqual(
            heap_blocks(self.tracing.stop()),
            [
                block(first, 8000, "freed"),
                block(first, 4000, "freed"),
                block(moved, 40 * MIB),
                block(emptied, 3000, "freed"),
            ],
        )

    def test_mallocs_own_mappings_are_not_counted_again(self):
        large = self.target.result("malloc", 40 * MIB)
        larger = self.target.result("realloc", large, 80 * MIB)
        self.target.result("free", larger)

        trace = self.tracing.stop()
        self.assertEqual(
            heap_blocks(trace), [block(large, 40 * MIB, "freed"), block(larger, 80 * MIB, "freed")]
        )
        self.assertEqual(trace.events(event_type="LIBC_MMAP"), [])

    def test_mmap_and_mremap(self):
        puppet = self.target
        gone, first = map_pages(puppet, 2), map_pages(puppet, 4)
        grown = puppet.result("mremap", first, 4 * PAGE, 4000 * PAGE, MREMAP_MAYMOVE)
        self.assertEqual(puppet.result("mremap", grown, 4000 * PAGE, 3 * PAGE, 0), grown)
        self.assertEqual(puppet.result("mremap", grown, 3 * PAGE, IMPOSSIBLE, 0), MINUS_ONE)
        self.assertEqual(map_pages(puppet, IMPOSSIBLE // PAGE), MINUS_ONE)
        self.assertNotEqual(puppet.status("munmap", grown + 1, PAGE), 0)
        puppet.call("munmap", gone, 2 * PAGE)
        self.assertEqual(mapped(self.tracing.stop()), [(grown, 3 * PAGE)])

    def test_partial_munmap_and_a_mapping_over_another(self):
        puppet = self.target
        base = map_pages(puppet, 16)
        map_pages(puppet, 2, at=base + 10 * PAGE)
        # The head, the tail, a hole, and a range across two mappings. Lengths round up.
        for page, length in (0, 1), (15, PAGE), (4, 2 * PAGE), (9, 2 * PAGE):
            puppet.call("munmap", base + page * PAGE, length)
        self.assertEqual(
            mapped(self.tracing.stop()),
            [(base + page * PAGE, n * PAGE) for page, n in ((1, 3), (6, 3), (11, 1), (12, 3))],
        )


class WholeProgram(TraceTest):
    def traced(self, *arguments):
        run = self.run_tracer(*arguments, "--", POOLS / "host-leaker")
        self.assertEqual(run.returncode, 0, run.stderr)
        return Trace(run.stdout.splitlines()).check()

    def test_only_on_request(self):
        self.assertEqual(self.traced().blocks(), [])

    def test_live_bytes_equal_valgrinds(self):
        self.need("valgrind")
        command = ("valgrind", "--run-libc-freeres=no", POOLS / "host-leaker")
        report = subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, timeout=TIMEOUT
        )
        (in_use,) = re.findall(
            r"in use at exit: (\d+) bytes in (\d+) blocks", report.replace(",", "")
        )
        *_, live_blocks, live_bytes = self.traced(*LIBC).pools()["LIBC", None]
        self.assertEqual((live_bytes, live_blocks), tuple(map(int, in_use)))
