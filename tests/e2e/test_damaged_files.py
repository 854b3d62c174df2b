"""Truncated and malformed libraries in a target cost the tracer nothing but those libraries."""

import mmap
import os
import random
import signal
import struct

from harness import DRIVER, GGML, freed, live
from pools import place
from test_mapped_files import FileTest

PF_X = 1
# Offsets in Elf64_Ehdr.
E_PHOFF, E_SHOFF, E_PHNUM, E_SHNUM, E_SHSTRNDX = 32, 40, 56, 60, 62
PHDR_SIZE, SHDR_SIZE = 56, 64
SH_OFFSET, SH_SIZE = 24, 32


def table(image, offset_at, count_at, entry_size):
    (start,) = struct.unpack_from("<Q", image, offset_at)
    (count,) = struct.unpack_from("<H", image, count_at)
    return range(start, start + count * entry_size, entry_size)


def code_segment(image):
    """(offset, size), in whole pages."""
    for header in table(image, E_PHOFF, E_PHNUM, PHDR_SIZE):
        flags, offset, size = struct.unpack_from("<4xIQ16xQ", image, header)
        if flags & PF_X:
            return offset - offset % mmap.PAGESIZE, size + offset % mmap.PAGESIZE
    raise AssertionError("the library has no code")


def patched(image, offset, data):
    return image[:offset] + data + image[offset + len(data) :]


def damaged_copies(image):
    noise = random.Random(1)
    code_start, code_size = code_segment(image)
    for size in 0, 3, 63, 200, code_start, code_start + code_size // 2, len(image) - 1:
        yield image[:size]
    for field in E_PHOFF + 6, E_SHOFF + 6, E_PHNUM, E_SHNUM, E_SHSTRNDX:
        yield patched(image, field, b"\xff\xff")
    for header in table(image, E_PHOFF, E_PHNUM, PHDR_SIZE):
        yield patched(image, header + 32, struct.pack("<QQ", 1 << 62, 1 << 62))
    for index, header in enumerate(table(image, E_SHOFF, E_SHNUM, SHDR_SIZE)):
        start, size = struct.unpack_from("<QQ", image, header + SH_OFFSET)
        yield patched(image, header + SH_SIZE, struct.pack("<QI", 1 << 62, index))
        scrambled = bytearray(image)
        for at in range(start, min(start + size, len(image))):
            if noise.random() < 0.1:
                scrambled[at] = noise.randrange(256)
        yield bytes(scrambled)


class DamagedFiles(FileTest):
    def map_code(self, puppet, name, content):
        """As the dynamic loader would map the sound driver's. None of it is ever run."""
        path = self.directory / name
        path.write_bytes(content)
        offset, size = code_segment(DRIVER.read_bytes())
        file = puppet.status("open", place(puppet, bytes(path) + b"\0"), os.O_RDONLY)
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        address = puppet.result("mmap", 0, size, protection, mmap.MAP_PRIVATE, file, offset)
        self.assertLess(address, 1 << 63)
        puppet.result("close", file)
        return path

    def map_damaged_copies(self, puppet):
        for index, content in enumerate(damaged_copies(DRIVER.read_bytes())):
            self.map_code(puppet, f"libdamaged-{index}.so", content)

    def check_doctor(self, puppet):
        run = self.run_tracer("doctor", "-p", puppet.pid)
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        self.assertIn(f"ascend in {DRIVER}\n", run.stdout)
        return run.stdout

    def test_mapped_before_the_attach(self):
        puppet = self.puppet_with(DRIVER)
        self.map_damaged_copies(puppet)
        self.assertIn(f"ascend in {self.directory}/libdamaged-", self.check_doctor(puppet))
        self.check_traced(puppet, DRIVER)

    def test_mapped_while_tracing(self):
        puppet = self.puppet_with()
        tracer = self.attach(puppet)
        self.map_damaged_copies(puppet)
        puppet.do("load", DRIVER)
        tracer.wait_for_probes(puppet.pid, "ascend")
        self.check_traced(puppet, DRIVER, tracer)

    def test_truncated_under_its_probes(self):
        puppet = self.puppet_with(GGML, DRIVER)
        image = DRIVER.read_bytes()
        sizes = 0, 200, len(image) // 2
        paths = [self.map_code(puppet, f"libcut-{size}.so", image) for size in sizes]
        tracer = self.attach(puppet)
        for path, size in zip(paths, sizes, strict=True):
            os.truncate(path, size)
        # A child has the tracer place its probes anew, from what it remembers of the files.
        child = puppet.fork()
        tracer.wait_for("process", pid=child.pid, state="attached")
        self.check_doctor(child)
        trace = self.check_traced(child, DRIVER, tracer, lossy=True)
        self.assertEqual(
            {(line["pid"], line["cause"]) for line in trace.of_type("lost")},
            {(puppet.pid, "library_written")},
        )

    def test_truncated_before_its_stack_is_read(self):
        path = self.copy(DRIVER, DRIVER.name)
        puppet = self.puppet_with(DRIVER, path)
        tracer = self.attach(puppet)
        tracer.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, tracer.process.pid, os.WSTOPPED)
        first = puppet.alloc(8192)
        puppet.free(first)
        puppet.do("unload")
        os.truncate(path, 100)
        tracer.process.send_signal(signal.SIGCONT)
        second = puppet.alloc(1024)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [freed(first, 8192), live(second, 1024)])
        self.assertEqual(trace.functions(trace.block_records()[1])[-1], "_start")
