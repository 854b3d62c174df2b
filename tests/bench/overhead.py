"""What one alloc + free costs the target, under each way of watching it.

A shared machine's speed drifts by a quarter within seconds. So every case has a process of its own
that stays attached, and they take turns at short bursts.
"""

import shutil
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

import memleak
from child import STANDIN, BenchError, Child, start_ready
from rounds import interleave, median_ratio
from verdict import Verdict, at_most
from watchers import (
    DRIVER,
    RELEASED,
    RELEASED_TRACER,
    WARM_UP_PAIRS,
    WORKLOAD,
    Sample,
    Stream,
    bpftrace,
    empty_probes,
    measure,
    memscope,
)

MAX_RATIO_TO_EMPTY = 1.4
MAX_RATIO_TO_PEER = 0.65
MAX_RATIO_HARDENED = 1.15
MAX_RATIO_ACL = 2.5
BURSTS_A_ROUND = 10
# Over two of the tracer's ticks, so that one case's reader is done before the next case starts.
QUIET_S = 0.06

EMPTY, MEMSCOPE, BPFTRACE, MEMLEAK = "empty probes", "memscope-bpf", "bpftrace", "BCC's memleak"
HARDENED, SAMPLED = "  -fcf-protection", "  --sample-bytes 512K"
ACL, EMPTY_ACL = "  ACL to driver", "  on every layer"
# Name: the stand-in libraries, the workload's arguments and the tracer's.
OUR_CASES: dict[str, tuple[str, list[str], list[str]]] = {
    MEMSCOPE: ("v2", [], []),
    HARDENED: ("hardened", [], []),
    "  memo always misses": ("v2", ["shifting"], []),
    SAMPLED: ("v2", [], ["--sample-bytes", "512K"]),
    ACL: ("v2", ["acl"], []),
    "  ACL, stack protector": ("hardened", ["acl"], []),
}


@dataclass
class Case:
    workload: Child
    pairs: int
    stream: Stream | None = None
    events: int = 0

    def __call__(self) -> Sample:
        sample = measure(self.workload, self.pairs)
        self.events += 2 * (WARM_UP_PAIRS + self.pairs)
        if self.stream:
            self.stream.drain(QUIET_S)
        else:
            # So that every case starts on a machine that has rested alike.
            time.sleep(QUIET_S)
        return sample


def start_cases(stack: ExitStack, pairs: int, depth: int) -> dict[str, Case]:
    def copy_of(libraries: str) -> Path:
        """The kernel would go through every case's probes on a file that they shared."""
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for library in STANDIN.with_name(libraries).glob("*.so"):
            shutil.copy(library, directory)
        return directory / DRIVER.name

    def case_on(driver: Path, *words: str) -> Case:
        env = {"LD_LIBRARY_PATH": str(driver.parent)}
        return Case(stack.enter_context(start_ready(WORKLOAD, depth, *words, env=env)), pairs)

    cases = {"untraced": case_on(copy_of("v2"))}
    for name, mode in (EMPTY, ""), (EMPTY_ACL, "acl"):
        case = cases[name] = case_on(copy_of("v2"), *mode.split())
        stack.enter_context(empty_probes(case.workload))
    for name, (libraries, words, options) in OUR_CASES.items():
        case = cases[name] = case_on(copy_of(libraries), *words)
        case.stream = stack.enter_context(memscope(case.workload, *options))
    case = cases[RELEASED] = case_on(copy_of("v2"))
    case.stream = stack.enter_context(memscope(case.workload, program=RELEASED_TRACER))
    case = cases[BPFTRACE] = case_on(driver := copy_of("v2"))
    case.stream = stack.enter_context(bpftrace(case.workload, [driver], BURSTS_A_ROUND * pairs))
    try:
        memleak.prepare(driver := copy_of("v2"))
    except BenchError as error:
        print(f"  *** {MEMLEAK} NOT MEASURED: {error} ***\n")
        return cases
    case = cases[MEMLEAK] = case_on(driver)
    stack.enter_context(memleak.watching(case.workload, driver))
    return cases


