"""The CSV, against what msMemScope writes and what its check_leaks reads."""

import csv
import re

from scripted import (
    BASE,
    HOSTILE,
    MIB,
    ORIGIN,
    ExportTest,
    Script,
    native,
    python,
    sampled,
    two_workers,
)


class Csv(ExportTest):
    def rows(self, script, *arguments):
        with self.export("csv", script, "dump.csv", *arguments).open(newline="") as file:
            return list(csv.DictReader(file, strict=True))

    def test_the_text_is_exact(self):
        script = Script()
        stack = script.stack([native("grow", 0x2A)], [python("step", 3)])
        block = script.malloc(10, BASE, 512, "PTA", stack=stack, owner="PTA@ops", total=MIB)
        script.event(15, "OP_LAUNCH", "ATEN_START", "aten.add", device=0)
        script.free(20, block)
        script.mark(30, "done")
        ptr = "0x000012c041200000"
        self.assertEqual(
            self.export("csv", script, "dump.csv").read_bytes().decode(),
            "ID,Event,Event Type,Name,Timestamp(ns),Process Id,Thread Id,Device Id,Ptr,Attr,"
            "Call Stack(Python),Call Stack(C)\n"
            f'0,MALLOC,PTA,N/A,{ORIGIN + 10},100,100,0,{ptr},"{{allocation_id:1,addr:{ptr},'
            'size:512,owner:PTA@ops,requested_size:511,total:1048576}",'
            '"/srv/serve.py(3): step\n","/opt/libmodel.so(grow+0x2a) [0x2a]\n"\n'
            f"1,OP_LAUNCH,ATEN_START,aten.add,{ORIGIN + 15},100,100,0,N/A,,,\n"
            f"2,FREE,PTA,N/A,{ORIGIN + 20},100,100,0,{ptr},"
            f'"{{allocation_id:1,addr:{ptr},size:512}}",,\n'
            f'3,MSTX,Mark,"done",{ORIGIN + 30},100,100,0,N/A,,,\n',
        )

    def test_marks_reach_every_device_of_their_process_in_id_order(self):
        script = Script()
        script.mark(5, "round")
        script.malloc(10, BASE, 100, device=0)
        script.malloc(15, BASE, 200, device=1)
        script.mark(20, "round")
        rows = sorted(self.rows(script), key=lambda row: int(row["ID"]))
        for device in "01":
            seen = [row["Event"] for row in rows if row["Device Id"] == device]
            self.assertEqual(seen, ["MSTX", "MALLOC", "MSTX"])

    def test_one_process_does_not_free_the_block_of_another(self):
        first, second, _, free = self.rows(two_workers())[:4]
        self.assertEqual((free["Event"], free["Ptr"]), ("FREE", second["Ptr"]))
        self.assertNotEqual(first["Ptr"], second["Ptr"])
        self.assertEqual(int(first["Ptr"], 16), int(second["Ptr"], 16))

    def test_reading_it_back_gives_the_same_figures(self):
        out = self.export("csv", two_workers(), "dump.csv")
        self.assertEqual(self.pools(out), [[0, "HAL", 4, 1350, 3, 1057]])

    def test_a_filter_applies(self):
        rows = self.rows(two_workers(), "--pid", "200")
        self.assertEqual([row["Event"] for row in rows], ["MALLOC", "FREE", "MALLOC"])

    def test_cells_that_a_spreadsheet_would_run_stay_text(self):
        formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1"]
        script = Script()
        for i, text in enumerate(formulas, 1):
            stack = script.stack([native("f", module=text)], [python("g", 1, file=text)])
            script.malloc(i, BASE + i, 1, text, stack=stack)
            script.event(i, "KERNEL_LAUNCH", "KERNEL_LAUNCH", text, device=0)
        rows = self.rows(script)
        self.assertEqual([row["Name"] for row in rows[1::2]], [f"'{text}" for text in formulas])
        cells = [cell for row in rows for cell in row.values()]
        self.assertEqual([cell for cell in cells if re.match(r"[\t\r]|\s*[-=+@]", cell)], [])

    def test_hostile_names_forge_no_cell_key_or_frame(self):
        script = Script()
        for i, name in enumerate(HOSTILE, 1):
            script.malloc(i, BASE + i, 77, owner=name, stack=script.stack([native(name)]))
            script.event(i, "KERNEL_LAUNCH", "KERNEL_LAUNCH", name, device=0)
        rows = self.rows(script)
        self.assertEqual({len(row) for row in rows}, {12})
        self.assertEqual([re.sub("^'(?==)", "", row["Name"]) for row in rows[1::2]], HOSTILE)
        for row in rows[::2]:
            self.assertEqual(re.findall(r",\s*size:(\d+)", row["Attr"]), ["77"])
            self.assertEqual(row["Call Stack(C)"].count("\n"), 1)

    def test_a_huge_stack_loses_its_outer_frames_and_fits_a_cell(self):
        script = Script()
        frames = [native(f"f{i:03}" + "x" * 2000) for i in range(100)]
        script.malloc(1, BASE, 1, stack=script.stack(frames))
        (row,) = self.rows(script)
        self.assertEqual(
            re.findall(r"\(f(\d+)", row["Call Stack(C)"]), [f"{i:03}" for i in range(15)]
        )
        self.assertTrue(row["Call Stack(C)"].endswith("[0x10]\n"))

    def test_a_sampled_block_keeps_its_size_and_brings_a_warning(self):
        self.assertIn(",size:1000,", self.rows(sampled())[0]["Attr"])
        self.assertIn("the trace is sampled", self.stderr)
