"""The example of docs/providers.md, built as that page says."""

import csv
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from abi import KIB, MIB
from device_books import make, report_of
from harness import TraceTest
from pools import POOLS
from settings import ROOT
from traces import Block, pick

ARENA = 0x1000


class Example(TraceTest):
    binary: Path

    @classmethod
    def setUpClass(cls):
        source, line = re.findall(r"```c\n(.*?)```", (ROOT / "docs/providers.md").read_text(), re.S)
        directory = Path(tempfile.mkdtemp(prefix="memscope-test-"))
        cls.addClassCleanup(shutil.rmtree, directory)
        listed = (ROOT / "user/providers/list.h").read_text()
        (directory / "providers").mkdir()
        (directory / "providers/arena.c").write_text(source)
        (directory / "providers/list.h").write_text(listed.replace("\tX(", line + "\tX(", 1))
        cls.binary = directory / "memscope-with-example"
        make(cls.binary)

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch("tracer.TRACER", self.binary))
        self.target = self.puppet_with(POOLS / "libarena.so")

    def run_tracer(self, *arguments, **options):
        return super().run_tracer(*arguments, tracer=self.binary, **options)

    def test_it_is_traced_reported_and_exported(self):
        tracer = self.attach(self.target, "--max-overhead", 0)
        kept, freed = (self.target.result("arena_alloc", ARENA, size) for size in (MIB, KIB))
        self.target.result("arena_free", ARENA, freed)

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            [Block("ARENA", None, kept, MIB, "live"), Block("ARENA", None, freed, KIB, "freed")],
        )
        (pool,) = report_of(self, trace)["pools"]
        self.assertEqual(
            pick(pool, "event_type", "peak_bytes", "live_bytes"), ("ARENA", MIB + KIB, MIB)
        )
        saved = self.directory / "trace.jsonl"
        self.assertIn("ARENA", self.run_tracer("report", "--device", "host", saved).stdout)
        dump = self.run_tracer("export", "--format", "csv", "-o", "-", saved).stdout
        rows = [row for row in csv.DictReader(dump.splitlines()) if row["Event Type"] == "ARENA"]
        self.assertEqual(
            [(row["Event"], int(row["Ptr"], 16)) for row in rows],
            [("MALLOC", kept), ("MALLOC", freed), ("FREE", freed)],
        )

    def test_it_is_sampled(self):
        tracer = self.attach(self.target, "--max-overhead", 0, "--sample-bytes", "1G")
        for _ in range(100):
            self.target.result("arena_alloc", ARENA, KIB)
        large = self.target.result("arena_alloc", ARENA, 1 << 30)

        trace = tracer.stop()
        self.assertIn(Block("ARENA", None, large, 1 << 30, "live"), trace.blocks())
        self.assertLess(len(trace.blocks()), 10)
        self.assertEqual(
            trace.summary["allocated"],
            [{"allocator": "arena", "blocks": 101, "bytes": 100 * KIB + (1 << 30)}],
        )

    def test_help_and_the_manual_describe_it(self):
        self.assertRegex(self.run_tracer("--help").stdout, r"\n  arena +blocks from arena_alloc\n")
        manual = subprocess.check_output(
            ["awk", "-v", f"tracer={self.binary}", "-f", ROOT / "user/cli/manual.awk"],
            input="@OPTIONS\n",
            text=True,
        )
        self.assertIn(".B arena\nblocks from arena_alloc\n", manual)
        self.assertIn(".B launch\nkernel launches (on request)\n", manual)
