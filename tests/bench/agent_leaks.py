"""Whether the agent, with its default options, finds leaks, and at what cost."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, mean, quantiles

import launch
from child import BUILD, REAL_PYTHON, Child, start_ready
from fleet import Agent, Metrics, Prometheus, cgroup, join
from inference import real_program
from verdict import Verdict

MIB = 1 << 20
LEAKS = "leak_bytes_per_second"
FINDING_SECONDS = 120
SCRAPE_INTERVAL_S = 15
POOL = BUILD / "standin/pools/cuda/libc10_cuda.so"
PAIR_RATES = 200, 1_000, 10_000, 100_000
CONTAINERS = 8
SERVER = Path(__file__).resolve().with_name("agent_server.py")
# MemscopeLeak waits for five minutes.
ALERT_SECONDS = FINDING_SECONDS + 330


@contextlib.contextmanager
def confined_agent(*arguments: object) -> Iterator[Agent]:
    with cgroup() as group, Agent(group, *arguments) as agent:
        yield agent
        agent.stop()


def names_the_leak(metrics: Metrics) -> bool:
    leaks = [labels for _, labels, _ in metrics.select(LEAKS)]
    found = [(leak.get("line"), "history" in leak.get("held_by", "")) for leak in leaks]
    return found == [(str(launch.LEAKING_LINE), True)]


def launch_bound() -> list[Verdict]:
    """As in launch.py, twins take turns, and each is the traced one for half of the time."""
    ratios, waits = [], []
    command = real_program("python"), launch.WORKLOAD
    with cgroup() as group, start_ready(*command) as first, start_ready(*command) as second:
        for traced, untraced in (first, second), (second, first):
            ours, theirs, wait = launch.Timings(), launch.Timings(), float("inf")
            with cgroup(group) as own, Agent(own) as agent:
                start = scraped = time.monotonic()
                try:
                    agent.adopt(traced.pid)
                    while (now := time.monotonic()) < start + FINDING_SECONDS:
                        ours.take_turn(traced)
                        theirs.take_turn(untraced)
                        if now > scraped + 5 and now - start < wait:
                            scraped = now
                            wait = now - start if names_the_leak(agent.metrics()) else wait
                    agent.stop()
                finally:
                    join(group, traced.pid)
            tails = [quantiles(timings.steps, n=100)[-1] for timings in (ours, theirs)]
            steps, cpu = mean(ours.steps) / mean(theirs.steps), ours.cpu_ns / theirs.cpu_ns
            ratios.append((steps, tails[0] / tails[1], cpu))
            waits.append(wait)
    steps, tail, cpu = (geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"launch-bound loop: mean step {steps:.3f} times, p99 {tail:.2f}, CPU time {cpu:.3f}")
    wait = max(waits)
    return [
        Verdict("launch-bound: step time", f"{steps:.3f} times", "<= 1.01", steps <= 1.01),
        Verdict("launch-bound: line and holder", f"in {wait:.0f} s", "<= 120 s", wait <= 120),
    ]


def pools() -> list[Verdict]:
    """A healthy twin must not be called a leak at any scrape."""
    with confined_agent() as agent, contextlib.ExitStack() as stack:

        def start(rate: int, leak: int) -> int:
            pool = stack.enter_context(start_ready(BUILD / "bench/agent-pool", POOL, rate, leak))
            join(agent.cgroup, pool.pid)
            return pool.pid

        twins = {rate: (start(rate, MIB), start(rate, 0)) for rate in PAIR_RATES}
        accused: set[int] = set()
        for _ in range(FINDING_SECONDS // 5):
            time.sleep(5)
            metrics = agent.metrics()
            accused |= {int(labels["pid"]) for _, labels, _ in metrics.select(LEAKS)}
    verdicts = []
    for rate, (leaking, healthy) in twins.items():
        found = sum(value for *_, value in metrics.select(LEAKS, pid=leaking)) / MIB
        name, is_accused = f"{rate:,} pairs a second", healthy in accused
        verdicts += [
            Verdict(f"{name}: leak", f"{found:.2f} MiB/s", "1 ± 20%", 0.8 <= found <= 1.2),
            Verdict(f"{name}: twin", "leak" if is_accused else "none", "none", not is_accused),
        ]
    return verdicts


def container(empty: str, role: str) -> contextlib.AbstractContextManager[Child]:
    """It sees the environment through an overlay of its own, so each file has another device."""
    script = 'mount -t overlay -o "lowerdir=$1:$2" image "$1" && shift 2 && exec "$@"'
    prefix = "unshare", "--mount", "sh", "-c", script, "sh", REAL_PYTHON.parents[1], empty
    return start_ready(*prefix, real_program("python"), SERVER, role)


def family(pid: int) -> list[Path]:
    """The agent, the keeper of its links and, while there is one, the reader of line tables."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [Path(f"/proc/{each}") for each in (pid, *children)]


def cpu_seconds(pid: int) -> float:
    """With that of the children that have ended."""
    stats = [(path / "stat").read_text().rpartition(")")[2].split() for path in family(pid)]
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def memory(pid: int) -> int:
    """The agent's resident bytes, and those of its children that they do not share with it."""
    total = 0
    for index, path in enumerate(family(pid)):
        with contextlib.suppress(OSError, IndexError):
            text = (path / "smaps_rollup").read_text()
            total += int(text.partition("Private_Dirty:" if index else "Rss:")[2].split()[0]) << 10
    return total


def containers() -> list[Verdict]:
    """Memory is the most at any time. CPU time is counted once the first two minutes are over."""
    with (
        tempfile.TemporaryDirectory() as empty,
        confined_agent() as agent,
        Prometheus({"node": agent}, f"{SCRAPE_INTERVAL_S}s") as prometheus,
        contextlib.ExitStack() as stack,
    ):
        roles = ["leak"] + ["healthy"] * (CONTAINERS - 1)
        pids = [stack.enter_context(container(empty, role)).pid for role in roles]
        for pid in pids:
            join(agent.cgroup, pid)
        peak, early_cpu, fired = 0, 0.0, set()
        for second in range(ALERT_SECONDS):
            time.sleep(1)
            peak = max(peak, memory(agent.process.pid))
            if second == FINDING_SECONDS:
                early_cpu, start = cpu_seconds(agent.process.pid), time.monotonic()
            firing = prometheus.query('ALERTS{alertstate="firing"}')
            fired |= {(alert["alertname"], int(alert.get("pid", 0))) for alert in firing}
        share = (cpu_seconds(agent.process.pid) - early_cpu) / (time.monotonic() - start)
        last, metrics = memory(agent.process.pid), agent.metrics()
    sampled = sum(bool(metrics.select("allocations_total", pid=pid)) for pid in pids)
    is_right = fired == {("MemscopeLeak", pids[0])}
    print(
        f"containers: {early_cpu:.1f} s of CPU in the first {FINDING_SECONDS} s, {last / MIB:.0f} "
        f"MiB at the end, {len(metrics.series)} series; pid {pids[0]} leaks; fired: {fired or '-'}"
    )
    return [
        Verdict("containers: sampled", str(sampled), str(CONTAINERS), sampled == CONTAINERS),
        Verdict("containers: CPU", f"{share:.2%} of a core", "<= 1%", share <= 0.01),
        Verdict("containers: memory", f"{peak / MIB:.0f} MiB", "<= 150 MiB", peak <= 150 * MIB),
        Verdict("containers: alerts", f"{len(fired)} fired", "the leak's", is_right),
    ]
