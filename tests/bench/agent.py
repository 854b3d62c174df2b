"""What the agent costs a node and a target, and whether it stays the same size. Needs root."""

import argparse
import collections
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator

import agent_leaks
from agent_leaks import confined_agent
from child import BUILD, BenchError, Child, start_ready
from fleet import Agent, join
from verdict import Verdict

MIB = 1 << 20
DEPTH = 32
PROCESSES = 64
EVENTS_PER_SECOND = 1000
SCRAPE_INTERVAL_S = 15
CHUNK_PAIRS = 50_000
CHUNKS_AT_ONCE = 500  # so that the worker seldom waits for this script
SOAK_PROCESSES_PER_SECOND = 1000 / 600
SOAK_AT_ONCE = 8
FINDING = {
    "launch": agent_leaks.launch_bound,
    "pools": agent_leaks.pools,
    "containers": agent_leaks.containers,
}


def workload() -> contextlib.AbstractContextManager[Child]:
    return start_ready(BUILD / "bench/workload", DEPTH)


def paced(count: int, per_second: float) -> Iterator[int]:
    start = time.monotonic()
    for index in range(count):
        time.sleep(max(0, start + index / per_second - time.monotonic()))
        yield index


def own(agent: Agent, *names: str) -> list[float]:
    metrics = agent.metrics()
    return [sum(series[2] for series in metrics.select(f"agent_{name}")) for name in names]


def node(seconds: int, label: str, *arguments: object) -> list[Verdict]:
    """Unsampled, so that every call is an event for the agent to handle."""
    pairs_per_second = EVENTS_PER_SECOND // 2
    with confined_agent("--sample-bytes", 1, *arguments) as agent, contextlib.ExitStack() as stack:
        workers = [stack.enter_context(workload()) for _ in range(PROCESSES)]
        start = time.monotonic()
        for worker in workers:
            join(agent.cgroup, worker.pid)
        agent.wait_for("agent_processes", PROCESSES)
        found = time.monotonic() - start
        for worker in workers:
            worker.ask(1)
        before, start = own(agent, "cpu_seconds_total", "events_total"), time.monotonic()
        for index in paced(seconds * pairs_per_second, pairs_per_second):
            workers[index % PROCESSES].ask(1)
            if (index + 1) % (SCRAPE_INTERVAL_S * pairs_per_second) == 0:
                agent.metrics()
        cpu, events, rss = own(agent, "cpu_seconds_total", "events_total", "resident_bytes")
        elapsed, metrics = time.monotonic() - start, agent.metrics()
        status, profile = agent.request("/debug/pprof/heap")
        assert status == 200
    share = (cpu - before[0]) / elapsed
    print(
        f"{label}: {PROCESSES} processes probed in {found:.1f} s, "
        f"{(events - before[1]) / elapsed:.0f} events/s, {len(metrics.series)} series in "
        f"{len(metrics.text)} bytes, a profile of {len(profile)} bytes, "
        f"{metrics.value('recorder_disk_bytes') or 0:.0f} bytes recorded"
    )
    return [
        Verdict(f"{label}: CPU", f"{share:.2%} of a core", "<= 1%", share <= 0.01),
        Verdict(f"{label}: RSS", f"{rss / MIB:.1f} MiB", "<= 100 MiB", rss <= 100 * MIB),
    ]


def slowdown(seconds: int) -> list[Verdict]:
    """A machine's speed drifts by more than 2%, so a traced worker is set against itself.

    Probes make a chunk several times slower. What such chunks take beyond the median is the cost.
    """
    with confined_agent() as agent, workload() as worker:
        agent.adopt(worker.pid)
        # The budget is a share of a core, so the worker must have one to itself.
        os.setpriority(os.PRIO_PROCESS, worker.pid, -10)
        chunks, start = [], time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds:
            chunks.append(worker.ask("\n".join([str(CHUNK_PAIRS)] * CHUNKS_AT_ONCE))[1])
            chunks += [int(worker.read_line().split()[1]) for _ in range(CHUNKS_AT_ONCE - 1)]
        metrics = agent.metrics()
    usual = statistics.median(chunks)
    excess = sum(chunk - usual for chunk in chunks if chunk > 3 * usual)
    share = excess / (sum(chunks) - excess)
    traced, covered, overhead = (
        metrics.value(f"{name}_seconds_total") or 0 for name in ("traced", "covered", "overhead")
    )
    print(
        f"flat out: on a CPU for {sum(chunks) / 1e9 / elapsed:.0%} of the time; the agent reports "
        f"{overhead / traced:.2%} overhead and {covered / traced:.2%} coverage"
    )
    return [Verdict("flat out, default budget", f"{share:.2%} slower", "<= 2%", share <= 0.02)]


def count_descriptors(pid: int) -> int:
    return sum(len(os.listdir(path / "fd")) for path in agent_leaks.family(pid)[:2])


def soak(seconds: int) -> list[Verdict]:
    count, seen = int(seconds * SOAK_PROCESSES_PER_SECOND), set()
    sizes: list[float] = []
    descriptors: list[float] = []
    running: collections.deque[tuple[contextlib.ExitStack, Child]] = collections.deque()
    with (
        tempfile.TemporaryDirectory() as directory,
        confined_agent("--record", directory, "--record-size", "16M") as agent,
    ):
        try:
            for _ in paced(count, SOAK_PROCESSES_PER_SECOND):
                life = contextlib.ExitStack()
                running.append((life, life.enter_context(workload())))
                join(agent.cgroup, running[-1][1].pid)
                for _, worker in running:
                    worker.ask(64)
                metrics = agent.metrics()
                seen |= metrics.pids()
                sizes.append((metrics.value("agent_resident_bytes") or 0) / MIB)
                descriptors.append(count_descriptors(agent.process.pid))
                if len(running) > SOAK_AT_ONCE:
                    running.popleft()[0].close()
        finally:
            for life, _ in running:
                life.close()
    print(f"soak: {seconds} s, {count} processes started, {len(seen)} seen in /metrics")
    verdicts = []
    for name, samples in (("RSS in MiB", sizes), ("descriptors", descriptors)):
        early = statistics.median(samples[count // 5 : 2 * count // 5])
        late = statistics.median(samples[-count // 5 :])
        figure = f"{early:.1f}, then {late:.1f}"
        verdicts.append(Verdict(f"soak: {name}", figure, "within 5%", late <= early * 1.05))
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=(*FINDING, "node", "slowdown", "soak"))
    parser.add_argument("--seconds", type=int, default=60, help="of `node` and `slowdown`")
    parser.add_argument("--soak-seconds", type=int, default=600)
    options = parser.parse_args()
    if min(options.seconds, options.soak_seconds) < 10:
        parser.error("give at least 10 seconds")
    verdicts = []
    try:
        for name, measure in FINDING.items():
            if options.only in (None, name):
                verdicts += measure()
        if options.only in (None, "node"):
            verdicts += node(options.seconds, "agent")
            with tempfile.TemporaryDirectory() as directory:
                verdicts += node(options.seconds, "agent --record", "--record", directory)
        if options.only in (None, "slowdown"):
            verdicts += slowdown(options.seconds)
        if options.only in (None, "soak"):
            verdicts += soak(options.soak_seconds)
    except BenchError as error:
        print(error, file=sys.stderr)
        return 1
    print(*verdicts, sep="\n")
    return 1 if any(verdict.fails for verdict in verdicts) else 0


if __name__ == "__main__":
    sys.exit(main())
