"""Writes the same random inputs every time, so that even a short run begins with long ones."""

import random
import sys
from pathlib import Path

if __name__ == "__main__":
    for seed in range(64):
        (Path(sys.argv[1]) / f"noise-{seed}").write_bytes(random.Random(seed).randbytes(seed * 9))
