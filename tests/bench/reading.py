"""How fast `report` reads, and what its memory follows. Needs no root."""

import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from child import TRACER, BenchError
from verdict import Verdict

START_NS = 1_800_000_000_000_000_000
LIVE_BLOCKS = 10_000
STACKS = 500
SHORT_BLOCKS = 70_000
TARGET_LINES_PER_SECOND = 500_000


@dataclass(frozen=True)
class Run:
    lines: int
    seconds: float
    cpu_seconds: float
    peak_kib: int


def trace_lines(blocks: int, emit: str) -> Iterator[str]:
    """Has the keys, and so the length and layout, of the tracer's own lines about driver blocks."""
    rng = random.Random(1)
    who = '"pid":812345,"tid":812399'
    held: dict[int, tuple[str, str, str]] = {}
    yield f'{{"type":"header","format":1,"time_ns":{START_NS},"options":{{"emit":[{emit}]}}}}'
    for stack in range(STACKS):
        frames = ",".join(f'{{"function":"f{stack >> depth}_{depth}"}}' for depth in range(32))
        yield f'{{"type":"stack","id":{stack},"native":[{frames}],"python":[]}}'
    for block in range(1, blocks + 1):
        now, slot = START_NS + block * 20_000, rng.randrange(LIVE_BLOCKS)
        size, stack = 512 * rng.randrange(1, 2048), rng.randrange(STACKS)
        address = f'"{0x12C000000000 + (slot << 20):#x}"'
        event = f'{{"type":"event","id":{2 * block},"event_type":"HAL","time_ns":{now},{who}'
        place = f'"device":0,"ptr":{address},"attr":{{"size":{size},"allocation_id":{block}'
        attrs = (
            f'"space":"device","requested_size":{size},"owner":"CANN@APP","page_type":"normal",'
            '"alloc_type":"alloc"'
        )
        if slot in held and "event" in emit:
            yield f'{event},"event":"FREE","name":"halMemFree",{held[slot][0]}}},"stack":null}}'
        if slot in held:
            yield f'{held[slot][1]},"end_ns":{now},"state":"freed",{held[slot][2]}'
        held[slot] = (
            f'{place},"used":5242880000',
            f'{{"type":"block","id":{block},"event_type":"HAL","device":0,"addr":{address},'
            f'"size":{size},"start_ns":{now}',
            f'"owner":"CANN@APP","attr":{{{attrs}}},{who},"stack":{stack}}}',
        )
        if "event" in emit:
            yield (
                f'{event},"event":"MALLOC","name":"halMemAlloc",{held[slot][0]},{attrs}}},'
                f'"stack":{stack}}}'
            )
    for _, line, rest in held.values():
        yield f'{line},"end_ns":null,"state":"live",{rest}'
    yield '{"type":"summary"}'


def report(path: Path) -> tuple[float, float, int]:
    """GNU time starts it, as a child's peak would otherwise begin at this interpreter's."""
    start = time.monotonic()
    command = ["time", "--format=%U %S %M", str(TRACER), "report", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchError(f"report failed: {result.stderr}")
    user, system, peak_kib = result.stderr.split()[-3:]
    return time.monotonic() - start, float(user) + float(system), int(peak_kib)


def measure(blocks: int, emit: str, rounds: int) -> Run:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        lines = sum(file.write(line + "\n") > 0 for line in trace_lines(blocks, emit))
        file.flush()
        run = Run(lines, *min(report(Path(file.name)) for _ in range(rounds)))
    print(
        f"  {emit:<18}{run.lines:>10,} lines {run.seconds:7.2f} s "
        f"{run.lines / run.seconds:>10,.0f} a second "
        f"{run.lines / run.cpu_seconds:>10,.0f} a CPU second {run.peak_kib / 1024:6.1f} MiB",
        flush=True,
    )
    return run


def run(rounds: int) -> list[Verdict]:
    print(f"report, with {LIVE_BLOCKS:,} live blocks and {STACKS} stacks, best of {rounds}")
    short, long = (measure(n * SHORT_BLOCKS, '"event","block"', rounds) for n in (1, 10))
    measure(10 * SHORT_BLOCKS, '"block"', rounds)
    rate, time_ratio = long.lines / long.seconds, long.seconds / short.seconds
    memory_ratio = long.peak_kib / short.peak_kib
    return [
        Verdict(
            "report, lines a second", f"{rate:,.0f}", "500,000", rate >= TARGET_LINES_PER_SECOND
        ),
        Verdict("ten times the input: time", f"{time_ratio:.1f}x", "12x", time_ratio <= 12),
        Verdict(
            "ten times the input: memory", f"{memory_ratio:.2f}x", "1.25x", memory_ratio <= 1.25
        ),
    ]
