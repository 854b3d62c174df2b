"""How long the tracer takes to attach, to detach, and to probe a new worker."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from statistics import median
from typing import Any

from child import BUILD, REAL_PYTHON, STANDIN, TRACER, BenchError, Child, start, start_ready
from verdict import Verdict

TORCH_PROGRAM = "import torch; x = torch.ones(1 << 20); print('ready', flush=True); input()"
WORKER_COUNT = 8

Record = dict[str, Any]


def records(tracer: Child) -> Iterator[Record]:
    while True:
        yield json.loads(tracer.read_line())


def probed(trace: Iterable[Record], provider: str) -> Iterator[Record]:
    for record in trace:
        is_attach = record["type"] == "process" and record["state"] == "attached"
        if is_attach and provider in record["probes"]:
            yield record


def judge(subject: str, times_ms: list[float], target_ms: int) -> Verdict:
    figure = f"{median(times_ms):.0f} ms (worst {max(times_ms):.0f})"
    return Verdict(subject, figure, f"<= {target_ms} ms", median(times_ms) <= target_ms)


def attach_and_detach(pid: int, provider: str, expected: set[int]) -> tuple[float, float]:
    started = time.monotonic()
    # The probes go at once, but the exit would also wait for an inspection, which `inspect` times.
    with start(TRACER, "-p", pid, "--no-inspect") as tracer:
        if next(records(tracer))["type"] != "header":
            raise tracer.failure("did not begin with a header")
        attached = time.monotonic()
        rest = tracer.interrupt()
        exited = time.monotonic()
    # A tracer that placed no probes would be quick too.
    found = {record["pid"] for record in probed(map(json.loads, rest), provider)}
    if found != expected:
        raise BenchError(f"{provider} was probed in {sorted(found)}, not in {sorted(expected)}")
    return (attached - started) * 1000, (exited - attached) * 1000


def judge_cycles(subject: str, cycles: list[tuple[float, float]], target_ms: int) -> list[Verdict]:
    return [
        judge(f"{subject}: attach", [attach for attach, _ in cycles], target_ms),
        judge(f"{subject}: detach", [detach for _, detach in cycles], target_ms),
    ]


def on_pytorch(rounds: int) -> list[Verdict]:
    if not REAL_PYTHON.exists():
        print(f"  *** PYTORCH NOT MEASURED: no {REAL_PYTHON}; run `make test-real` first ***")
        return []
    with start_ready(REAL_PYTHON, "-c", TORCH_PROGRAM) as torch:
        cycles = [attach_and_detach(torch.pid, "torch-cpu", {torch.pid}) for _ in range(rounds)]
    return judge_cycles("PyTorch", cycles, 1000)


def start_tree() -> AbstractContextManager[Child]:
    return start_ready(BUILD / "bench/tree", env={"LD_LIBRARY_PATH": str(STANDIN)})


def on_tree(rounds: int) -> list[Verdict]:
    with start_tree() as tree:
        workers = {tree.ask("start")[0] for _ in range(WORKER_COUNT)}
        cycles = [attach_and_detach(tree.pid, "ascend", workers) for _ in range(rounds)]
    return judge_cycles(f"{WORKER_COUNT} Ascend workers", cycles, 2000)


def on_new_workers() -> Verdict:
    delays_ms = []
    with start_tree() as tree, start(TRACER, "-p", tree.pid) as tracer:
        trace = records(tracer)
        next(trace)
        for _ in range(WORKER_COUNT):
            pid, began_ns = tree.ask("start")
            line = next(record for record in probed(trace, "ascend") if record["pid"] == pid)
            delays_ms.append((line["time_ns"] - began_ns) / 1e6)
        tracer.interrupt()
    return judge("new worker: dlopen to probed", delays_ms, 100)


def run(rounds: int) -> list[Verdict]:
    print("Attach (start to the header line), detach (SIGINT to exit) and new workers")
    print(f"(medians of {rounds} rounds, and of {WORKER_COUNT} new workers)")
    return [*on_pytorch(rounds), *on_tree(rounds), on_new_workers()]
