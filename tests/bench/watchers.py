"""Each way of watching a workload that allocates from the stand-in driver."""

import itertools
import json
import mmap
import re
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from child import BUILD, STANDIN, TRACER, Child, start, start_ready

EXACT = ("--max-overhead", "0")
RELEASED, RELEASED_TRACER = "version 0.1.0", BUILD / "bench/released/build/memscope-bpf"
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


def count_real_frames(frames: list[dict[str, str]]) -> int:
    """An inlined call has the address of the frame after it. A recursion has its name too."""
    pairs = itertools.pairwise(frames)
    return len(frames) - sum(a["offset"] == b["offset"] and a != b for a, b in pairs)


class Stream(ABC):
    """The events that a watcher writes to a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.delivered = 0
        self.last_depths: list[int] = []  # of each burst's last allocation
        self._offset = 0

    @property
    def frames(self) -> int:
        return min(self.last_depths, default=0)

    @abstractmethod
    def count(self, lines: bytes) -> None: ...

    def drain(self, quiet_s: float) -> None:
        """Waits for the writer to rest, counts the new lines, and gives their pages back.

        All the cases' files together would be gigabytes, and the kernel's writing of them to disk
        would fall on whichever case was running.
        """
        size = -1
        while size != (size := self.path.stat().st_size):
            time.sleep(quiet_s)
        with self.path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        if lines := data[: data.rfind(b"\n") + 1]:
            self.count(lines)
            self._offset += len(lines)
            subprocess.run(["fallocate", "-p", "-l", str(self._offset), self.path], check=True)


class TraceStream(Stream):
    MALLOC, FREE = b'"event":"MALLOC"', b'"event":"FREE"'

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._depths: dict[int, int] = {}

    def count(self, lines: bytes) -> None:
        # Parsing every line would take longer than the measurement.
        self.delivered += lines.count(self.MALLOC) + lines.count(self.FREE)
        for stack in map(json.loads, re.findall(rb'{"type":"stack".*', lines)):
            self._depths[stack["id"]] = count_real_frames(stack["native"])
        if (found := lines.rfind(self.MALLOC)) >= 0:
            event = json.loads(lines[lines.rfind(b"\n", 0, found) + 1 : lines.index(b"\n", found)])
            self.last_depths.append(self._depths.get(event["stack"], 0))


class BpftraceStream(Stream):
    def count(self, lines: bytes) -> None:
        self.delivered += len(re.findall(rb"(?m)^(?:MALLOC|FREE) ", lines))
        if stacks := re.findall(rb"(?m)^MALLOC .*\n((?: .*\n)*)\n*FREE ", lines[-8192:]):
            self.last_depths.append(stacks[-1].count(b"\n"))


@contextmanager
def empty_probes(workload: Child) -> Iterator[None]:
    bench = BUILD / "bench"
    with start_ready(bench / "empty-probes", bench / "empty.bpf.o", workload.pid):
        yield


@contextmanager
def tracing(
    pid: int, trace: Path, *options: str, budget: tuple[str, ...] = EXACT, program: Path = TRACER
) -> Iterator[Child]:
    with start(program, "-p", pid, "-o", trace, *budget, *options) as tracer:
        tracer.await_text('"header"', trace)
        yield tracer
        tracer.interrupt()


@contextmanager
def memscope(workload: Child, *options: str, program: Path = TRACER) -> Iterator[Stream]:
    with tempfile.TemporaryDirectory() as directory:
        stream = TraceStream(Path(directory, "trace.jsonl"))
        with tracing(workload.pid, stream.path, *options, program=program):
            yield stream
        stream.drain(0)


@contextmanager
def bpftrace(
    workload: Child, drivers: list[Path], pairs: int, suffix: str = "Inner"
) -> Iterator[Stream]:
    """Each CPU's buffer holds `pairs`, so that it need lose nothing."""
    script = re.sub(
        r"(\w+):DRIVER:(\w+)Inner",
        lambda probe: ",".join(f'{probe[1]}:"{path}":{probe[2]}{suffix}' for path in drivers),
        Path(__file__).with_name("same_job.bt").read_text(),
    )
    # Without its cache, bpftrace would read the symbol tables again for every event.
    env = {BPFTRACE_READY: "1", "BPFTRACE_CACHE_USER_SYMBOLS": "1"}
    pages = pairs * BPFTRACE_BYTES_PER_PAIR // mmap.PAGESIZE
    env["BPFTRACE_PERF_RB_PAGES"] = str(1 << pages.bit_length())
    with tempfile.TemporaryDirectory() as directory:
        stream = BpftraceStream(Path(directory, "events.txt"))
        with start(
            "bpftrace", "-p", workload.pid, "-o", stream.path, "-e", script, env=env
        ) as tool:
            tool.await_text(BPFTRACE_READY)
            yield stream
            # On SIGINT, it throws away what it has not yet printed.
            stream.drain(0.5)
            tool.interrupt()
        stream.drain(0)
