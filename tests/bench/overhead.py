"""What one alloc + free costs the target, under each way of watching it."""

import json
import mmap
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import memleak
from child import BUILD, STANDIN, TRACER, BenchError, Child, start, start_ready
from rounds import interleave, median_ratio
from verdict import Verdict, at_most

WORKLOAD = BUILD / "bench/workload"
DRIVER = STANDIN / "libascend_hal.so"
WARM_UP_PAIRS = 2000
MAX_RATIO_TO_EMPTY = 1.4
MAX_RATIO_TO_PEER = 0.65
MAX_RATIO_HARDENED = 1.15
BPFTRACE_BYTES_PER_PAIR = 256
BPFTRACE_READY = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"


@dataclass(frozen=True)
class Sample:
    wall_us: float
    cpu_us: float
    events: int
    delivered: int | None = None
    frames: int | None = None  # of the last allocation delivered


def measure(workload: Child, pairs: int) -> Sample:
    workload.ask(WARM_UP_PAIRS)
    wall_ns, cpu_ns = workload.ask(pairs)
    return Sample(wall_ns / pairs / 1000, cpu_ns / pairs / 1000, 2 * (WARM_UP_PAIRS + pairs))


def under_empty_probes(workload: Child, pairs: int) -> Sample:
    bench = BUILD / "bench"
    with start_ready(bench / "empty-probes", bench / "empty.bpf.o", DRIVER, workload.pid):
        return measure(workload, pairs)


@contextmanager
def tracing(pid: int, trace: Path, *options: str) -> Iterator[None]:
    with start(TRACER, "-p", pid, "-o", trace, *options) as tracer:
        tracer.await_text('"header"', trace)
        yield
        tracer.interrupt()


def read_trace(path: Path) -> tuple[int, int]:
    """Returns the number of MALLOC and FREE events, and the depth of the last MALLOC's stack."""
    # Parsing every line would take longer than the measurement.
    data = path.read_bytes()

    def last_record(text: bytes) -> dict:
        found = data.rindex(text)
        return json.loads(data[data.rfind(b"\n", 0, found) + 1 : data.index(b"\n", found)])

    malloc, free = b'"event":"MALLOC"', b'"event":"FREE"'
    stack = last_record(malloc).get("stack") if malloc in data else None
    frames = last_record(b'"type":"stack","id":%d,' % stack)["native"] if stack else []
    return data.count(malloc) + data.count(free), len(frames)


def under_memscope(workload: Child, pairs: int, options: tuple[str, ...] = ()) -> Sample:
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        with tracing(workload.pid, trace, *options):
            sample = measure(workload, pairs)
        delivered, frames = read_trace(trace)
    return replace(sample, delivered=delivered, frames=frames)


def under_memleak(directory: Path, workload: Child, pairs: int) -> Sample:
    with memleak.watching(workload, directory):
        return measure(workload, pairs)


def read_bpftrace_output(path: Path) -> tuple[int, int]:
    delivered, frames, in_malloc = 0, 0, False
    with path.open("rb") as lines:
        for line in lines:
            if line.startswith((b"MALLOC ", b"FREE ")):
                delivered += 1
                in_malloc = line.startswith(b"MALLOC ")
                frames = 0 if in_malloc else frames
            elif in_malloc and line.startswith(b" "):
                frames += 1
    return delivered, frames


def await_quiet(path: Path) -> None:
    """On SIGINT, bpftrace throws away what it has not yet printed."""
    size = -1
    while size != (size := path.stat().st_size):
        time.sleep(0.3)


def under_bpftrace(workload: Child, pairs: int) -> Sample:
    script = Path(__file__).with_name("same_job.bt").read_text().replace("DRIVER", f'"{DRIVER}"')
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "events.txt")
        command = ("bpftrace", "-p", workload.pid, "-o", output, "-e", script)
        # Without its cache, bpftrace would read the symbol tables again for every event.
        env = {BPFTRACE_READY: "1", "BPFTRACE_CACHE_USER_SYMBOLS": "1"}
        # Each CPU's buffer holds the whole round, so that it need lose nothing.
        pages = (WARM_UP_PAIRS + pairs) * BPFTRACE_BYTES_PER_PAIR // mmap.PAGESIZE
        env["BPFTRACE_PERF_RB_PAGES"] = str(1 << pages.bit_length())
        with start(*command, env=env) as bpftrace:
            bpftrace.await_text(BPFTRACE_READY)
            sample = measure(workload, pairs)
            await_quiet(output)
            bpftrace.interrupt()
        delivered, frames = read_bpftrace_output(output)
    return replace(sample, delivered=delivered, frames=frames)


EMPTY, MEMSCOPE, BPFTRACE, MEMLEAK = "empty probes", "memscope-bpf", "bpftrace", "BCC's memleak"
HARDENED, LAYERED, SAMPLED = "  -fcf-protection", "  ACL to driver", "  --sample-bytes 512K"
SHIFTING, PROTECTED = "  no stack repeats", "  ACL, stack protector"


