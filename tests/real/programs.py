"""Where `make test-real` installed the real programs."""

import os
from pathlib import Path


def program(name: str) -> Path:
    if not (environment := os.environ.get("MEMSCOPE_REAL")):
        raise AssertionError("MEMSCOPE_REAL names no environment: run `make test-real`")
    return Path(environment, "bin", name)
