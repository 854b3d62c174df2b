"""What tracing costs a launch-bound loop, by default and when exact, and whether it finds the leak.

Two copies of the loop take turns of a few steps, so that both see the same machine. Each is the
traced one for half of the time, since two processes of one program differ in speed too.
"""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, mean, quantiles

from child import TRACER, Child, start_ready
from inference import real_program
from verdict import Verdict
from watchers import EXACT, tracing

WORKLOAD = Path(__file__).resolve().with_name("launch_workload.py")
LEAKING_LINE = next(
    number
    for number, text in enumerate(WORKLOAD.read_text().splitlines(), 1)
    if "history.append" in text
)
STEPS_A_TURN = 50
MAX_RATIO = 1.05
FINDING_SECONDS = 30


@dataclass
class Timings:
    cpu_ns: int = 0
    steps: list[int] = field(default_factory=list)

    def take_turn(self, workload: Child) -> None:
        cpu_ns, *steps = workload.ask(STEPS_A_TURN)
        self.cpu_ns += cpu_ns
        self.steps += steps


def compare(twins: tuple[Child, Child], name: str, options: tuple[str, ...], seconds: int) -> float:
    """Prints a row, and returns the ratio of the mean step times."""
    ratios, written, steps = [], 0, 0
    for traced, untraced in twins, twins[::-1]:
        ours, theirs = Timings(), Timings()
        with tempfile.TemporaryDirectory() as directory:
            trace = Path(directory, "trace.jsonl")
            with tracing(traced.pid, trace, budget=options):
                end = time.monotonic() + seconds
                while time.monotonic() < end:
                    ours.take_turn(traced)
                    theirs.take_turn(untraced)
            written += trace.stat().st_size
        steps += len(ours.steps)
        p99 = [quantiles(timings.steps, n=100)[-1] for timings in (ours, theirs)]
        ratios.append(
            (mean(ours.steps) / mean(theirs.steps), p99[0] / p99[1], ours.cpu_ns / theirs.cpu_ns)
        )
    average, tail, cpu = (geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"  {name:<12}{average:>8.3f}{tail:>8.2f}{cpu:>8.3f}{written // steps:>14,}", flush=True)
    return average


def find_leak(workload: Child) -> Verdict:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        end = time.monotonic() + FINDING_SECONDS
        with tracing(workload.pid, trace, budget=()):
            while time.monotonic() < end:
                workload.ask(STEPS_A_TURN)
        report = json.loads(subprocess.check_output([TRACER, "report", "--json", trace]))
    leaks = [suspect for suspect in report["suspects"] if suspect["verdict"] == "leak"]
    lines = [
        frame["line"] for leak in leaks for frame in (leak["stack"] or {}).get("python", [])[:1]
    ]
    holders = [leak.get("held_by") or "" for leak in leaks]
    is_named = lines == [LEAKING_LINE] and len(holders) == 1 and "history" in holders[0]
    figure = f"{lines} {' '.join(holders)}"
    return Verdict(f"line and holder in {FINDING_SECONDS} s", figure, "both", is_named)


def run(seconds: int) -> list[Verdict]:
    print("PyTorch's TransformerDecoder: 8 layers, width 32, one token, about 210 tensors a step")
    print(f"(against an untraced twin, in turns of {STEPS_A_TURN} steps for 2 x {seconds} s)\n")
    print(f"  {'':<12}{'mean':>8}{'p99':>8}{'CPU':>8}{'bytes a step':>14}")
    command = real_program("python"), WORKLOAD
    with start_ready(*command) as first, start_ready(*command) as second:
        ratio = compare((first, second), "default", (), seconds)
        compare((first, second), "exact", EXACT, max(seconds // 6, 1))
        finding = find_leak(first)
    cost = Verdict(
        "step time, by default", f"{ratio:.3f} times", f"<= {MAX_RATIO}", ratio <= MAX_RATIO
    )
    return [cost, finding]