def ratio(samples: list[Sample], baseline: list[Sample]) -> float:
    return median_ratio([s.wall_us for s in samples], [s.wall_us for s in baseline])


def format_row(name: str, case: Case, samples: list[Sample], empty: list[Sample]) -> str:
    low, wall, high = quantiles((sample.wall_us for sample in samples), n=4)
    row = f"  {name:<22}{wall:>8.2f}{f'{low:.2f}-{high:.2f}':>15}"
    row += f"{median(sample.cpu_us for sample in samples):>9.2f}{ratio(samples, empty):>10.2f}"
    if not case.stream:
        return f"{row}{'-':>11}{'-':>8}"
    # Rounded down, so that 100% means all.
    share = case.stream.delivered * 10000 // case.events / 100
    return f"{row}{share:>10.2f}%{case.stream.frames:>8}"


def print_table(cases: dict[str, Case], samples: dict[str, list[Sample]]) -> None:
    empty = samples[EMPTY]
    print(f"{'wall us':>32}{'quartiles':>15}{'CPU us':>9}", end="")
    print(f"{'x empty':>10}{'delivered':>11}{'frames':>8}")
    for name, case in cases.items():
        print(format_row(name, case, samples[name], empty))
    print("  bpftrace and memleak need frame pointers, and this code has none.")
    if MEMLEAK in samples:
        print("  memleak streams no events and ignores a free's result.")
        print(f"  The empty probes alone cost {ratio(empty, samples[MEMLEAK]):.2f} times memleak.")
    if median(sample.wall_us / sample.cpu_us for sample in empty) > 1.1:
        print("  Other work took the target's CPU, so wall times mislead: use an idle machine.")


def against_peer(peer: str, samples: dict[str, list[Sample]]) -> Verdict:
    """No program behind the probes can cost less than the probes do when they are empty."""
    verdict = at_most(f"against {peer}", ratio(samples[MEMSCOPE], samples[peer]), MAX_RATIO_TO_PEER)
    floor = ratio(samples[EMPTY], samples[peer])
    return verdict.limited_by("the empty probes", floor, MAX_RATIO_TO_PEER)


def through_acl(samples: dict[str, list[Sample]]) -> Verdict:
    """The driver's records must be made, whatever the layers above it do."""
    figure, traps, driver = (
        ratio(samples[name], samples[EMPTY]) for name in (ACL, EMPTY_ACL, MEMSCOPE)
    )
    verdict = at_most("through ACL, against empty probes", figure, MAX_RATIO_ACL)
    floor = traps + driver - 1
    return verdict.limited_by("its ten traps and the driver's records", floor, MAX_RATIO_ACL)


def run(rounds: int, pairs: int, depth: int) -> list[Verdict]:
    bursts, pairs = rounds * BURSTS_A_ROUND, max(pairs // BURSTS_A_ROUND, 1)
    print(f"Cost to the target of one alloc + free with a {depth}-frame stack")
    print(f"(medians of {bursts} interleaved bursts of {pairs:,} pairs on one thread)\n")
    with ExitStack() as stack:
        cases = start_cases(stack, pairs, depth)
        samples = interleave(cases, bursts)
    streams = {name: case.stream for name, case in cases.items() if case.stream}
    if not streams[BPFTRACE].delivered:
        raise BenchError("bpftrace delivered no events, so there is nothing to compare with")
    print_table(cases, samples)

    ours = samples[MEMSCOPE]
    exact = OUR_CASES.keys() - {SAMPLED}
    missing = sum(abs(cases[name].events - streams[name].delivered) for name in exact)
    frames = min(streams[MEMSCOPE].frames, streams[HARDENED].frames)
    return [
        at_most("against empty probes", ratio(ours, samples[EMPTY]), MAX_RATIO_TO_EMPTY),
        *(against_peer(name, samples) for name in (BPFTRACE, MEMLEAK) if name in samples),
        at_most(
            "-fcf-protection against plain", ratio(samples[HARDENED], ours), MAX_RATIO_HARDENED
        ),
        through_acl(samples),
        Verdict("events lost", f"{missing:,}", "0", missing == 0),
        Verdict("frames in a stack", str(frames), str(depth), frames == depth),
    ]
