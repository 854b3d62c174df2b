"""Causes from public reports, most with a holder that is no plain container of the program's."""

import atexit
import io
import itertools
import logging
import threading
import weakref
from collections.abc import Iterator
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy
from pace import LEAKS, Requests, serve
from reported import pytorch

new_block_ids: list[int] = []
segments: list[SharedMemory] = []
captured = io.StringIO()
batches: Any = None
predictions: Any = None


class Reader:
    def __init__(self) -> None:
        self.buffer = numpy.ones(16 * 1024)

    def close(self) -> None:
        del self.buffer


def undrained_ids() -> Requests:
    """vllm 44490: only some models take the ids that every step adds."""
    for step in itertools.count(1):
        new_block_ids.extend(range(1000 * step, 1000 * step + 1000))
        if not LEAKS:
            new_block_ids.clear()
        yield 0.1


def exit_handlers() -> Requests:
    """devlib 676: each connection asks to be closed at the exit."""
    while True:
        close = atexit.register(Reader().close)
        if not LEAKS:
            atexit.unregister(close)
        yield 0.1


def finalizers() -> Requests:
    """httomo 265: a finalizer is a method of the object that it waits for."""
    while True:
        reader = Reader()
        weakref.finalize(reader, reader.close if LEAKS else lambda: None)
        yield 0.1


def idle_threads() -> Requests:
    """mem0 4586: each call starts workers that never end."""
    while True:
        done = threading.Event()
        for _ in range(3):
            threading.Thread(target=done.wait, daemon=True).start()
        if not LEAKS:
            done.set()
        yield 0.1


def shared_segments() -> Requests:
    """deeplake 1040: a loader keeps each segment of shared memory that it has filled."""
    while True:
        segment: Any = SharedMemory(create=True, size=256 * 1024)
        segment.unlink()
        segment.buf[:] = bytes(segment.size)
        if LEAKS:
            segments.append(segment)
        yield 0.2


def logger_for_each_job() -> Requests:
    """DIRAC 5280: logging keeps every logger that has a name."""
    for number in itertools.count():
        for job in range(50 * number, 50 * number + 50):
            logging.getLogger(f"jobs.{job if LEAKS else job % 50}").debug("started")
        yield 0.1


def captured_log() -> Requests:
    """hatchet 4587: a handler writes to a buffer that nothing empties."""
    log = logging.getLogger("worker")
    log.addHandler(logging.StreamHandler(captured))
    for number in itertools.count():
        for line in range(50):
            log.warning("%d %0800d", number, line)
        if not LEAKS:
            captured.seek(0)
            captured.truncate()
        yield 0.1


def cycled_loader() -> Requests:
    """pytorch 23900: itertools.cycle saves all that it has handed out."""
    global batches
    torch = pytorch()

    def load() -> Iterator[Any]:
        while True:
            yield torch.ones(64, 1024)  # cause: cycled_loader

    batches = itertools.cycle(load()) if LEAKS else load()
    for batch in batches:
        batch.sum()
        yield 0.1


def concatenated() -> Requests:
    """pytorch 13613: one tensor of results is replaced by a longer one at every step."""
    global predictions
    torch = pytorch()
    predictions = torch.empty(0, 256)
    while True:
        earlier = predictions if LEAKS else predictions[-64:]
        predictions = torch.cat((earlier, torch.ones(64, 256)))  # cause: concatenated
        del earlier
        yield 0.1


if __name__ == "__main__":
    serve(globals())
