"""The loader's speed, its memory, and whether it keeps up with a target that never rests."""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from child import BUILD, TRACER, Child, start, start_ready
from verdict import Verdict
from watchers import EXACT, WORKLOAD

REPLAY = BUILD / "bench/replay"
MIB = 1 << 20
MIN_RECORDS_A_SECOND = 1_000_000
BASE_BYTES, BYTES_PER_BLOCK = 64 * MIB, 160
# The queue to the writing thread comes and goes by this much.
MAX_GROWTH_BYTES = 8 * MIB
BLOCKS_UNDER_REPLAY = 10_000


@dataclass
class Outcome:
    """Filled in when the tracer has stopped."""

    summary: dict = field(default_factory=dict)
    peak_bytes: int = 0


@contextmanager
def streaming(*targets: Child) -> Iterator[tuple[Child, Outcome]]:
    """Traces into a pipe, as these traces are too large to keep."""
    outcome = Outcome()
    pids = ",".join(str(target.pid) for target in targets)
    with ThreadPoolExecutor() as pool, start(TRACER, "-p", pids) as tracer:
        tracer.read_line()
        last_line = pool.submit(tracer.last_line)
        yield tracer, outcome
        outcome.peak_bytes = tracer.interrupt_for_peak()
        outcome.summary = json.loads(last_line.result())


def churn(replay: Child, pairs: int) -> float:
    """Returns records a second."""
    nanoseconds, records, events = replay.ask(f"churn {pairs}")
    if events != 2 * pairs:
        raise replay.failure(f"made {events:,} events of {pairs:,} pairs")
    return records / nanoseconds * 1e9


def speed(rounds: int, pairs: int) -> list[Verdict]:
    print("The loader alone on one core: replayed records to JSON lines on /dev/null")
    print(f"(median of {rounds} rounds of {pairs:,} pairs; a pair is 3 records and 3 lines)")
    with start_ready(REPLAY) as replay:
        replay.ask(f"hold {BLOCKS_UNDER_REPLAY}")
        rate = median(churn(replay, pairs) for _ in range(rounds))
    target = f">= {MIN_RECORDS_A_SECOND:,}"
    return [Verdict("records a second", f"{rate:,.0f}", target, rate >= MIN_RECORDS_A_SECOND)]


def judge_memory(subject: str, blocks: int, peak: int, growth: int) -> list[Verdict]:
    limit = BASE_BYTES + BYTES_PER_BLOCK * blocks
    return [
        Verdict(
            f"{subject}, {blocks:,} blocks: peak",
            f"{peak / MIB:.0f} MiB ({peak // blocks} B a block)",
            f"<= {limit / MIB:.0f} MiB",
            peak <= limit,
        ),
        Verdict(
            "  growth under churn",
            f"{growth / MIB:+.1f} MiB",
            f"<= {MAX_GROWTH_BYTES // MIB} MiB",
            growth <= MAX_GROWTH_BYTES,
        ),
    ]


def replay_memory(blocks: int, pairs: int) -> list[Verdict]:
    with start_ready(REPLAY) as replay:
        replay.ask(f"hold {blocks}")
        before = replay.memory("VmRSS")
        churn(replay, pairs)
        growth = replay.memory("VmRSS") - before
        return judge_memory("replay", blocks, replay.memory("VmHWM"), growth)


def tracer_memory(blocks: int, pairs: int, depth: int) -> list[Verdict]:
    # One stand-in driver has no room for a million blocks.
    with (
        start_ready(WORKLOAD, depth) as first,
        start_ready(WORKLOAD, depth) as second,
        streaming(first, second) as (tracer, outcome),
    ):
        first.ask(f"hold {blocks // 2}")
        second.ask(f"hold {blocks - blocks // 2}")
        # Gives the loader time to catch up with the blocks.
        first.ask(pairs // 10)
        before = tracer.memory("VmRSS")
        first.ask(pairs)
        growth = tracer.memory("VmRSS") - before
    live = sum(pool["live_blocks"] for pool in outcome.summary["pools"])
    return [
        *judge_memory("tracer", blocks, outcome.peak_bytes, growth),
        Verdict("  blocks live at the stop", f"{live:,}", f"{blocks:,}", live == blocks),
    ]


def memory(blocks: int, depth: int) -> list[Verdict]:
    print(f"The loader's RSS with many live blocks, and over {blocks:,} more pairs")
    return [
        *tracer_memory(blocks, blocks, depth),
        *replay_memory(blocks, blocks),
        *replay_memory(10 * blocks, blocks),
    ]


def flood(seconds: int, depth: int) -> list[Verdict]:
    print(f"Four threads allocating flat out for {seconds} s, traced into a .gz file")
    with start_ready(WORKLOAD, depth) as workload, tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl.gz")
        with start(TRACER, "-p", workload.pid, "-o", trace, *EXACT) as tracer:
            # The first byte of a gzip file, which is written with the header line.
            tracer.await_text("\x1f", trace)
            (pairs,) = workload.ask(f"flood {seconds}")
            tracer.interrupt()
        with start("gzip", "-dc", trace) as reader:
            summary = json.loads(reader.last_line())
    print(f"({pairs:,} pairs, {2 * pairs // seconds:,} events a second)")
    lost, pools = summary["lost"], summary["pools"]
    freed = sum(pool["blocks"] - pool["live_blocks"] - pool["unknown_blocks"] for pool in pools)
    return [
        Verdict("records counted as lost", f"{lost:,}", "0", lost == 0),
        Verdict("pairs missing from the trace", f"{pairs - freed:,}", "0", freed == pairs),
    ]
