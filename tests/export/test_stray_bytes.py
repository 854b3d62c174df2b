"""Every export is UTF-8, whatever bytes its input holds."""

import gzip
import sqlite3
from contextlib import closing

from scripted import BASE, ExportTest, Script, native, python

# Half a character, as the kernel cuts a process's name; an overlong form; a surrogate.
STRAY = b"ok\xe6\x98.\xc0\x80.\xed\xa0\x80"
REPAIRED = "ok\ufffd\ufffd.\ufffd\ufffd.\ufffd\ufffd\ufffd"


class StrayBytes(ExportTest):
    def exported(self, format, name):
        script = Script(comm="HERE", host="HERE")
        stack = script.stack([native("HERE", module="HERE")], [python("HERE", 1, "HERE")])
        script.malloc(1, BASE, 1, "HERE", owner="HERE", stack=stack, HERE="HERE")
        script.mark(2, "HERE")
        script.span("HERE", 1, 2)
        trace, out = self.saved(script), self.directory / name
        trace.write_bytes(trace.read_bytes().replace(b"HERE", STRAY))
        run = self.run_tool("export", "--format", format, trace, "-o", out)
        self.assertEqual(run.returncode, 0, run.stderr)
        return out

    def test_csv(self):
        self.assertIn(f',"{REPAIRED}",', self.exported("csv", "dump.csv").read_text("utf-8"))

    def test_perfetto(self):
        text = self.exported("perfetto", "trace.json").read_text("utf-8")
        self.assertIn(REPAIRED, text.replace("\\ufffd", "\ufffd"))

    def test_insight(self):
        with closing(sqlite3.connect(self.exported("insight", "memscope_dump_1.db"))) as db:
            rows = db.execute("SELECT * FROM memscope_dump").fetchall()
            spans = db.execute("SELECT FuncInfo FROM python_trace_100").fetchall()
        self.assertEqual((rows[1][3], spans), (REPAIRED, [(REPAIRED,)]))

    def test_pprof(self):
        profile = gzip.decompress(self.exported("pprof", "heap.pb.gz").read_bytes())
        self.assertIn(REPAIRED.encode(), profile)
        self.assertNotIn(b"ok\xe6", profile)
