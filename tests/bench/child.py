"""The processes that a benchmark starts, and talks to a line at a time."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

BUILD = Path(os.environ.get("MEMSCOPE_BUILD", "build")).resolve()
TRACER = BUILD / "memscope-bpf"
STANDIN = BUILD / "standin/v2"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memscope-bpf"
REAL_PYTHON = CACHE / "real/bin/python"
PATIENCE_S = 300


class BenchError(Exception):
    """A measurement could not be made."""


class Child:
    def __init__(self, name: str, process: subprocess.Popen[bytes], errors: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._name = name
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout
        self._errors = errors
        self._unread = b""

    def said(self) -> str:
        return Path(self._errors.name).read_text(errors="replace")

    def failure(self, what: str) -> BenchError:
        return BenchError(f"{self._name} {what}\n{self.said()[-4096:]}".strip())

    def memory(self, field: str) -> int:
        """VmRSS or VmHWM, in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    def _read(self) -> bytes:
        if not select.select([self._stdout], [], [], PATIENCE_S)[0]:
            raise self.failure(f"was silent for {PATIENCE_S} s")
        return os.read(self._stdout.fileno(), 1 << 16)

    def read_line(self) -> str:
        while b"\n" not in self._unread:
            data = self._read()
            if not data:
                raise self.failure("ended early")
            self._unread += data
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode()

    def last_line(self) -> str:
        """Reads to the end, and keeps none of what may be gigabytes before the last line."""
        while data := self._read():
            self._unread = self._unread[-(1 << 14) :] + data
        return self._unread.rstrip().rpartition(b"\n")[2].decode()

    def ask(self, request: object) -> list[int]:
        self._stdin.write(f"{request}\n".encode())
        return [int(word) for word in self.read_line().split()]

    def await_text(self, text: str, path: Path | None = None) -> None:
        """Waits for text in a file, by default the child's stderr. A file cannot be selected on."""
        path = path or Path(self._errors.name)
        deadline = time.monotonic() + PATIENCE_S
        while not (path.exists() and text.encode() in path.read_bytes()):
            if time.monotonic() > deadline or self._process.poll() is not None:
                raise self.failure(f"never wrote {text}")
            select.select([self._stdout], [], [], 0.01)

    def interrupt(self) -> list[str]:
        """Sends SIGINT, waits for a clean exit, and returns the lines not yet read."""
        self._process.send_signal(signal.SIGINT)
        while data := self._read():
            self._unread += data
        if status := self._process.wait():
            raise self.failure(f"exited with status {status}")
        return self._unread.decode().splitlines()

    def interrupt_for_peak(self) -> int:
        """Sends SIGINT while another thread reads. Returns the peak RSS, the exit included."""
        self._process.send_signal(signal.SIGINT)
        _, status, usage = os.wait4(self.pid, 0)
        self._process.returncode = os.waitstatus_to_exitcode(status)
        if status:
            raise self.failure(f"exited with status {self._process.returncode}")
        return usage.ru_maxrss * 1024


@contextmanager
def start(*command: object, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    arguments = [str(word) for word in command]
    with (
        tempfile.NamedTemporaryFile() as errors,
        subprocess.Popen(
            arguments,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env={**os.environ, **(env or {})},
        ) as process,
    ):
        try:
            yield Child(Path(arguments[0]).name, process, errors)
        finally:
            process.kill()


@contextmanager
def start_ready(*command: object, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    """Starts a program that prints "ready" once it is."""
    with start(*command, env=env) as child:
        if (line := child.read_line()) != "ready":
            raise child.failure(f"said {line!r} instead of ready")
        yield child
