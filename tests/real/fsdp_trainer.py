"""Runs under the real PyTorch: training as rank 0 of two, with collectives that do nothing."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore


def train(version: str) -> None:
    model: torch.nn.Module = torch.nn.Sequential(torch.nn.Linear(64, 256, bias=False))
    if version == "fsdp1":
        model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    else:
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    for _ in range(2):
        model(torch.randn(8, 64)).sum().backward()


if __name__ == "__main__":
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    print("ready", flush=True)
    for line in sys.stdin:
        train(line.strip())
        print("done", flush=True)
