"""The trace of the stand-in server against the server's own ledger."""

import json
import subprocess
from collections import Counter

from harness import TraceTest, representative
from settings import STANDIN, TIMEOUT, TRACER, scaled

FAILURES = {"MALLOC_FAILED": "malloc_failed", "FREE_FAILED": "free_failed"}
LEAK_SIZE = 256 * 1024


def ledger_line(record):
    """A block or a failed call as the server writes it down, or None for any other line."""
    if record["type"] == "block":
        fields = record["addr"], record["size"], record["state"]
    elif record["type"] == "event" and record["event"] in FAILURES:
        fields = record["ptr"] or "0x0", record["attr"]["size"], FAILURES[record["event"]]
    else:
        return None
    return "{} {} {} {} {}\n".format(record["tid"], record["device"], *fields)


class Ledger(TraceTest):
    def compare(self, variant, allocations, emit):
        ledger, output = self.directory / "ledger", self.directory / "trace.jsonl"
        server = self.program(
            STANDIN / variant / "server",
            *("-w", "-f", "-t", 8, "-n", allocations, "-p", 0, "-k", 1000, "-l", ledger),
        )
        tracer = self.start(
            *(TRACER, "-p", server.pid, "--emit", emit),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        self.assertEqual(json.loads(tracer.stdout.readline())["type"], "header")
        with output.open("wb") as file:
            copier = self.start("cat", stdin=tracer.stdout, stdout=file)
        done = server.ask("start", timeout=10 * TIMEOUT)
        self.assertEqual(server.finish(), 0)
        self.assertEqual((tracer.wait(10 * TIMEOUT), copier.wait(TIMEOUT)), (0, 0))

        with ledger.open() as lines:
            expected = Counter(line for line in lines if "event" in emit or "_failed" not in line)
        with output.open() as lines:
            traced = Counter(ledger_line(last := json.loads(line)) for line in lines)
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
        server = self.program(STANDIN / "v2/server", "-w", "-t", 2, "-n", 400, "-p", 0, "-k", 50)
        tracer = self.attach(server)
        self.assertEqual(server.ask("start"), f"done 400 8 {8 * LEAK_SIZE}")

        trace = tracer.finish()
        leaked = trace.block_records(state="live")
        self.assertEqual([block["size"] for block in leaked], [LEAK_SIZE] * 8)
        self.assertEqual(
            {tuple(f for f, module in trace.frames(b) if module == "server") for b in leaked},
            {("leak_kv_cache_block", "handle_request", "serve")},
        )
        self.assertIn("leak_kv_cache_block", tracer.stderr)
