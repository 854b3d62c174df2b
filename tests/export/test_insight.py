"""The database, against a model of MindStudio Insight's import (MemScopeParser.cpp)."""

import json
import os
import re
import resource
import signal
import sqlite3
from collections import Counter, namedtuple
from contextlib import closing

from scripted import BASE, HOSTILE, MIB, ORIGIN, ExportTest, Script, native, python, two_workers

NAME = "memscope_dump_1.db"
COLUMNS = [
    ("ID", "INTEGER"),
    ("Event", "TEXT"),
    ("Event Type", "TEXT"),
    ("Name", "TEXT"),
    ("Timestamp(ns)", "INTEGER"),
    ("Process Id", "INTEGER"),
    ("Thread Id", "INTEGER"),
    ("Device Id", "TEXT"),
    ("Ptr", "TEXT"),
    ("Attr", "TEXT"),
    ("Call Stack(Python)", "TEXT"),
    ("Call Stack(C)", "TEXT"),
]
Row = namedtuple("Row", "id event type name time pid tid device ptr attr python native")
# The fields of Insight's MemoryBlock and MemoryAllocation, less the ids that count rows.
Block = namedtuple("Block", "device addr size start end type owner allocation_id pid tid")
Allocation = namedtuple("Allocation", "time total_size device type")