def collect(rounds: int, pairs: int, depth: int) -> dict[str, list[Sample]]:
    def run_one(watch: Callable[[Child, int], Sample], libraries: Path, *words: str) -> Sample:
        env = {"LD_LIBRARY_PATH": str(libraries)}
        with start_ready(WORKLOAD, depth, *words, env=env) as workload:
            return watch(workload, pairs)

    sampling = partial(under_memscope, options=("--sample-bytes", "512K"))
    runs: dict[str, Callable[[], Sample]] = {
        "untraced": partial(run_one, measure, STANDIN),
        EMPTY: partial(run_one, under_empty_probes, STANDIN),
        MEMSCOPE: partial(run_one, under_memscope, STANDIN),
        HARDENED: partial(run_one, under_memscope, STANDIN.with_name("hardened")),
        LAYERED: partial(run_one, under_memscope, STANDIN, "acl"),
        PROTECTED: partial(run_one, under_memscope, STANDIN.with_name("hardened"), "acl"),
        SHIFTING: partial(run_one, under_memscope, STANDIN, "shifting"),
        SAMPLED: partial(run_one, sampling, STANDIN),
        BPFTRACE: partial(run_one, under_bpftrace, STANDIN),
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        try:
            memleak.prepare(DRIVER, directory)
            runs[MEMLEAK] = partial(run_one, partial(under_memleak, directory), directory)
        except BenchError as error:
            print(f"  *** {MEMLEAK} NOT MEASURED: {error} ***\n")
        return interleave(runs, rounds)


def ratio(samples: list[Sample], baseline: list[Sample]) -> float:
    return median_ratio([s.wall_us for s in samples], [s.wall_us for s in baseline])


def missing_events(samples: list[Sample]) -> int:
    return sum(abs(sample.events - (sample.delivered or 0)) for sample in samples)


def format_row(name: str, samples: list[Sample], empty: list[Sample]) -> str:
    walls = [sample.wall_us for sample in samples]
    spread = f"{min(walls):.2f}-{max(walls):.2f}"
    row = f"  {name:<22}{median(walls):>8.2f}{spread:>15}"
    row += f"{median(sample.cpu_us for sample in samples):>9.2f}{ratio(samples, empty):>10.2f}"
    if samples[0].delivered is None:
        return f"{row}{'-':>11}{'-':>8}"
    delivered = sum(sample.delivered or 0 for sample in samples)
    # Rounded down, so that 100% means all.
    share = delivered * 10000 // sum(sample.events for sample in samples) / 100
    return f"{row}{share:>10.2f}%{min(sample.frames or 0 for sample in samples):>8}"


def run(rounds: int, pairs: int, depth: int) -> list[Verdict]:
    print(f"Cost to the target of one alloc + free with a {depth}-frame stack")
    print(f"(medians of {rounds} interleaved rounds of {pairs:,} pairs on one thread)\n")
    samples = collect(rounds, pairs, depth)
    ours, empty, peer = samples[MEMSCOPE], samples[EMPTY], samples[BPFTRACE]
    if not all(sample.delivered for sample in peer):
        raise BenchError("bpftrace delivered no events, so there is nothing to compare with")

    print(f"{'wall us':>32}{'range':>15}{'CPU us':>9}{'x empty':>10}{'delivered':>11}{'frames':>8}")
    for name, row in samples.items():
        print(format_row(name, row, empty))
    if any((sample.frames or 0) < depth // 2 for sample in peer):
        print("  bpftrace's stacks stop short: it needs frame pointers, and this code has none.")
    if median(sample.wall_us / sample.cpu_us for sample in empty) > 1.1:
        print("  Other work took the target's CPU, so wall times mislead: use an idle machine.")

    if MEMLEAK in samples:
        print("  memleak needs frame pointers too, streams no events and ignores a free's result.")
        print(f"  The empty probes alone cost {ratio(empty, samples[MEMLEAK]):.2f} times memleak.")

    missing = sum(
        missing_events(samples[name]) for name in (MEMSCOPE, HARDENED, LAYERED, PROTECTED, SHIFTING)
    )
    frames = min(sample.frames or 0 for sample in ours + samples[HARDENED])
    return [
        at_most("against empty probes", ratio(ours, empty), MAX_RATIO_TO_EMPTY),
        *(
            at_most(f"against {name}", ratio(ours, samples[name]), MAX_RATIO_TO_PEER)
            for name in (BPFTRACE, MEMLEAK)
            if name in samples
        ),
        at_most(
            "-fcf-protection against plain", ratio(samples[HARDENED], ours), MAX_RATIO_HARDENED
        ),
        Verdict("events lost", f"{missing:,}", "0", missing == 0),
        Verdict("frames in a stack", str(frames), str(depth), frames == depth),
    ]
