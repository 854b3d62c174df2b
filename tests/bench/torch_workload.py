"""Runs under the real PyTorch. For each line "WATCHER N", prints the nanoseconds of N passes."""

import os
import sys
import time
from contextlib import AbstractContextManager, nullcontext

import torch

LAYERS, WIDTH, HEADS, TOKENS = 6, 512, 8, 16


def watcher(name: str) -> AbstractContextManager:
    if name == "profiler":
        return torch.profiler.profile(profile_memory=True, with_stack=True)
    if name == "memray":
        # Last on the path, so that its environment replaces nothing of PyTorch's.
        sys.path.append(sys.argv[1])
        import memray  # type: ignore[import]

        nowhere = memray.FileDestination(os.devnull, overwrite=True, compress_on_exit=False)
        return memray.Tracker(destination=nowhere, native_traces=True)
    return nullcontext()


def main() -> None:
    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, LAYERS).eval()
    tokens = torch.randn(1, TOKENS, WIDTH)

    def infer(passes: int) -> int:
        started = time.monotonic_ns()
        for _ in range(passes):
            model(tokens)
        return time.monotonic_ns() - started

    print("ready", flush=True)
    for name, passes in map(str.split, sys.stdin):
        with torch.inference_mode(), watcher(name):
            # A watcher is slow on stacks that it has not met before.
            infer(int(passes))
            nanoseconds = infer(int(passes))
        print(nanoseconds, flush=True)


if __name__ == "__main__":
    main()