class Insight(ExportTest):
    def query(self, sql, *values):
        with closing(sqlite3.connect(self.directory / NAME)) as db:
            return db.execute(sql, values).fetchall()

    def rows(self, clause=""):
        return [Row(*row) for row in self.query(f"SELECT * FROM memscope_dump {clause}")]

    def imported(self, script):
        """Returns both tables, and fails wherever Insight would refuse the file or skip a row."""
        self.export("insight", script, NAME)
        times = [row.time for row in self.rows()]
        self.assertTrue(0 < min(times) < max(times))
        blocks, curve, totals = [], [], Counter[tuple[str, str]]()
        held: dict[tuple[str, str, str], Row] = {}

        def close(opening, end, closing):
            attr = json.loads(opening.attr)
            place = opening.device, int(opening.ptr, 16), int(attr["size"])
            life = opening.time - ORIGIN, end - ORIGIN
            about = opening.type, attr.get("owner", ""), int(attr["allocation_id"])
            blocks.append(Block(*place, *life, *about, closing.pid, closing.tid))

        # Insight leaves the order of ties open, so take the worst.
        usable = "WHERE `Device Id` NOT IN ('N/A', '', 'host') ORDER BY `Timestamp(ns)`, ID DESC"
        for row in self.rows(usable):
            attr, key = json.loads(row.attr), (row.device, row.ptr, row.type)
            self.assertLessEqual({type(value) for value in attr.values()}, {str})
            if row.event == "MALLOC":
                self.assertNotIn(key, held)
                held[key] = row
                totals[row.device, row.type] += int(attr["size"])
            elif row.event == "FREE":
                close(held.pop(key), row.time, row)
                totals[row.device, row.type] -= int(attr["size"])
            else:
                continue
            total = totals[row.device, row.type]
            curve.append(Allocation(row.time - ORIGIN, total, row.device, row.type))
        for row in held.values():
            close(row, max(times), row)
        return sorted(blocks, key=lambda block: block.allocation_id), curve

    def one_block(self):
        script = Script()
        script.malloc(10, BASE, 4096)
        return script

    def test_the_columns_have_their_order_and_types(self):
        self.imported(self.one_block())
        described = self.query("PRAGMA table_info(memscope_dump)")
        self.assertEqual([column[1:3] for column in described], COLUMNS)
        self.assertEqual(self.query("SELECT name FROM sqlite_master"), [("memscope_dump",)])
        self.assertEqual(self.query("PRAGMA integrity_check"), [("ok",)])
        self.assertEqual(self.stderr, "")

    def test_the_block_and_allocation_tables_derive_from_the_file(self):
        script = Script()
        script.malloc(10, BASE, 2 * MIB, owner="CANN@APP")
        tensor = script.malloc(20, BASE, 512, "PTA", owner="PTA@model@weight", total=2 * MIB)
        script.malloc(30, 0x7F0000, 64, "HOST_PINNED", device=None)
        script.malloc(35, 2 * BASE, 8, device=3)
        script.free(40, tensor)
        blocks, curve = self.imported(script)
        expected = [
            ("0", BASE, 2 * MIB, 10, 1040, "HAL", "CANN@APP", 1, 100, 100),
            ("0", BASE, 512, 20, 40, "PTA", "PTA@model@weight", 2, 100, 100),
            ("cpu", 0x7F0000, 64, 30, 1040, "HOST_PINNED", "", 3, 100, 100),
            ("3", 2 * BASE, 8, 35, 1040, "HAL", "", 4, 100, 100),
        ]
        self.assertEqual(blocks, expected)
        points = [(10, 2 * MIB, "0", "HAL"), (20, 512, "0", "PTA"), (30, 64, "cpu", "HOST_PINNED")]
        self.assertEqual(curve, [*points, (35, 8, "3", "HAL"), (40, 0, "0", "PTA")])
        self.assertEqual(self.pools(self.directory / NAME), self.pools(self.saved(script)))

    def breakdown(self, blocks, device):
        """The owner tree of MemScopeService.cpp, whose sums take no notice of the type."""
        tree = Counter[str]()
        for block in blocks:
            levels = block.owner.split("@")
            for depth in range(len(levels) if block.owner and block.device == device else 0):
                tree["@".join(levels[: depth + 1])] += block.size
        return tree

    def test_each_of_our_own_types_has_a_breakdown_to_itself(self):
        script = Script()
        script.malloc(10, BASE, 2 * MIB, "CUDA")
        script.malloc(20, BASE, 512, "TORCH_CUDA", owner="TORCH_CUDA@vllm@serve")
        script.malloc(30, BASE + 512, 1024, "TORCH_CUDA", owner="TORCH_CUDA@vllm")
        script.free(45, script.malloc(40, BASE, 64, "TORCH_CPU", device=None))
        script.malloc(50, BASE, 80, "LIBC", device=None)
        script.malloc(60, BASE, 9, "GGML", device=None, space="backend")
        script.malloc(70, BASE, 3, "kv; $cache", device=1)
        blocks, _ = self.imported(script)
        self.assertEqual({block.type for block in blocks}, {"HAL"})
        tensors = {"": 1536, "@vllm": 1536, "@vllm@serve": 512}
        expected = {
            "0 CUDA": {"HAL CUDA": 2 * MIB},
            "0 TORCH_CUDA": {f"HAL TORCH_CUDA{levels}": size for levels, size in tensors.items()},
            "cpu TORCH_CPU": {"HAL TORCH_CPU": 64},
            "cpu LIBC": {"HAL LIBC": 80},
            "unknown GGML": {"HAL GGML": 9},
            "1 kv%3B%20%24cache": {"HAL kv; $cache": 3},
        }
        self.assertEqual({b.device: self.breakdown(blocks, b.device) for b in blocks}, expected)
        self.assertEqual(self.pools(self.directory / NAME), self.pools(self.saved(script)))
        again = self.directory / "again.csv"
        self.run_tool("export", "--format", "csv", self.directory / NAME, "-o", again)
        self.assertIn(",owner:TORCH_CUDA@vllm@serve,", again.read_text())

    def test_other_rows_stay_on_a_device_that_insight_offers(self):
        script = Script()
        script.malloc(10, BASE, 1, "TORCH_CUDA")
        script.malloc(20, BASE, 1, "CUDA")
        script.malloc(30, BASE, 1, "HAL", device=1)
        script.malloc(40, BASE, 1, "IPC_IMPORT", device=1)
        script.mark(50, "here")
        self.imported(script)
        self.assertEqual([row.device for row in self.rows("WHERE Event = 'MSTX'")], ["0 CUDA", "1"])

    def test_processes_that_share_an_address_keep_their_own_blocks(self):
        blocks, curve = self.imported(two_workers())
        self.assertEqual(
            [(block.pid, block.addr - BASE, block.size, block.start) for block in blocks],
            [(100, 0, 1000, 10), (200, 0, 300, 20), (100, MIB, 50, 30), (200, MIB, 7, 60)],
        )
        self.assertEqual(sorted(block.end for block in blocks), [40, 50, 51, 1060])
        self.assertEqual(max(point.total_size for point in curve), 1350)
        self.assertEqual([point[:2] for point in curve[-2:]], [(51, 0), (60, 7)])
        self.assertEqual(self.pools(self.directory / NAME), self.pools(self.saved(two_workers())))

    def test_reuse_within_one_nanosecond_keeps_its_order(self):
        script = Script()
        script.free(10, script.malloc(10, BASE, 100))
        script.malloc(10, BASE, 200)
        _, curve = self.imported(script)
        self.assertEqual([point[:2] for point in curve], [(10, 100), (11, 0), (12, 200)])

    def test_a_free_of_an_older_block_is_left_out(self):
        script = Script(100, 200)
        script.malloc(10, BASE, 100)
        unknown = {"size": None, "allocation_id": None}
        script.event(20, "FREE", "HAL", pid=200, ptr=BASE, device=0, attr=unknown)
        self.assertEqual([block.end for block in self.imported(script)[0]], [1020])

    def test_a_block_in_doubt_ends_at_the_loss(self):
        script = self.one_block()
        script.lose(20, 3)
        script.malloc(30, BASE, 5)
        self.assertEqual(self.imported(script)[0][0][2:5], (4096, 10, 20))
        self.assertIn('"state":"unknown"', self.rows("WHERE Event = 'FREE'")[0].attr)
        self.assertIn("lost 3 records", self.stderr)

    def test_an_access_inside_a_block_is_found_by_its_id_and_ptr(self):
        script = Script()
        script.blocks = 70
        block = script.malloc(10, BASE, 4096, "PTA")
        attr = {"allocation_id": block["id"], "size": 16, "shape": "[2,2]"}
        script.event(20, "ACCESS", "READ", "aten.add", ptr=BASE + 64, device=0, attr=attr)
        script.free(30, block)
        self.imported(script)
        found = self.rows("""WHERE Attr LIKE '%"allocation_id":"1"%'""")
        self.assertEqual([row.event for row in found], ["MALLOC", "ACCESS", "FREE"])
        self.assertEqual({row.ptr for row in found}, {"0x000012c041200000"})
        self.assertEqual(
            json.loads(found[1].attr),
            {"allocation_id": "1", "addr": "0x000012c041200040", "size": "16", "shape": "[2,2]"},
        )

    def test_ids_stay_unique_across_merged_traces(self):
        other = Script(200)
        other.malloc(20, BASE, 1)
        self.export("insight", self.one_block(), NAME, self.saved(other, "other.jsonl"))
        rows = self.rows("WHERE Event = 'MALLOC'")
        self.assertEqual([json.loads(row.attr)["allocation_id"] for row in rows], ["1", "2"])

    def test_python_spans_get_a_table_that_is_never_empty(self):
        script = Script(100, 200)
        script.malloc(10, BASE, 1)
        script.span("serve.py(3): step", 5, 9)
        script.pid = 200
        script.span("instant", 7, 7)
        self.imported(script)
        tables = self.query("SELECT name FROM sqlite_master WHERE name LIKE 'python_trace_%'")
        self.assertEqual(tables, [("python_trace_100",)])
        columns = "FuncInfo, `StartTime(ns)`, `EndTime(ns)`, `Thread Id`, `Process Id`"
        self.assertEqual(
            self.query(f"SELECT {columns} FROM python_trace_100"),
            [("serve.py(3): step", str(ORIGIN + 5), str(ORIGIN + 9), 100, 100)],
        )

    def test_stacks_are_in_the_upstream_form(self):
        script = Script()
        stack = script.stack([native("grow", 0x2A), native(None)], [python("step", 3)])
        script.malloc(10, BASE, 1, stack=stack)
        self.imported(script)
        natives = "/opt/libmodel.so(grow+0x2a) [0x2a]\n/opt/libmodel.so(+0x10) [0x10]\n"
        self.assertEqual(self.rows()[0][-2:], ("/srv/serve.py(3): step\n", natives))

    def test_hostile_names_stay_text(self):
        script = Script()
        for i, name in enumerate(HOSTILE, 1):
            script.malloc(i, BASE + i, 1, owner=name)
            script.mark(i, name)
        self.assertEqual([block.owner for block in self.imported(script)[0]], HOSTILE)
        self.assertEqual([row.name for row in self.rows("WHERE Event = 'MSTX'")], HOSTILE)

    def attempt(self, script, **options):
        arguments = "--format", "insight", self.saved(script), "-o", self.directory / NAME
        return self.run_tool("export", *arguments, **options)

    def assert_refused(self, run, pattern):
        self.assertEqual(run.returncode, 1)
        self.assertRegex(run.stderr, rf"\Amemscope-bpf: [^\n]*{pattern}[^\n]*\n\Z")
        self.assertEqual(os.listdir(self.directory), ["trace.jsonl"])

    def test_a_trace_that_insight_would_refuse_leaves_no_file(self):
        script = Script()
        script.mark(10, "only a mark")
        self.assert_refused(self.attempt(script), "no blocks")

    def test_a_full_disk_leaves_no_file(self):
        def limit():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        self.assert_refused(self.attempt(self.one_block(), preexec_fn=limit), "cannot write")

    def test_a_name_or_folder_that_insight_refuses_gets_a_warning(self):
        self.directory.chmod(0o777)
        self.export("insight", self.one_block(), "out.db")
        found = re.findall("named like memscope_dump_1.db|everyone can write", self.stderr)
        self.assertEqual(len(found), 2, self.stderr)

    def test_the_file_belongs_to_the_user_even_under_sudo(self):
        run = self.attempt(self.one_block(), env={"SUDO_UID": "1234", "SUDO_GID": "1234"})
        self.assertEqual(run.returncode, 0, run.stderr)
        status = (self.directory / NAME).stat()
        self.assertEqual((status.st_uid, status.st_mode), (os.geteuid() or 1234, 0o100600))
        self.assertEqual(sorted(os.listdir(self.directory)), [NAME, "trace.jsonl"])
