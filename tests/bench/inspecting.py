"""What an inspection takes, and what it costs its target."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from child import REAL_PYTHON, TRACER, BenchError, Child, start_ready
from rounds import interleave, median_ratio
from verdict import Verdict, at_most

TARGET = Path(__file__).with_name("inspecting_target.py")
MIB = 1 << 20
HOST_TENSOR_MIB = 8192
QUIET_S = 1.0


@dataclass(frozen=True)
class Cost:
    seconds: float
    rss: int
    objects: int

    def allowance(self) -> int:
        return 64 * MIB + 64 * self.objects


def inspect_once(target: Child) -> Cost:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory) / "trace.jsonl"
        command = [str(TRACER), "inspect", "-p", str(target.pid), "-o", str(trace)]
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
            process.returncode = os.waitstatus_to_exitcode(status)
        if status:
            raise BenchError(f"inspect exited with status {process.returncode}")
        lines = map(json.loads, trace.read_text().splitlines())
        (end,) = (line for line in lines if line.get("reading") == "inspection")
    return Cost(seconds, usage.ru_maxrss * 1024, end["attr"]["objects"])


def measure(name: str, target: Child, rounds: int) -> Cost:
    costs = [inspect_once(target) for _ in range(rounds)]
    cost = Cost(median(c.seconds for c in costs), max(c.rss for c in costs), costs[-1].objects)
    print(
        f"  {name:<22}target {target.memory('VmRSS') // MIB:>5} MiB {cost.objects:>9,} objects "
        f"{cost.seconds:6.2f} s, inspector {cost.rss // MIB} MiB",
        flush=True,
    )
    return cost


def step_time(target: Child, meanwhile: Callable[[], object]) -> float:
    steps, start_ns = target.ask("steps 0")
    meanwhile()
    later_steps, end_ns = target.ask("steps 0")
    return (end_ns - start_ns) / (later_steps - steps)


def spin() -> None:
    end = time.monotonic() + QUIET_S
    while time.monotonic() < end:
        sum(range(1000))


def slowdown(target: Child, rounds: int) -> Verdict:
    """The target has a CPU of its own, as on a server. Sharing one would measure the scheduler."""
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        raise BenchError("this needs two CPUs")
    target.ask(f"work {max(cpus)}")
    os.sched_setaffinity(0, cpus - {max(cpus)})
    try:
        runs = {
            "alone": lambda: step_time(target, lambda: time.sleep(QUIET_S)),
            "beside": lambda: step_time(target, spin),
            "inspected": lambda: step_time(target, lambda: inspect_once(target)),
        }
        times = interleave(runs, rounds)
    finally:
        os.sched_setaffinity(0, cpus)
    slowed, control = (
        median_ratio(times[name], times["alone"]) for name in ("inspected", "beside")
    )
    # Virtual CPUs may share a core, and then any neighbour slows the target.
    limit = f"a loop that reads nothing of it gives {control:.2f}" if control >= slowed else None
    return replace(at_most("a busy target's step, meanwhile", slowed, 1.02), limit=limit)


def run(rounds: int) -> list[Verdict]:
    print("Inspecting a PyTorch process")
    with start_ready(REAL_PYTHON, TARGET) as target:
        base = measure("as it starts", target, rounds)
        target.ask(f"objects {9 * base.objects}")
        many = measure("ten times the objects", target, rounds)
    with start_ready(REAL_PYTHON, TARGET) as target:
        target.ask(f"tensors {HOST_TENSOR_MIB}")
        large = measure("8 GiB of tensors", target, rounds)
    with start_ready(REAL_PYTHON, TARGET) as target:
        # A ratio near 1 takes more rounds to rise out of a shared machine's drift.
        slowed = slowdown(target, 4 * rounds + 1)
    worst = max(base, many, large, key=lambda cost: cost.rss / cost.allowance())
    return [
        Verdict("one inspection", f"{base.seconds:.2f} s", "<= 1 s", base.seconds <= 1),
        at_most("ten times the objects", many.seconds / base.seconds, 12),
        at_most("8 GiB of host tensors on top", large.seconds / base.seconds, 2),
        Verdict(
            "the inspector's RSS",
            f"{worst.rss // MIB} MiB",
            f"< {worst.allowance() // MIB} MiB",
            worst.rss < worst.allowance(),
        ),
        slowed,
    ]
