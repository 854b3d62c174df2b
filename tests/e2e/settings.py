"""Where the binaries are, and how patient to be."""

import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = (ROOT / os.environ.get("MEMSCOPE_BUILD", "build")).resolve()
TRACER = Path(os.environ.get("MEMSCOPE_TRACER") or BUILD / "memscope-bpf").absolute()
STANDIN = BUILD / "standin"
GUEST = os.environ.get("MEMSCOPE_GUEST") == "1"
# Only a test that is about to fail waits this long.
TIMEOUT = float(os.environ.get("MEMSCOPE_TIMEOUT", 300 if GUEST else 60))


def scaled(count):
    """The count to use here: emulated guests are about a hundred times slower."""
    return max(count // 100, 1) if GUEST else count


def eventually(condition, what):
    """Polls for a change in the kernel's state, where nothing can be waited on."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(0.001)
