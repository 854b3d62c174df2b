"""Measures the tracer against its targets. Exits with 1 if it misses one."""

import argparse
import os
import platform
import sys

import latency
import overhead
import python_cost
import reading
from child import BenchError
from verdict import Verdict


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=positive, default=32, help="frames in the stack, to 128")
    parser.add_argument("--rounds", type=positive, default=5)
    # Enough to fill the ring several times, so that a reader that falls behind loses events.
    parser.add_argument("--pairs", type=positive, default=300_000, help="alloc + free a round")
    parser.add_argument("--only", choices=("overhead", "latency", "python", "report"))
    parser.add_argument("--python", default="/usr/bin/python3", help="the interpreter to trace")
    return parser.parse_args()


def show(verdicts: list[Verdict]) -> bool:
    print("", *verdicts, "", sep="\n", flush=True)
    return all(verdict.is_met for verdict in verdicts)


def main() -> int:
    options = parse_arguments()
    if os.geteuid() and options.only != "report":
        raise BenchError("placing probes needs root; run `sudo make bench`")
    print(
        f"Linux {platform.release()}, {platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f} at the start\n"
    )
    is_met = True
    if options.only in (None, "overhead"):
        is_met &= show(overhead.run(options.rounds, options.pairs, options.depth))
    if options.only in (None, "latency"):
        is_met &= show(latency.run(options.rounds))
    if options.only in (None, "python"):
        pairs = max(options.pairs // 6, 1)
        is_met &= show(python_cost.run(options.python, options.rounds, pairs, options.depth))
    if options.only in (None, "report"):
        is_met &= show(reading.run(options.rounds))
    return 0 if is_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"bench: {error}")
