"""A PyTorch process for inspecting.py, which sends it one request a line."""

import os
import sys
import threading
import time

import torch

MIB = 1 << 20


class Session:
    def __init__(self, number: int) -> None:
        self.tokens = [1000 + number, 2000 + number]
        self.name = f"user {number}"


sessions: list[Session] = []
tensors: list[object] = []
steps = 0


def work() -> None:
    global steps
    model = torch.nn.Linear(256, 256)
    with torch.no_grad():
        while True:
            batch = {str(i): [torch.zeros(8)] for i in range(50)}
            model(torch.randn(len(batch), 256))
            steps += 1


torch.set_num_threads(1)
tensors += [torch.ones(1, 4, 512, 16, dtype=torch.float16) for _ in range(600)]
print("ready", flush=True)
for line in sys.stdin:
    request, amount = line.split()
    if request == "objects":  # five to a session
        sessions += [Session(number) for number in range(int(amount) // 5)]
    elif request == "tensors":
        tensors += [torch.ones(4 * MIB, dtype=torch.uint8) for _ in range(int(amount) // 4)]
    elif request == "work":
        os.sched_setaffinity(0, {int(amount)})
        threading.Thread(target=work, daemon=True).start()
    print(steps, time.monotonic_ns(), flush=True)
