"""Runs under the real PyTorch: an inference loop that leaks, and a step of training."""

import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 512))
history: list[object] = []


@torch.no_grad()
def infer() -> None:
    for _ in range(50):
        batch = torch.randn(8, 64)
        history.append(model(batch))  # the leak


def train() -> None:
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.randn(8, 64)).sum().backward()
    optimizer.step()
    history.append(optimizer)


if __name__ == "__main__":
    infer()
    print("ready", flush=True)
    for line in sys.stdin:
        globals()[line.strip()]()
        print("done", flush=True)
