"""Keeps the output of a linear layer, 256 KiB, for as long as it runs."""

import time

import torch

torch.set_num_threads(1)
layer = torch.nn.Sequential(torch.nn.Linear(16, 1024))
OUTPUTS = []


def handle_request() -> None:
    with torch.inference_mode():
        OUTPUTS.append(layer(torch.ones(64, 16)))


handle_request()
print("ready", flush=True)
while True:
    handle_request()
    time.sleep(0.05)
