"""What a pair costs against bpftrace, in every shape that the compilers give one small driver."""

import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from child import STANDIN, start_ready
from overhead import BPFTRACE, EMPTY, MAX_RATIO_TO_PEER, MEMSCOPE, Case, ratio
from rounds import interleave
from verdict import Verdict, at_most
from watchers import WORKLOAD, Sample, bpftrace, empty_probes, memscope

PAIRS = 2000
Samples = dict[str, list[Sample]]


def start_case(stack: ExitStack, name: str, depth: int) -> tuple[Case, Path]:
    """Each has copies of its own: the kernel would go through all the probes on a shared file."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shapes")
    shutil.copytree(STANDIN.with_name("shapes"), directory)
    drivers = sorted(directory.iterdir())
    case = Case(stack.enter_context(start_ready(WORKLOAD, depth)), PAIRS)
    for driver in drivers:
        case.workload.ask(f"use {driver}")
    if name == EMPTY:
        stack.enter_context(empty_probes(case.workload))
    elif name == MEMSCOPE:
        case.stream = stack.enter_context(memscope(case.workload))
    else:
        case.stream = stack.enter_context(bpftrace(case.workload, drivers, 10 * PAIRS, suffix=""))
    return case, directory


def burst(case: Case, driver: Path) -> Sample:
    case.workload.ask(f"use {driver}")
    return case()


def print_table(results: dict[str, Samples]) -> None:
    print(f"  {'shape':<8}{'best':>8}{'median':>8}{'worst':>8}{'empty':>8}  the worst build")
    for shape in sorted({build.partition("_")[0] for build in results}):
        ratios = {
            build: ratio(samples[MEMSCOPE], samples[BPFTRACE])
            for build, samples in results.items()
            if build.startswith(f"{shape}_")
        }
        worst = max(ratios, key=ratios.__getitem__)
        floor = ratio(results[worst][EMPTY], results[worst][BPFTRACE])
        row = min(ratios.values()), median(ratios.values()), ratios[worst], floor
        print(f"  {shape:<8}{''.join(f'{figure:>8.2f}' for figure in row)}  {worst}")


def run(rounds: int, depth: int) -> list[Verdict]:
    builds = sorted(path.name for path in STANDIN.with_name("shapes").iterdir())
    print(f"One alloc + free against bpftrace, in {len(builds)} builds of a small driver")
    print(f"(medians of {rounds} interleaved bursts of {PAIRS:,} pairs for each)\n")
    results: dict[str, Samples] = {}
    with ExitStack() as stack:
        cases = {name: start_case(stack, name, depth) for name in (EMPTY, MEMSCOPE, BPFTRACE)}
        for build in builds:
            runs = {name: partial(burst, case, at / build) for name, (case, at) in cases.items()}
            results[Path(build).stem] = interleave(runs, rounds)
    print_table(results)

    ratios = [ratio(samples[MEMSCOPE], samples[BPFTRACE]) for samples in results.values()]
    floor = max(ratio(samples[EMPTY], samples[BPFTRACE]) for samples in results.values())
    within = sum(figure <= MAX_RATIO_TO_PEER for figure in ratios)
    print(f"  The median is {median(ratios):.2f}, and {within} builds are within the target.")
    worst = at_most("the worst, against bpftrace", max(ratios), MAX_RATIO_TO_PEER)
    verdicts = [worst.limited_by("the empty probes", floor, MAX_RATIO_TO_PEER)]
    for name, (case, _) in cases.items():
        if case.stream:
            lost = case.events - case.stream.delivered
            verdicts.append(Verdict(f"events lost by {name}", f"{lost:,}", "0", lost == 0))
    return verdicts
