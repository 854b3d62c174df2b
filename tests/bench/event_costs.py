"""What each provider's events cost the target, beside the events of a driver allocation."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from child import BUILD, TRACER, BenchError, Child, start, start_ready

ROUNDS = 5
REPEATS = 4000


class Job(NamedTuple):
    name: str
    provider: str
    events: int
    description: str


JOBS = (
    Job("driver", "ascend", 2, "an allocation and its free"),
    Job("oom", "ascend", 1, "an allocation that runs out"),
    Job("launch", "launch", 1, "a launch, named by its handle"),
    Job("aclnn", "ops", 4, "an aclnn operator, 2 tensors, cached"),
    Job("atb", "ops", 6, "an ATB operation, 4 tensors"),
    Job("adump", "adump", 5, "an operator record, 4 tensors"),
    Job("points", "mbuf", 2, "a stage's start and end"),
    Job("mbuf", "mbuf", 2, "an mbuf and its free"),
)


def added_ns(traced: Child, untraced: Child) -> dict[Job, float]:
    """The least CPU time of each job when traced, less the least when not. Rounds interleave."""
    times: dict[tuple[Job, Child], list[int]] = {}
    for _ in range(ROUNDS):
        for job in JOBS:
            for child in traced, untraced:
                times.setdefault((job, child), []).extend(child.ask(f"{job.name} {REPEATS}"))
    return {job: (min(times[job, traced]) - min(times[job, untraced])) / REPEATS for job in JOBS}


def measure(path: Path) -> dict[Job, float]:
    program = BUILD / "bench/event-calls"
    probes = ",".join({job.provider for job in JOBS})
    options = ("--probes", probes, "--ring-size", 256 << 20, "--emit", "block", "-o", path)
    with (
        start_ready(program) as traced,
        start_ready(program) as untraced,
        start(TRACER, "-p", traced.pid, *options) as tracer,
    ):
        tracer.await_text('"attached"', path)
        costs = added_ns(traced, untraced)
        tracer.interrupt()
    summary = json.loads(path.read_text().splitlines()[-1])
    expected = ROUNDS * REPEATS * sum(job.events for job in JOBS)
    if summary["lost"] or summary["events"] < expected:
        raise BenchError(f"{summary['events']} of {expected} events came, {summary['lost']} lost")
    return costs


def main() -> None:
    if os.geteuid():
        raise BenchError("placing probes needs root; run `sudo make bench-events`")
    with tempfile.TemporaryDirectory() as directory:
        costs = measure(Path(directory, "trace.jsonl"))
    base = costs[JOBS[0]] / JOBS[0].events
    print(f"CPU time added to the target, best of {ROUNDS} rounds; load {os.getloadavg()[0]:.1f}")
    print(f"  {'provider':<10}{'job':<40}{'events':>6}{'µs an event':>13}{'ratio':>7}")
    for job, cost in costs.items():
        each = cost / job.events
        print(
            f"  {job.provider:<10}{job.description:<40}{job.events:>6}"
            f"{each / 1000:>13.2f}{each / base:>7.2f}"
        )


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
