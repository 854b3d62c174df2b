"""The trace of the stand-in server against the server's own ledger."""

import fcntl
import json
import os
import select
import subprocess
import threading
from collections import Counter

from harness import TraceTest, representative
from settings import STANDIN, TIMEOUT, TRACER, scaled

FAILURES = {"MALLOC_FAILED": "malloc_failed", "FREE_FAILED": "free_failed"}
LEAK_SIZE = 256 * 1024
PAGE = os.sysconf("SC_PAGESIZE")
# Some 6,000 blocks, whose records fill a fraction of the default ring.
MAX_BATCH = 256 * 1024


def ledger_line(record):
    """A block or a failed call as the server writes it down, or None for any other line."""
    if record["type"] == "block":
        fields = record["addr"], record["size"], record["state"]
    elif record["type"] == "event" and record["event"] in FAILURES:
        fields = record["ptr"] or "0x0", record["attr"]["size"], FAILURES[record["event"]]
    else:
        return None
    return "{} {} {} {} {}\n".format(record["tid"], record["device"], *fields)


def batches(pipe):
    """The server's lines. It blocks once the pipe is full, so it is never far ahead of the reader.

    The pipe starts small, because calls take much room until their stacks have been learnt.
    """
    size, unfinished = PAGE, ""
    while select.select([pipe], [], [], TIMEOUT)[0] and (text := os.read(pipe, size).decode()):
        *lines, unfinished = (unfinished + text).split("\n")
        yield [f"{line}\n" for line in lines]
        size = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, min(2 * size, MAX_BATCH))


class Ledger(TraceTest):
    def paced_server(self, variant, *arguments):
        """Returns it with the pipe that it writes its ledger to."""
        os.mkfifo(path := self.directory / "ledger")
        pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, pipe)
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PAGE)
        server = self.program(STANDIN / variant / "server", "-w", "-p", 0, "-l", path, *arguments)
        return server, pipe

    def compare(self, variant, allocations, emit):
        server, ledger = self.paced_server(variant, "-f", "-t", 8, "-n", allocations, "-k", 1000)
        tracer = self.start(
            *(TRACER, "-p", server.pid, "--emit", emit),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        # It ends a wait for lines that will never come.
        watchdog = threading.Timer(20 * TIMEOUT, tracer.kill)
        watchdog.start()
        self.addCleanup(watchdog.cancel)
        records = map(json.loads, tracer.stdout)
        self.assertEqual(next(records)["type"], "header")
        server.send("start")

        expected, traced, frees_behind = Counter[str](), Counter[str | None](), 0
        for lines in batches(ledger):
            expected.update(line for line in lines if "event" in emit or "_failed" not in line)
            frees_behind += sum(line.endswith(" freed\n") for line in lines)
            while frees_behind > 0:
                traced[ledger_line(last := next(records))] += 1
                self.assertNotEqual(last["type"], "lost", last)
                frees_behind -= last.get("state") == "freed"
        done = server.answer()
        self.assertEqual(server.finish(), 0)
        for last in records:
            traced[ledger_line(last)] += 1
        self.assertEqual(tracer.wait(TIMEOUT), 0)

        del traced[None]
        self.assertEqual((last["type"], last["lost"]), ("summary", 0))
        missing, extra = expected - traced, traced - expected
        self.assertEqual(
            (missing.total(), extra.total()),
            (0, 0),
            f"\nmissing: {missing.most_common(5)}\nextra: {extra.most_common(5)}",
        )

        leaks = allocations // 8 // 1000 * 8
        self.assertEqual(done, f"done {allocations} {leaks} {leaks * LEAK_SIZE}")
        self.assertEqual(
            [
                sum(pool[key] for pool in last["pools"])
                for key in ("blocks", "live_blocks", "live_bytes", "unknown_blocks")
            ],
            [allocations, leaks, leaks * LEAK_SIZE, 0],
        )

    @representative
    def test_eight_threads_and_a_million_blocks(self):
        self.compare("v2", scaled(1_000_000), "block")

    def test_failed_calls_match_too(self):
        self.compare("v3", scaled(40_000), "event,block")

    def test_the_planted_leak_is_named(self):
        server, ledger = self.paced_server("v2", "-t", 2, "-n", 400, "-k", 50)
        tracer, frees = self.attach(server), 0
        server.send("start")
        for lines in batches(ledger):
            frees += sum(line.endswith(" freed\n") for line in lines)
            tracer.wait_for("block", state="freed", count=max(frees, 1))
        self.assertEqual(server.answer(), f"done 400 8 {8 * LEAK_SIZE}")

        trace = tracer.finish()
        leaked = trace.block_records(state="live")
        self.assertEqual([block["size"] for block in leaked], [LEAK_SIZE] * 8)
        self.assertEqual(
            {tuple(f for f, module in trace.frames(b) if module == "server") for b in leaked},
            {("leak_kv_cache_block", "handle_request", "serve")},
        )
        self.assertIn("leak_kv_cache_block", tracer.stderr)
