"""What Python stacks add to an alloc + free, and what python_trace adds to a Python call."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from child import TRACER, BenchError, Child, start_ready
from verdict import Verdict
from watchers import DRIVER, Sample, empty_probes, measure, tracing

MAX_RATIO_TO_EMPTY = 1.5
UNTRACED, EMPTY, NATIVE, BOTH = "untraced", "empty probes", "native stacks", "and Python's"
CALLER = """
import sys, time
def leaf(): pass
print("ready", flush=True)
for line in sys.stdin:
    cpu, wall = time.thread_time_ns(), time.monotonic_ns()
    for _ in range(int(line)): leaf()
    print(time.monotonic_ns() - wall, time.thread_time_ns() - cpu, flush=True)
"""


def traced(options: list[str], kind: str, workload: Child, count: int) -> tuple[Sample, list[dict]]:
    """Also returns the trace's lines of one type."""
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        with tracing(workload.pid, trace, *options):
            sample = measure(workload, count)
        with trace.open() as lines:
            return sample, [json.loads(line) for line in lines if f'"type":"{kind}"' in line]


def under_empty_probes(workload: Child, pairs: int) -> Sample:
    with empty_probes(workload):
        return measure(workload, pairs)


def stack_costs(python: str, rounds: int, pairs: int, depth: int) -> list[Verdict]:
    depths = []

    def with_stacks(kinds: str, workload: Child, pairs: int) -> Sample:
        sample, stacks = traced(["--stacks", kinds], "stack", workload, pairs)
        if "python" in kinds:
            depths.append(len(stacks[-1]["python"]))
        return sample

    watchers: dict[str, Callable[[Child, int], Sample]] = {
        UNTRACED: measure,
        EMPTY: under_empty_probes,
        NATIVE: partial(with_stacks, "native"),
        BOTH: partial(with_stacks, "native,python"),
    }
    samples: dict[str, list[Sample]] = {name: [] for name in watchers}
    script = Path(__file__).with_name("python_workload.py")
    for number in range(rounds):
        with start_ready(python, script, DRIVER, depth) as workload:
            for name in list(watchers)[:: -1 if number % 2 else 1]:
                samples[name].append(watchers[name](workload, pairs))
    for name, row in samples.items():
        print(f"  {name:<14}{median(sample.cpu_us for sample in row):>8.2f} us of CPU")
    ratio = median(
        (both.cpu_us - native.cpu_us) / (empty.cpu_us - untraced.cpu_us)
        for untraced, empty, native, both in zip(*samples.values(), strict=True)
    )
    frames = min(depths)
    return [
        Verdict(
            "Python frames against empty probes",
            f"{ratio:.2f} times",
            f"<= {MAX_RATIO_TO_EMPTY}",
            ratio <= MAX_RATIO_TO_EMPTY,
        ),
        Verdict("Python frames in a stack", str(frames), str(depth), frames == depth),
    ]


def span_cost(python: str, rounds: int, calls: int) -> None:
    ratios, added = [], []
    for _ in range(rounds):
        with start_ready(python, "-c", CALLER) as workload:
            doctor = subprocess.check_output([TRACER, "doctor", "-p", str(workload.pid)], text=True)
            kind = "exact" if "exact python_trace" in doctor else "sampled"
            # A sampled run needs many more calls to be timed at all.
            count = calls if kind == "exact" else calls * 50
            alone = measure(workload, count)
            sample, spans = traced(["--emit", "python_trace"], "python_trace", workload, count)
        if not spans:
            raise BenchError("python_trace wrote no span")
        ratios.append(sample.cpu_us / alone.cpu_us)
        added.append(sample.cpu_us - alone.cpu_us)
    print(
        f"\n  python_trace ({kind}) on an empty function: "
        f"{median(ratios):.2f} times the CPU, {median(added):+.3f} us a call"
    )


def run(python: str, rounds: int, pairs: int, depth: int) -> list[Verdict]:
    print(f"Cost to {python} of one alloc + free under {depth} Python frames")
    print(f"(medians of {rounds} interleaved rounds of {pairs:,} pairs on one thread)\n")
    verdicts = stack_costs(python, rounds, pairs, depth)
    span_cost(python, rounds, pairs)
    return verdicts
