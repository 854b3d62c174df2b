"""Measures the tracer against its targets. Exits with 1 if it misses one that can be met."""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import exact
import inference
import inspecting
import latency
import launch
import loader
import overhead
import python_cost
import reading
import shapes
from child import BenchError
from verdict import Verdict

SECTIONS: dict[str, Callable[[argparse.Namespace], list[Verdict]]] = {
    "overhead": lambda o: overhead.run(o.rounds, o.pairs, o.depth),
    "shapes": lambda o: shapes.run(o.rounds, o.depth),
    "latency": lambda o: latency.run(o.rounds),
    "python": lambda o: python_cost.run(o.python, o.rounds, o.pairs, o.depth),
    "report": lambda o: reading.run(o.rounds),
    "llama": lambda o: inference.llama(o.rounds, o.passes),
    # A ratio near 1 takes more rounds to rise out of a shared machine's drift.
    "torch": lambda o: inference.pytorch(4 * o.rounds + 1, o.passes),
    "launch": lambda o: launch.run(o.seconds),
    "exact": lambda o: exact.run(o.rounds),
    "replay": lambda o: loader.speed(o.rounds, 5 * o.pairs),
    "memory": lambda o: loader.memory(o.blocks, o.depth),
    "flood": lambda o: loader.flood(o.seconds, o.depth),
    "inspect": lambda o: inspecting.run(o.rounds),
}
# Programs of their own, which `make bench-NAME` builds and runs.
OTHER_SECTIONS = "mstx", "events", "agent", "html"


def make(target: str) -> bool:
    # The descriptors left open are those through which make shares out its jobs.
    command = [os.environ.get("MAKE", "make"), "--silent", "--no-print-directory", target]
    return subprocess.run(command, close_fds=False).returncode == 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*SECTIONS, *OTHER_SECTIONS], nargs="+", action="extend")
    parser.add_argument("--depth", type=positive, default=32, help="frames in the stack, to 128")
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--pairs", type=positive, default=50_000, help="alloc + free a round")
    parser.add_argument("--passes", type=positive, default=15, help="inferences a round")
    parser.add_argument("--blocks", type=positive, default=1_000_000, help="live, for `memory`")
    parser.add_argument("--seconds", type=positive, default=60, help="for `flood` and `launch`")
    parser.add_argument("--python", default="/usr/bin/python3", help="the interpreter to trace")
    return parser.parse_args()


def run_section(name: str, options: argparse.Namespace) -> bool:
    if name in OTHER_SECTIONS:
        return make(f"bench-{name}")
    started = time.monotonic()
    try:
        verdicts = SECTIONS[name](options)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"  *** {name} NOT MEASURED: {error} ***\n", flush=True)
        return False
    print(
        "", *verdicts, f"  ({name} took {time.monotonic() - started:.0f} s)\n", sep="\n", flush=True
    )
    return not any(verdict.fails for verdict in verdicts)


def main() -> int:
    options = parse_arguments()
    names = options.only or [*SECTIONS, *OTHER_SECTIONS]
    if os.geteuid() and set(names) - {"report", "replay", "mstx", "html"}:
        raise BenchError("placing probes needs root; run `sudo make bench`")
    for name in names:
        if name in SECTIONS and not make(f"bench-needs-{name}"):
            raise BenchError(f"cannot build what `{name}` needs")
    print(
        f"Linux {platform.release()}, {platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f} at the start\n",
        flush=True,
    )
    outcomes = []
    for name in names:
        # A child's peak RSS starts at its parent's, so no section may leave this process large.
        with ProcessPoolExecutor(1) as pool:
            outcomes.append(pool.submit(run_section, name, options).result())
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
