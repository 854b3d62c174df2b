"""Runs one habit of a program until it is killed: PROGRAM HABIT leaking|healthy SECONDS.

A habit is a generator that serves one request, and yields how long to wait for the next. The line
that a verdict should name ends in `# cause: HABIT`.
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

Requests = Iterator[float]
WARM_UP_REQUESTS = 10
LEAKS = sys.argv[2] == "leaking"
SECONDS = float(sys.argv[3])


class Clock:
    def __init__(self) -> None:
        self.start = float("inf")

    def share_gone(self) -> float:
        """Of the time that the program is traced for."""
        return max(0.0, (time.monotonic() - self.start) / SECONDS)


clock = Clock()


def serve(habits: dict[str, Any]) -> None:
    for number, pause in enumerate(habits[sys.argv[1]]()):
        if number == WARM_UP_REQUESTS:
            print("ready", flush=True)
            sys.stdin.readline()
            clock.start = time.monotonic()
        if number >= WARM_UP_REQUESTS:
            time.sleep(pause)
