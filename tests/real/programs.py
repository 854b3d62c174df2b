"""Where `make test-real` installed the real programs."""

import os
from pathlib import Path


def environment() -> Path:
    if not (path := os.environ.get("MEMSCOPE_REAL")):
        raise AssertionError("MEMSCOPE_REAL names no environment: run `make test-real`")
    return Path(path)


def program(name: str) -> Path:
    return environment() / "bin" / name


def python_home(version: str) -> Path:
    return environment().with_name(f"python-{version}")
