"""Traces written by hand, and the base class of the tests that export them."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from settings import TIMEOUT, TRACER

ORIGIN = 1_764_753_083_000_000_000
BASE = 0x12C041200000
MIB = 1 << 20
HOSTILE = [
    "</script><script>document.title='owned'</script>",
    "<img src=x onerror=\"document.title='owned'\">",
    "<!--<script>",
    "'); DROP TABLE memscope_dump; --",
    '=HYPERLINK("x","y")',
    'quote " backslash \\ comma, size:1',
    "line\nbreak \x1b[31m \u202egnp",
    "__proto__",
    "显存 🙂",
]


def native(function, offset=0x10, module="/opt/libmodel.so", file=None, line=None):
    return {
        "function": function,
        "module": module,
        "offset": hex(offset),
        "file": file,
        "line": line,
    }


def python(function, line, file="/srv/serve.py"):
    return {"function": function, "file": file, "line": line}


class Script:
    """Times are nanoseconds from ORIGIN, and must not decrease."""

    def __init__(self, *pids, comm="worker", host="npu-07", **options):
        self.lines = []
        self.blocks = self.stacks = self.time = 0
        self.pid = pids[0] if pids else 100
        self.add("header", format=1, host=host, time_ns=ORIGIN, options=options)
        for pid in pids or [self.pid]:
            self.add("process", pid=pid, comm=comm, state="attached", time_ns=ORIGIN)

    def add(self, type, **keys):
        self.lines.append(json.dumps({"type": type, **keys}) + "\n")

    def at(self, time):
        self.time = time
        return ORIGIN + time

    def stack(self, natives, pythons=()):
        self.stacks += 1
        self.add("stack", id=self.stacks, native=natives, python=list(pythons), truncated=False)
        return self.stacks

    def event(self, time, event, event_type, name=None, *, pid=None, ptr=None, **keys):
        pid = pid or self.pid
        keys = {"device": None, "attr": {}, "stack": None, "tid": pid, **keys}
        self.add(
            "event",
            id=len(self.lines),
            event=event,
            event_type=event_type,
            name=name,
            time_ns=self.at(time),
            pid=pid,
            ptr=ptr and hex(ptr),
            **keys,
        )

    def malloc(self, time, ptr, size, pool="HAL", *, device=0, pid=None, stack=None, **attr):
        self.blocks += 1
        attr = {"requested_size": size - 1, "size": size, "allocation_id": self.blocks, **attr}
        self.event(time, "MALLOC", pool, pid=pid, ptr=ptr, device=device, attr=attr, stack=stack)
        return {"ptr": ptr, "size": size, "id": self.blocks, "pool": pool} | {
            "where": {"device": device, "pid": pid}
        }

    def free(self, time, block):
        attr = {"size": block["size"], "allocation_id": block["id"]}
        self.event(time, "FREE", block["pool"], ptr=block["ptr"], attr=attr, **block["where"])

    def mark(self, time, text):
        self.event(time, "MSTX", "Mark", text)

    def begin_range(self, time, text, number, **attr):
        self.event(time, "MSTX", "Range_start", text, attr={"range_id": number, **attr})

    def end_range(self, time, number, **attr):
        name = f"Range end from id {number}"
        self.event(time, "MSTX", "Range_end", name, attr={"range_id": number, **attr})

    def span(self, function, start, end):
        times = {"start_ns": ORIGIN + start, "end_ns": ORIGIN + end}
        self.add("python_trace", func_info=function, pid=self.pid, tid=self.pid, **times)

    def lose(self, time, count):
        doubt = {"pid": self.pid, "casts_doubt": True}
        self.add("lost", count=count, cause="ring_full", time_ns=self.at(time), **doubt)

    def exit(self, time, pid):
        self.add("process", pid=pid, comm="worker", state="exited", time_ns=self.at(time))

    def save(self, path, end=None):
        summary = {"type": "summary", "time_ns": ORIGIN + (end or self.time + 1000)}
        path.write_text("".join(self.lines) + json.dumps(summary) + "\n")
        return path


class ExportTest(unittest.TestCase):
    maxDiff = 6000

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="memscope-")))

    def need(self, program):
        if not shutil.which(program):
            self.skipTest(f"{program} is missing")

    def saved(self, script, name="trace.jsonl"):
        return script.save(self.directory / name)

    def run_tool(self, *arguments, env=None, **options):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SUDO_")}
        return subprocess.run(
            [TRACER, *arguments],
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            env=inherited | (env or {}),
            **options,
        )

    def export(self, format, script, name, *arguments):
        out = self.directory / name
        run = self.run_tool("export", "--format", format, self.saved(script), "-o", out, *arguments)
        self.assertEqual(run.returncode, 0, run.stderr)
        self.stderr = run.stderr
        return out

    def pools(self, path):
        run = self.run_tool("report", "--json", path)
        self.assertEqual(run.returncode, 0, run.stderr)
        keys = "device", "event_type", "blocks", "peak_bytes", "live_blocks", "live_bytes"
        return [[pool[key] for key in keys] for pool in json.loads(run.stdout)["pools"]]


def two_workers():
    """Both hold one address at once. The first exits, and the second then reuses another of its."""
    script = Script(100, 200)
    script.malloc(10, BASE, 1000, pid=100)
    second = script.malloc(20, BASE, 300, pid=200)
    script.malloc(30, BASE + MIB, 50, pid=100)
    script.free(40, second)
    script.exit(50, 100)
    script.malloc(60, BASE + MIB, 7, pid=200)
    return script


def sampled():
    """A block below the sampling interval stands for as many bytes as the interval."""
    script = Script(sample_bytes=1582)
    script.malloc(10, BASE, 1000, stack=script.stack([native("grow")]), weight=1582)
    return script
