"""The time that seeing every tensor adds to a launch-bound step, against version 0.1.0."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from child import TRACER, BenchError, Child, start_ready
from inference import TRACED, UNTRACED, memray_paths, print_rows, real_program
from launch import WORKLOAD
from overhead import EMPTY
from rounds import interleave
from verdict import Verdict, at_most
from watchers import EXACT, RELEASED, RELEASED_TRACER, empty_probes, tracing

# PyTorch's profiler keeps everything in memory, and takes long to stop.
STEPS, PROFILED_STEPS = 600, 40
MAX_RATIO = 0.5


def step_us(workload: Child, steps: int = STEPS, watcher: str = "") -> float:
    return median(workload.ask(f"{steps} {watcher}")[1:]) / 1000


def traced(workload: Child, program: Path, budget: tuple[str, ...]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        with tracing(workload.pid, trace, budget=budget, program=program):
            # Meanwhile the tracer names the stacks, and inspects for the first time.
            step_us(workload)
            figure = step_us(workload)
        summary = json.loads(trace.read_bytes().rstrip().rpartition(b"\n")[2])
    if summary["lost"] or summary["events"] < 2 * STEPS:
        raise BenchError(f"{program} did not see every tensor, which made it cheaper")
    return figure


def under_empty_probes(workload: Child) -> float:
    with empty_probes(workload):
        return step_us(workload)


def share_of_added(results: dict[str, list[float]], name: str) -> float:
    rows = zip(results[name], results[RELEASED], results[UNTRACED], strict=True)
    return median((figure - plain) / (released - plain) for figure, released, plain in rows)


def run(rounds: int) -> list[Verdict]:
    print("A step of the launch-bound loop, with every tensor traced")
    print(f"(medians of {rounds} interleaved rounds of {STEPS} steps)\n")
    memray = memray_paths()
    with start_ready(real_program("python"), WORKLOAD, *memray) as workload:
        runs: dict[str, Callable[[], float]] = {
            UNTRACED: partial(step_us, workload),
            EMPTY: partial(under_empty_probes, workload),
            TRACED: partial(traced, workload, TRACER, EXACT),
            RELEASED: partial(traced, workload, RELEASED_TRACER, ()),
            "PyTorch's profiler": partial(step_us, workload, PROFILED_STEPS, "profiler"),
        }
        if memray:
            runs["memray --native"] = partial(step_us, workload, STEPS, "memray")
        results = interleave(runs, rounds)
    print_rows(results, "us a step")
    verdict = at_most(f"time added, against {RELEASED}", share_of_added(results, TRACED), MAX_RATIO)
    return [verdict.limited_by("the empty probes", share_of_added(results, EMPTY), MAX_RATIO)]
