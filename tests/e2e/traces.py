"""A parsed trace, with views that compare well in assertions."""

import json
from pathlib import PurePath
from typing import NamedTuple


class Call(NamedTuple):
    event: str
    event_type: str
    name: str
    device: int | None
    ptr: int | None
    size: int | None


class Block(NamedTuple):
    event_type: str
    device: int | None
    addr: int
    size: int
    state: str


def address(text):
    return None if text is None else int(text, 16)


def matches(record, fields):
    return all(record.get(key) == value for key, value in fields.items())


def pick(record, *keys):
    return tuple(record.get(key, "(missing)") for key in keys)


class Trace:
    def __init__(self, lines=()):
        self.records = [json.loads(line) for line in lines]

    def of_type(self, kind, **fields):
        return [r for r in self.records if r["type"] == kind and matches(r, fields)]

    @property
    def header(self):
        return self.records[0]

    @property
    def summary(self):
        return self.records[-1]

    def events(self, **fields):
        """Events other than snapshots and OOM records, whose number depends on the clock."""
        clocked = ("SNAPSHOT", "OOM_DETAIL")
        return [e for e in self.of_type("event", **fields) if e["event"] not in clocked]

    def snapshots(self, **fields):
        return self.of_type("event", event="SNAPSHOT", **fields)

    def calls(self, **fields):
        return [
            Call(
                e["event"],
                e["event_type"],
                e["name"],
                e["device"],
                address(e["ptr"]) or None,
                e["attr"].get("size"),
            )
            for e in self.events(**fields)
        ]

    def block_records(self, **fields):
        """In the order of allocation."""
        return sorted(self.of_type("block", **fields), key=lambda block: block["id"])

    def blocks(self, **fields):
        return [
            Block(b["event_type"], b["device"], address(b["addr"]), b["size"], b["state"])
            for b in self.block_records(**fields)
        ]

    def pools(self):
        """{(event_type, device): (blocks, peak_bytes, live_blocks, live_bytes)}"""
        return {
            (pool["event_type"], pool["device"]): pick(
                pool, "blocks", "peak_bytes", "live_blocks", "live_bytes"
            )
            for pool in self.summary["pools"]
        }

    def stack(self, record):
        (stack,) = self.of_type("stack", id=record["stack"])
        return stack

    def frames(self, record):
        """(function without its parameters, file name of the module), innermost first."""
        return [
            (
                frame["function"] and frame["function"].partition("(")[0].partition("[")[0],
                frame["module"] and PurePath(frame["module"]).name,
            )
            for frame in self.stack(record)["native"]
        ]

    def functions(self, record):
        return [function for function, _ in self.frames(record)]

    def check(self, *, lossy=False):
        """What holds for every complete trace."""
        assert self.records, "the trace is empty"
        assert self.header["type"] == "header", f"the first line is {self.header}"
        assert self.summary["type"] == "summary", f"the last line is {self.summary}"
        seen: dict[str, set[int]] = {"stack": set(), "event": set(), "block": set()}
        for record in self.records:
            if (ids := seen.get(record["type"])) is not None:
                assert record["id"] not in ids, f"a repeated id: {record}"
                ids.add(record["id"])
            stack = record.get("stack")
            assert stack is None or stack in seen["stack"], f"an undefined stack: {record}"
        lost = self.of_type("lost")
        assert self.summary["lost"] == sum(line["count"] for line in lost), (self.summary, lost)
        assert lossy or not lost, f"records were lost: {lost}"
        return self
