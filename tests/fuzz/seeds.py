"""Writes one small input of each kind into a directory, for the fuzzer to start from."""

import csv
import gzip
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "export/fixtures"
ADDRESS = "0x100000000200"
FRAME = {"function": "f", "module": "/m.so", "offset": "0x1", "file": "f.c", "line": 1}
BLOCK = {"size": 64, "allocation_id": 1, "used": 64, "total": 99, "owner": "PTA@a", "step": 2}
EVENTS: list[tuple[str, str, str, dict[str, object]]] = [
    ("MSTX", "Range_start", "step start", {"range_id": 1}),
    ("MSTX", "Mark", "epoch", {}),
    ("OP_LAUNCH", "ATEN_START", "add", {"workspace_ptr": ADDRESS, "workspace_size": 8}),
    ("MALLOC", "PTA", "", BLOCK),
    ("ACCESS", "READ", "add", {"allocation_id": 1, "shape": [1, 2]}),
    ("OP_LAUNCH", "ATEN_END", "add", {}),
    ("ADUMP", "INPUT", "add", {"task_id": 1, "allocation_id": 1}),
    ("FREE", "PTA", "", BLOCK),
    ("MALLOC", "PTA", "", BLOCK | {"allocation_id": 2, "weight": 512}),
    ("MSTX", "Range_end", "", {"range_id": 1}),
    ("QUEUE", "END", "enqueue", {"queue": 1, "duration_ns": 1234}),
    ("MALLOC_FAILED", "HAL", "", {"size": 1}),
    ("OOM_DETAIL", "OOM_TRIGGER", "", {"req_size": 1}),
    ("SNAPSHOT", "SNAPSHOT", "OOM_Snapshot", {"traced": 1, "unexplained": -1}),
]


def trace(emit: str) -> bytes:
    place = {"pid": 1, "tid": 1, "device": 0, "stack": 1}
    block = {"type": "block", "event_type": "PTA", "addr": ADDRESS, "size": 64, "start_ns": 4}
    lines: list[dict[str, object]] = [
        {"type": "header", "format": 1, "options": {"emit": [emit]}},
        {"type": "stack", "id": 1, "native": [FRAME], "python": [FRAME]},
    ]
    for i, (event, kind, name, attr) in enumerate(EVENTS, 1):
        keys = {"event": event, "event_type": kind, "name": name, "attr": attr}
        lines.append({"type": "event", "time_ns": i * 10**9, "ptr": ADDRESS, **keys, **place})
    lines += [
        {**block, **place, "id": 1, "end_ns": 8, "state": "freed"},
        {**block, **place, "id": 2, "end_ns": None, "state": "live"},
        {"type": "python_trace", "func_info": "f", "start_ns": 1, "end_ns": 2, "pid": 1},
        {"type": "process", "pid": 1, "state": "exited"},
        {"type": "lost", "count": 1, "pid": 1, "casts_doubt": True},
        {"type": "summary"},
    ]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def write_database(path: Path) -> None:
    header, *rows = csv.reader((FIXTURES / "dump_2025.csv").read_text().splitlines())
    rows[1][-1] = '{"size":"8"}'
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA page_size = 512")
        db.execute(f"CREATE TABLE memscope_dump ({', '.join(f'[{name}]' for name in header)})")
        db.executemany(f"INSERT INTO memscope_dump VALUES ({', '.join('?' * len(header))})", rows)


def main(directory: Path) -> None:
    shutil.copytree(FIXTURES, directory, dirs_exist_ok=True)
    (directory / "events.jsonl").write_bytes(trace("event"))
    (directory / "blocks.jsonl").write_bytes(trace("block"))
    (directory / "events.jsonl.gz").write_bytes(gzip.compress(trace("event"), mtime=0))
    write_database(directory / "dump.db")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
