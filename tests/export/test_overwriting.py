"""No page and no export takes the place of a trace."""

import fcntl
import gzip
import os

from answers import FIXTURES, AnswerTest
from scripted import two_workers

FORMATS = "insight", "csv", "pprof", "perfetto"


class Overwriting(AnswerTest):
    def setUp(self):
        super().setUp()
        self.trace = self.saved(two_workers(), "b.jsonl")

    def assert_kept(self, path, pattern, formats=FORMATS):
        before, names = path.read_bytes(), os.listdir(self.directory)
        self.assert_refused(pattern, "--html", path, self.trace)
        for name in formats:
            self.assert_refused(pattern, "--format", name, "-o", path, self.trace, command="export")
        self.assertEqual(path.read_bytes(), before)
        self.assertCountEqual(os.listdir(self.directory), names)

    def test_a_trace_in_any_form(self):
        plain = self.trace.read_bytes()
        for content in (
            plain,
            b"\xef\xbb\xbf\r\n" + plain,
            plain.partition(b"\n")[2],
            gzip.compress(plain),
            gzip.compress(plain)[:-40],
        ):
            self.assert_kept(self.written(content, "a"), "a: it is a trace; give the output")

    def test_through_links(self):
        other = self.saved(two_workers(), "a.jsonl")
        (self.directory / "soft").symlink_to(other)
        os.link(other, self.directory / "hard")
        self.assert_kept(self.directory / "soft", "symlink")
        self.assert_kept(self.directory / "hard", "it is a trace")

    def test_a_file_that_a_tracer_has_only_opened(self):
        path = self.written("")
        fcntl.flock(self.enterContext(path.open()), fcntl.LOCK_EX)
        self.assert_kept(path, "a tracer is writing it")

    def test_a_dump_gives_way_only_to_its_like_and_is_kept(self):
        database = self.export("insight", two_workers(), "memscope_dump_1.db")
        table = self.written((FIXTURES / "dump.csv").read_bytes(), "dump.csv")
        for name, path in ("insight", database), ("csv", table):
            before, old = path.read_bytes(), path.with_name(f"{path.name}.old")
            self.assert_kept(path, "msMemScope", set(FORMATS) - {name})
            self.export(name, two_workers(), path.name)
            self.assert_refused("is an input", "--format", name, "-o", path, old, command="export")
            self.assertEqual(old.read_bytes(), before)

    def test_every_output_can_be_made_again(self):
        for _ in range(3):
            self.answer("report", "--html", self.directory / "page", self.trace)
            for name in FORMATS:
                self.export(name, two_workers(), name)
        kept = [path.name for path in self.directory.glob("*.old")]
        self.assertCountEqual(kept, ["insight.old", "csv.old"])
