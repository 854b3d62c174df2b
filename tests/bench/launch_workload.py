"""A host thread that does little but launch small operators, as an accelerator server's does.

Given a number of steps, it answers with their CPU time and then the time of each, in nanoseconds.
A second word names a profiler to run them under.
"""

import sys
import time

import torch
from torch_workload import watcher

LEAK_EVERY = 20
LEAK_BYTES = 65536

torch.set_num_threads(1)
layer = torch.nn.TransformerDecoderLayer(32, 4, 64, batch_first=True)
model = torch.nn.TransformerDecoder(layer, 8).eval()
token, memory = torch.randn(1, 1, 32), torch.randn(1, 4, 32)
history: list[torch.Tensor] = []


def step(number: int) -> int:
    started = time.monotonic_ns()
    model(token, memory)
    if number % LEAK_EVERY == 0:
        history.append(torch.empty(LEAK_BYTES, dtype=torch.uint8))
    return time.monotonic_ns() - started


def main() -> None:
    step(1)
    print("ready", flush=True)
    done = 0
    for count, *name in map(str.split, sys.stdin):
        started = time.thread_time_ns()
        with watcher("".join(name)):
            times = [step(done + number) for number in range(int(count))]
        done += len(times)
        print(time.thread_time_ns() - started, *times, flush=True)


with torch.no_grad():
    main()
