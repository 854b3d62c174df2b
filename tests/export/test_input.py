"""Every kind of input gives the same answer, and bad input one clear line."""

import csv
import gzip
import io
import json
import os
import pty
import sqlite3
import subprocess
from contextlib import closing

from answers import FIXTURES, AnswerTest, columns
from scripted import BASE, MIB, ORIGIN, Script, native, two_workers
from settings import TIMEOUT, TRACER

DUMP = (FIXTURES / "dump.csv").read_text()
MARK = '{"op": "sum", "group": "world"}'
DUMP_POOLS = [
    [0, "HAL", 1, 4096, 1, 4096],
    [0, "PTA", 2, 2560, 1, 512],
    [None, "HOST_PINNED", 1, 64, 0, 0],
]
WORKER_POOLS = [[0, "HAL", 4, 1350, 3, 1057]]


def dump_rows():
    return list(csv.reader(io.StringIO(DUMP.replace(MARK, MARK.replace('"', '""')))))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def block(script, number, size, start, end=None, state="freed", pid=100):
    times = {"start_ns": ORIGIN + start, "end_ns": end and ORIGIN + end}
    place = {"event_type": "HAL", "device": 0, "addr": hex(BASE + number * MIB), "size": size}
    script.add("block", id=number, state=state, pid=pid, tid=pid, **place, **times)


def long_trace(blocks):
    script = Script(emit=["event"])
    for i in range(blocks):
        script.free(2 * i + 1, script.malloc(2 * i, BASE, i + 1))
    return script


