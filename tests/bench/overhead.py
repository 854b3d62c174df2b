"""What one alloc + free costs the target, under each way of watching it."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from child import BUILD, STANDIN, TRACER, BenchError, Child, start, start_ready
from verdict import Verdict

DRIVER = STANDIN / "libascend_hal.so"
WARM_UP_PAIRS = 2000
MAX_RATIO_TO_EMPTY = 1.7
BPFTRACE_READY = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"


@dataclass(frozen=True)
class Sample:
    wall_us: float
    cpu_us: float
    events: int
    delivered: int | None = None
    frames: int | None = None  # of the last allocation delivered


def measure(workload: Child, pairs: int) -> Sample:
    workload.ask(WARM_UP_PAIRS)
    wall_ns, cpu_ns = workload.ask(pairs)
    return Sample(wall_ns / pairs / 1000, cpu_ns / pairs / 1000, 2 * (WARM_UP_PAIRS + pairs))


def under_empty_probes(workload: Child, pairs: int) -> Sample:
    bench = BUILD / "bench"
    with start_ready(bench / "empty-probes", bench / "empty.bpf.o", DRIVER, workload.pid):
        return measure(workload, pairs)


def read_trace(path: Path) -> tuple[int, int]:
    """Returns the number of MALLOC and FREE events, and the depth of the last MALLOC's stack."""
    delivered, last_stack = 0, None
    depths: dict[int | None, int] = {}
    with path.open("rb") as lines:
        for record in map(json.loads, lines):
            if record["type"] == "stack":
                depths[record["id"]] = len(record["native"])
            elif record["type"] == "event" and record["event"] in ("MALLOC", "FREE"):
                delivered += 1
                if record["event"] == "MALLOC":
                    last_stack = record.get("stack")
    return delivered, depths.get(last_stack, 0)


def under_memscope(workload: Child, pairs: int) -> Sample:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        with start(TRACER, "-p", workload.pid, "-o", trace) as tracer:
            tracer.await_text('"header"', trace)
            sample = measure(workload, pairs)
            tracer.interrupt()
        delivered, frames = read_trace(trace)
    return replace(sample, delivered=delivered, frames=frames)


def read_bpftrace_output(path: Path) -> tuple[int, int]:
    delivered, frames, in_malloc = 0, 0, False
    with path.open("rb") as lines:
        for line in lines:
            if line.startswith((b"MALLOC ", b"FREE ")):
                delivered += 1
                in_malloc = line.startswith(b"MALLOC ")
                frames = 0 if in_malloc else frames
            elif in_malloc and line.startswith(b" "):
                frames += 1
    return delivered, frames


def under_bpftrace(workload: Child, pairs: int) -> Sample:
    script = Path(__file__).with_name("same_job.bt").read_text().replace("DRIVER", f'"{DRIVER}"')
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "events.txt")
        command = ("bpftrace", "-p", workload.pid, "-o", output, "-e", script)
        # Without its cache, bpftrace would read the symbol tables again for every event.
        env = {BPFTRACE_READY: "1", "BPFTRACE_CACHE_USER_SYMBOLS": "1"}
        with start(*command, env=env) as bpftrace:
            bpftrace.await_text(BPFTRACE_READY)
            sample = measure(workload, pairs)
            bpftrace.interrupt()
        delivered, frames = read_bpftrace_output(output)
    return replace(sample, delivered=delivered, frames=frames)


EMPTY, MEMSCOPE, BPFTRACE = "empty probes", "memscope-bpf", "bpftrace"
WATCHERS: dict[str, Callable[[Child, int], Sample]] = {
    "untraced": measure,
    EMPTY: under_empty_probes,
    MEMSCOPE: under_memscope,
    BPFTRACE: under_bpftrace,
}


def collect(rounds: int, pairs: int, depth: int) -> dict[str, list[Sample]]:
    names = list(WATCHERS)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for number in range(rounds):
        # Rotating the order keeps a drift in the machine's speed from favouring anyone.
        first = number % len(names)
        for name in names[first:] + names[:first]:
            with start_ready(BUILD / "bench/workload", depth) as workload:
                samples[name].append(WATCHERS[name](workload, pairs))
    return samples


def ratio(samples: list[Sample], baseline: list[Sample]) -> float:
    """Compares within each round, where the two saw the most similar machine."""
    return median(a.wall_us / b.wall_us for a, b in zip(samples, baseline, strict=True))


def missing_events(samples: list[Sample]) -> int:
    return sum(abs(sample.events - (sample.delivered or 0)) for sample in samples)


def format_row(name: str, samples: list[Sample], empty: list[Sample]) -> str:
    walls = [sample.wall_us for sample in samples]
    spread = f"{min(walls):.2f}-{max(walls):.2f}"
    row = f"  {name:<14}{median(walls):>8.2f}{spread:>15}"
    row += f"{median(sample.cpu_us for sample in samples):>9.2f}{ratio(samples, empty):>10.2f}"
    if samples[0].delivered is None:
        return f"{row}{'-':>11}{'-':>8}"
    delivered = sum(sample.delivered or 0 for sample in samples)
    # Rounded down, so that 100% means all.
    share = delivered * 10000 // sum(sample.events for sample in samples) / 100
    return f"{row}{share:>10.2f}%{min(sample.frames or 0 for sample in samples):>8}"


def run(rounds: int, pairs: int, depth: int) -> list[Verdict]:
    print(f"Cost to the target of one alloc + free with a {depth}-frame stack")
    print(f"(medians of {rounds} interleaved rounds of {pairs:,} pairs on one thread)\n")
    samples = collect(rounds, pairs, depth)
    ours, empty, peer = samples[MEMSCOPE], samples[EMPTY], samples[BPFTRACE]
    if not all(sample.delivered for sample in peer):
        raise BenchError("bpftrace delivered no events, so there is nothing to compare with")

    print(f"{'wall us':>24}{'range':>15}{'CPU us':>9}{'x empty':>10}{'delivered':>11}{'frames':>8}")
    for name, row in samples.items():
        print(format_row(name, row, empty))
    if any((sample.frames or 0) < depth // 2 for sample in peer):
        print("  bpftrace's stacks stop short: it needs frame pointers, and this code has none.")
    if median(sample.wall_us / sample.cpu_us for sample in empty) > 1.1:
        print("  Other work took the target's CPU, so wall times mislead: use an idle machine.")

    to_empty, to_peer, missing = ratio(ours, empty), ratio(ours, peer), missing_events(ours)
    frames = min(sample.frames or 0 for sample in ours)
    return [
        Verdict(
            "against empty probes",
            f"{to_empty:.2f} times",
            f"<= {MAX_RATIO_TO_EMPTY}",
            to_empty <= MAX_RATIO_TO_EMPTY,
        ),
        Verdict("against bpftrace", f"{to_peer:.2f} times", "<= 1", to_peer <= 1),
        Verdict("events lost", f"{missing:,}", "0", missing == 0),
        Verdict("frames in a stack", str(frames), str(depth), frames == depth),
    ]
