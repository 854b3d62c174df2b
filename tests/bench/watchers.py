"""Each way of watching a workload that allocates from the stand-in driver."""

import json
import mmap
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from child import BUILD, STANDIN, TRACER, Child, start, start_ready

WORKLOAD = BUILD / "bench/workload"
DRIVER = STANDIN / "libascend_hal.so"
WARM_UP_PAIRS = 500
BPFTRACE_BYTES_PER_PAIR = 256
BPFTRACE_READY = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"


@dataclass(frozen=True)
class Sample:
    wall_us: float
    cpu_us: float


def measure(workload: Child, pairs: int) -> Sample:
    workload.ask(WARM_UP_PAIRS)
    wall_ns, cpu_ns = workload.ask(pairs)
    return Sample(wall_ns / pairs / 1000, cpu_ns / pairs / 1000)


@dataclass
class Stream:
    """The events that a watcher writes. The counts are filled in when it has stopped."""

    path: Path
    delivered: int = 0
    frames: int = 0  # of the last allocation

    def await_quiet(self, seconds: float) -> None:
        size = -1
        while size != (size := self.path.stat().st_size):
            time.sleep(seconds)


@contextmanager
def empty_probes(workload: Child, driver: Path) -> Iterator[None]:
    bench = BUILD / "bench"
    with start_ready(bench / "empty-probes", bench / "empty.bpf.o", driver, workload.pid):
        yield


@contextmanager
def tracing(pid: int, trace: Path, *options: str) -> Iterator[None]:
    with start(TRACER, "-p", pid, "-o", trace, *options) as tracer:
        tracer.await_text('"header"', trace)
        yield
        tracer.interrupt()


def count_trace(stream: Stream) -> None:
    # Parsing every line would take longer than the measurement.
    data = stream.path.read_bytes()

    def last_record(text: bytes) -> dict:
        found = data.rindex(text)
        return json.loads(data[data.rfind(b"\n", 0, found) + 1 : data.index(b"\n", found)])

    malloc, free = b'"event":"MALLOC"', b'"event":"FREE"'
    stream.delivered = data.count(malloc) + data.count(free)
    if stack := malloc in data and last_record(malloc).get("stack"):
        stream.frames = len(last_record(b'"type":"stack","id":%d,' % stack)["native"])


@contextmanager
def memscope(workload: Child, *options: str) -> Iterator[Stream]:
    with tempfile.TemporaryDirectory() as directory:
        stream = Stream(Path(directory, "trace.jsonl"))
        with tracing(workload.pid, stream.path, *options):
            yield stream
        count_trace(stream)


def count_bpftrace_output(stream: Stream) -> None:
    in_malloc = False
    with stream.path.open("rb") as lines:
        for line in lines:
            if line.startswith((b"MALLOC ", b"FREE ")):
                stream.delivered += 1
                in_malloc = line.startswith(b"MALLOC ")
                stream.frames = 0 if in_malloc else stream.frames
            elif in_malloc and line.startswith(b" "):
                stream.frames += 1


@contextmanager
def bpftrace(workload: Child, driver: Path, pairs: int) -> Iterator[Stream]:
    """Each CPU's buffer holds `pairs`, so that it need lose nothing."""
    script = Path(__file__).with_name("same_job.bt").read_text().replace("DRIVER", f'"{driver}"')
    # Without its cache, bpftrace would read the symbol tables again for every event.
    env = {BPFTRACE_READY: "1", "BPFTRACE_CACHE_USER_SYMBOLS": "1"}
    pages = pairs * BPFTRACE_BYTES_PER_PAIR // mmap.PAGESIZE
    env["BPFTRACE_PERF_RB_PAGES"] = str(1 << pages.bit_length())
    with tempfile.TemporaryDirectory() as directory:
        stream = Stream(Path(directory, "events.txt"))
        with start(
            "bpftrace", "-p", workload.pid, "-o", stream.path, "-e", script, env=env
        ) as tool:
            tool.await_text(BPFTRACE_READY)
            yield stream
            # On SIGINT, it throws away what it has not yet printed.
            stream.await_quiet(0.5)
            tool.interrupt()
        count_bpftrace_output(stream)
