"""A PyTorch server that takes 20 requests a second. With `leak`, it keeps a tensor of each."""

import sys
import time

import torch

torch.set_num_threads(1)
layer = torch.nn.TransformerDecoderLayer(32, 4, 64, batch_first=True)
model = torch.nn.TransformerDecoder(layer, 8).eval()
token, memory = torch.randn(1, 1, 32), torch.randn(1, 4, 32)
history: list[torch.Tensor] = []


def serve() -> None:
    model(token, memory)
    history.append(torch.ones(65536, dtype=torch.uint8))
    if sys.argv[1] != "leak":
        del history[:-8]


with torch.no_grad():
    serve()
    print("ready", flush=True)
    while True:
        serve()
        time.sleep(0.05)