class Traces(AnswerTest):
    def setUp(self):
        super().setUp()
        self.text = self.saved(two_workers()).read_text()

    def test_plain_gzip_and_windows_copies_agree(self):
        data = self.text.encode()
        windows = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")
        for content in data, gzip.compress(data), windows, data.rstrip():
            self.assertEqual(self.pools(self.written(content)), WORKER_POOLS)

    def test_stdin(self):
        self.assertEqual(self.report("-", input=self.text)["pools"][0]["peak_bytes"], 1350)
        self.assertEqual(self.stderr, "")

    def test_unknown_keys_and_types_are_ignored(self):
        script = Script(emit=["event"])
        script.add("weather", id="x", size=[1.5, {"deep": None}])
        script.malloc(1, BASE, 2**53 + 1, novelty={"a": [1]})
        self.assertEqual(self.pools(self.saved(script)), [[0, "HAL", 1, 2**53 + 1, 1, 2**53 + 1]])

    def test_sums_that_would_wrap_are_refused(self):
        script = Script(emit=["event"])
        script.malloc(1, BASE, 2**62)
        script.malloc(2, BASE, 2**62 - 1, device=1)
        self.assertEqual(
            columns(self.report(script)["pools"], "live_bytes"), [(2**62,), (2**62 - 1,)]
        )
        script.malloc(3, BASE + MIB, 2**64 - 2**62 + 5)
        self.assert_refused("8 EiB.*--max-size", script)
        self.assert_refused("8 EiB", script, "--format=pprof", "-o-", command="export")
        self.assertEqual(self.report(script, f"--max-size={2**62}")["pools"][0]["blocks"], 1)
        script = Script(emit=["event"])
        script.lose(1, 6)
        script.lose(2, 2**64 - 1)
        self.assert_refused("lost records add up", script)

    def test_a_long_trace_loses_no_line_between_batches(self):
        self.assertEqual(self.pools(self.saved(long_trace(5000))), [[0, "HAL", 5000, 5000, 0, 0]])

    def test_blocks_alone_give_the_peak(self):
        script = Script(100, 200, emit=["block"])
        block(script, 1, 1000, 10, state="live")
        block(script, 2, 300, 20, 40, pid=200)
        block(script, 4, 200, 40, 45, pid=200)
        block(script, 3, 50, 30, state="live")
        script.exit(50, 100)
        block(script, 5, 900, 60, state="live", pid=200)
        self.assertEqual(self.pools(self.saved(script)), [[0, "HAL", 5, 1350, 3, 1950]])

    def test_blocks_too_many_for_memory_are_sorted_on_disk(self):
        """Each block outlives those after it, so the lines run against the order of the starts."""
        script, count = Script(emit=["block"]), 20_000
        for i in range(count):
            block(script, i + 1, i + 1, count - i, count + i + 1)
        block(script, count + 1, 7, 1, state="live")
        script.lines[-1] = script.lines[-1].replace("}", f', "owner": "{"x" * 50_000}"}}')
        script.lines.insert(9000, script.lines.pop())
        path = script.save(self.directory / "trace.jsonl", 2 * count + 1)
        report = self.report(path, "--top=1", env={"TMPDIR": str(self.directory)})
        self.assertEqual(
            columns(report["pools"], "blocks", "peak_bytes", "peak_time_ns", "live_bytes"),
            [(count + 1, count * (count + 1) // 2 + 7, ORIGIN + count, 7)],
        )
        self.assertEqual(columns(report["owners"], "owner"), [("x" * 50_000,)])
        self.assertEqual(os.listdir(self.directory), [path.name])
        self.assert_refused("TMPDIR", path, env={"TMPDIR": str(self.directory / "absent")})

    def test_events_and_blocks_count_once(self):
        for script in Script(), Script(emit=["event", "block"]):
            script.free(20, script.malloc(10, BASE, 100))
            block(script, 1, 100, 10, 20)
            script.malloc(30, BASE, 7)
            script.malloc(40, BASE + MIB, 9)
            block(script, 2, 7, 30, state="live")
            block(script, 3, 9, 40, state="unknown")
            self.assertEqual(self.pools(self.saved(script)), [[0, "HAL", 3, 100, 1, 7]])

    def test_files_merge_by_time_and_keep_their_own_ids(self):
        first, second = Script(host="a"), Script(host="b")
        first.free(30, first.malloc(10, BASE, 100, stack=first.stack([native("one")])))
        second.malloc(20, BASE, 5, stack=second.stack([native("two")]))
        second.malloc(40, BASE + MIB, 60)
        report = self.report(second, first)
        self.assertEqual(columns(report["pools"], "peak_bytes", "live_bytes"), [(105, 65)])
        self.assertCountEqual(columns(report["processes"], "host"), [("a",), ("b",)])
        self.assertEqual(
            [row["stack"]["native"][0]["function"] for row in report["holders"]], ["one", "two"]
        )

    def parts(self, *numbers):
        """The second part repeats one block that is live, and frees another."""
        script = Script(emit=["event"])
        freed = script.malloc(10, BASE, 100)
        script.malloc(20, BASE + MIB, 7)
        script.free(30, freed)
        header, process, first, second, free = script.lines
        paths = []
        for i, lines in enumerate([(process, first, second), (process, second, free)]):
            keys = {"session": "s", "part": numbers[i], "time_ns": ORIGIN + 25 * i}
            text = "".join((json.dumps(json.loads(header) | keys) + "\n", *lines))
            paths.append(self.written(gzip.compress(text.encode()), f"part{i}"))
        return paths, self.written(b"".join(path.read_bytes() for path in paths))

    def test_rotated_parts_continue_one_another_in_any_order(self):
        parts, joined = self.parts(0, 1)
        for inputs in parts, parts[::-1], [joined]:
            pools = self.report(*inputs)["pools"]
            self.assertEqual(columns(pools, "blocks", "peak_bytes", "live_bytes"), [(2, 107, 7)])
        alone = self.report(parts[1])["pools"]
        self.assertEqual(columns(alone, "live_bytes", "peak_time_ns"), [(7, ORIGIN + 25)])

    def test_a_missing_part_is_a_loss(self):
        parts, joined = self.parts(0, 2)
        for inputs in parts, [joined]:
            report = self.report(*inputs)
            self.assertIn("gap before part 2", self.stderr)
            self.assertEqual(columns(report["pools"], "live_bytes", "unknown_bytes"), [(7, 107)])
        self.assert_refused("claims to be the same part", *self.parts(1, 1)[0])

    def test_a_cut_off_last_line_is_a_warning(self):
        report = self.report(self.written(self.text[: self.text.rindex('"size"')]))
        self.assertRegex(self.stderr, r"\A.*input:9: warning: the file is cut off here.*\n\Z")
        self.assertTrue(report["cut_short"])
        self.assertEqual(report["pools"][0]["blocks"], 3)

    def test_a_cut_off_gzip_stream_is_a_warning(self):
        report = self.report(self.written(gzip.compress(self.text.encode())[:-8]))
        self.assertIn("cut off", self.stderr)
        self.assertEqual(report["pools"][0]["blocks"], 4)

    def test_a_missing_summary_is_a_warning(self):
        self.assertTrue(self.report(self.written("".join(two_workers().lines)))["cut_short"])
        self.assertIn("no summary", self.stderr)

    def test_a_bad_line_is_named(self):
        good = long_trace(2000).lines
        line = good[3000]
        freed = '{"type":"block","id":1,"state":"freed","attr":{"a":1},"stack":1}'
        for bad, problem in (
            (line[:40] + "\n", "not one JSON object"),
            (line[:-1] + line, "not one JSON object"),
            (line[:-1] + '"}\n', "not one JSON object"),
            (freed[:-11] + "\n", "not one JSON object"),
            (freed + freed + "\n", "not one JSON object"),
            ("[1]\n", "not one JSON object"),
            (line.replace('"size": 1500', '"size": 1.5e3'), '"attr.size" must be'),
            (line.replace('"size": 1500', f'"size": {2**64}'), '"attr.size" must be'),
            (line.replace('"device": 0', '"device": "npu"'), '"device" must be'),
            (line.replace('"stack": null', '"stack": 9'), "stack on an earlier line"),
            ('{"a":' * 100_000 + "1}\n", "deeper than 32"),
            ("{" + " " * (8 * MIB) + "}\n", "longer than 8 MiB"),
            (good[0], "another trace starts"),
        ):
            path = self.written("".join([*good[:3000], bad, *good[3001:]]))
            self.assert_refused(f"input:3001: .*{problem}", path)

    def test_a_newer_format_is_refused_by_name(self):
        path = self.written('{"type":"header","format":2,"version":"3.1"}\n')
        self.assert_refused("format 2, from memscope-bpf 3.1.*upgrade", path)

    def test_what_is_no_trace_is_refused(self):
        damaged = bytearray(gzip.compress(self.text.encode()))
        damaged[-6] ^= 1
        for content, problem in (
            (b"", "is empty"),
            (self.text.split("\n", 1)[1], "starts with a header"),
            ("hello\n", "not a trace"),
            (bytes(damaged), "gzip data is damaged"),
            (self.text.encode("utf-16"), "UTF-16"),
        ):
            self.assert_refused(problem, self.written(content))
        self.assert_refused("No such file", self.directory / "absent")
        self.assert_refused("directory", self.directory)

    def test_a_trace_counts_once_however_it_is_given(self):
        whole = self.directory / "c.jsonl"
        whole.write_text(self.text)
        packed, cut = self.directory / "c.jsonl.gz", self.directory / "cut.jsonl"
        packed.write_bytes(gzip.compress(self.text.encode()))
        cut.write_text(self.text[: self.text.rindex('"size"')])
        expected = self.report(whole)
        for inputs in [whole, whole], [whole, packed], [cut, packed], [packed, cut, whole]:
            self.assertEqual(self.report(*inputs), expected)
            self.assertEqual(self.stderr.count("so it is left out"), len(inputs) - 1)
        self.assertEqual(self.report(packed, "-", input=self.text), expected)

    def test_a_terminal_gets_a_progress_bar(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = [TRACER, "report", self.written(self.text)]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, timeout=TIMEOUT)
        os.write(theirs, b"end")
        self.assertRegex(os.read(ours, 4096), rb"\[#+\] 100%")


class Dumps(AnswerTest):
    def database(self, name, table, header, rows):
        path = self.directory / name
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"CREATE TABLE {table} ({', '.join(f'[{column}]' for column in header)})")
            db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(header))})", rows)
        return path

    def test_synthetic_frees_at_exit_leave_blocks_live(self):
        self.assertEqual(self.pools(FIXTURES / "dump.csv"), DUMP_POOLS)

    def test_a_synthetic_free_before_the_end_is_unknown(self):
        path = self.written(DUMP.replace("1790000000000011001", "1790000000000008500"))
        pools = self.report(path)["pools"]
        self.assertEqual(columns(pools[:2], "live_bytes", "unknown_bytes"), [(0, 4096), (0, 512)])

    def test_stacks_and_owners(self):
        (leak,) = self.report(FIXTURES / "dump.csv", "--type", "PTA")["exit_leaks"]
        self.assertEqual(leak["owner"], "PTA@model@weight")
        self.assertEqual(
            columns(leak["stack"]["python"], "function", "file", "line"),
            [("forward", "/srv/net (old).py", 12), ("<module>", "/srv/train.py", 7)],
        )
        self.assertEqual(
            columns(leak["stack"]["native"], "function", "module", "offset"),
            [("at::empty(long)", "/lib/libtorch.so", "0x1c"), (None, "python3", "0x4a0")],
        )

    def test_a_mark_keeps_its_unescaped_quotes(self):
        self.report(FIXTURES / "dump.csv", "--mark", MARK)
        self.assertIn("and found 1", self.stderr)

    def test_the_spellings_of_2025(self):
        path = FIXTURES / "dump_2025.csv"
        self.assertEqual(
            self.pools(path),
            [
                [0, "HAL", 1, 4096, 1, 4096],
                [0, "PTA", 1, 512, 0, 0],
                [1, "HAL", 1, 100, 0, 0],
                [None, "HAL", 1, 8, 1, 8],
            ],
        )
        self.assertEqual(self.report(path)["duration_ns"], 6000)

    def test_two_devices_of_one_process_may_hold_one_address(self):
        header = ",".join(dump_rows()[0][:10])
        for device, expected in ("1", [(10, 0), (0, 0)]), ("N/A", [(0, 10), (0, 200)]):
            rows = ("MALLOC", "0", 10), ("MALLOC", "1", 200), ("FREE", device, 200)
            lines = [
                f"{i},{event},HAL,N/A,{ORIGIN + i},41,41,{where},0x1000,{{size:{size}}}"
                for i, (event, where, size) in enumerate(rows)
            ]
            pools = self.report(self.written("\n".join([header, *lines, ""])))["pools"]
            self.assertEqual(columns(pools, "live_bytes", "unknown_bytes"), expected)

    def test_an_exported_mark_counts_once_and_on_every_device(self):
        script = Script()
        for time in 1, 2, 3:
            script.mark(10 * time, "epoch")
            script.malloc(10 * time + 1, BASE + time * MIB, time, device=time % 2)
        path = self.export("csv", script, "dump.csv")
        for devices, expected in ("0,1", [(1,)]), ("1", [(1,)]), ("0", []):
            leaks = self.report(path, "--mark=epoch", "--device", devices)["mark_leaks"]
            self.assertEqual((columns(leaks, "bytes"), self.stderr), (expected, ""))

    def test_saved_again_it_gives_the_same(self):
        rows, expected = dump_rows(), self.report(FIXTURES / "dump.csv")
        for content in (
            "\ufeff" + DUMP.replace("\n", "\r\n"),
            as_csv(rows, delimiter=";"),
            as_csv(rows, delimiter="\t"),
            as_csv(rows, quoting=csv.QUOTE_ALL),
            as_csv(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
            as_csv([row[::-1] for row in rows]),
            as_csv([[*row, ""] for row in [*rows, [""] * 12]]),
            as_csv([[*row[:7], row[7].replace("0", "0.0"), *row[8:]] for row in rows]),
            as_csv([[*(f" {cell} " for cell in row[:10]), *row[10:]] for row in rows]),
            "sep=;\nMy run;;\n\n" + as_csv(rows, delimiter=";"),
            gzip.compress(DUMP.encode()),
        ):
            self.assertEqual(self.report(self.written(content)), expected, content[:80])

    def test_what_a_spreadsheet_destroyed_is_named(self):
        rounded = DUMP.replace("1790000000000004000", "1.79E+18")
        self.assert_refused(
            r"input:3: Timestamp.* '1.79E\+18' .*spreadsheet", self.written(rounded)
        )
        self.assert_refused("UTF-16.*UTF-8", self.written(DUMP.encode("utf-16")))

    def test_a_bad_row_is_named_by_its_line(self):
        self.assert_refused("input:18: .*cells", self.written(DUMP.replace("START_", "a,b,c,d,")))
        self.assert_refused("input:3: .*size", self.written(DUMP.replace("size:2048", "size:x")))
        self.assert_refused("input:5: Event 'FREE.'", self.written(DUMP.replace("FREE", "FREE.")))
        self.assert_refused("'Ptr'", self.written(DUMP.replace("Ptr", "Pointer")))

    def test_a_cut_off_row_is_a_warning(self):
        for end in "size:512,total", "/srv/train.py", "1790000000000003000":
            report = self.report(self.written(DUMP[: DUMP.index(end)]))
            self.assertRegex(self.stderr, r"\A.*input:12: warning: .*cut off.*\n\Z")
            self.assertEqual(report["pools"][1]["blocks"], 1)

    def test_the_files_of_one_process_share_their_deviceless_rows(self):
        header, *rows = dump_rows()
        files = [
            self.written(as_csv([header, *(r for r in rows if r[7] in (device, "N/A"))]), device)
            for device in ("0", "cpu")
        ]
        self.assertEqual(self.report(*files), self.report(FIXTURES / "dump.csv"))

    def test_databases_give_the_same_and_stay_as_they_are(self):
        header, *rows = dump_rows()
        for row in rows:
            pairs = row[9].strip("{}").replace("16,32", "16;32").split(",")
            row[9] = json.dumps(dict(pair.split(":") for pair in pairs if pair))
            row[10:] = [stack and f'"{stack}"' for stack in row[10:]]
        old = [
            "ID",
            "event",
            "eventType",
            "name",
            "timestamp",
            "processId",
            "threadId",
            "deviceId",
            "ptr",
            "attr",
        ]
        current = self.database("a?#%.db", "memscope_dump", header, rows)
        before = current.read_bytes()
        self.assertEqual(self.report(current), self.report(FIXTURES / "dump.csv"))
        self.assertEqual(os.listdir(self.directory), [current.name])
        self.assertEqual(current.read_bytes(), before)
        earlier = self.database("old.db", "leaks_dump", old, [row[:10] for row in rows])
        self.assertEqual(self.pools(earlier), DUMP_POOLS)

    def test_a_bad_database_is_refused(self):
        header, *rows = dump_rows()
        self.assert_refused("no table", self.database("a.db", "other", ["x"], []))
        self.assert_refused("no column 'Event'", self.database("b.db", "leaks_dump", ["ID"], []))
        rows[1][4] = "soon"
        path = self.database("c.db", "memscope_dump", header, rows)
        self.assert_refused("row 2: Timestamp", path)
        self.assert_refused("plain file", self.written(gzip.compress(path.read_bytes())))
        self.assert_refused("malformed", self.written(path.read_bytes()[:4096]))


class Outputs(AnswerTest):
    def test_an_input_is_never_overwritten(self):
        path = self.written(DUMP)
        os.link(path, self.directory / "alias")
        self.assert_refused("it is an input", path, "--html", self.directory / "alias")
        self.assert_refused("it is an input", "--format=csv", path, "-o", path, command="export")
        self.assertEqual(path.read_text(), DUMP)

    def test_a_failure_leaves_the_old_output_and_nothing_else(self):
        bad, old = self.written(DUMP + "1,2\n"), self.written("old", "page.html")
        self.assert_refused("cells", bad, "--html", old)
        self.assertEqual(old.read_text(), "old")
        self.assertCountEqual(os.listdir(self.directory), ["input", "page.html"])

    def test_bad_usage_exits_with_2(self):
        for command, *arguments, problem in (
            ("report", "give a trace"),
            ("report", "--at", "noon", "x", "--at: cannot use 'noon'"),
            ("report", "--min-size", "-1", "x", "--min-size: cannot use"),
            ("report", "--from=2", "--to=1", "x", "leaves nothing"),
            ("report", "--steps=1,2", "x", "--steps is an option of diff"),
            ("report", "x", "--watch", "--watch needs a value"),
            ("diff", "x", "two traces"),
            ("export", "x", "--format=xml", "insight, csv, pprof, perfetto or torch-snapshot"),
        ):
            self.assert_refused(problem, *arguments, command=command, status=2)
