"""Habits of programs that use PyTorch on the CPU."""

import collections
import functools
import gc
import itertools
import random
from typing import Any

import torch
from pace import LEAKS, Requests, clock, serve
from standins import Pool
from torch import nn
from torch.utils.data import DataLoader, Dataset

kept: collections.deque[Any] = collections.deque(maxlen=None if LEAKS else 8)
recent: collections.deque[Any] = collections.deque(maxlen=2000)
entries: collections.OrderedDict[int, Any] = collections.OrderedDict()
total: Any = 0


def summed_loss() -> Requests:
    global total
    layers = [nn.Sequential(nn.Linear(256, 256), nn.ReLU()) for _ in range(8)]
    net = nn.Sequential(*layers, nn.Linear(256, 256))
    while True:
        wanted = torch.zeros(64, 256)
        output = net(torch.randn(64, 256))  # cause: summed_loss
        loss = nn.functional.mse_loss(output, wanted)
        total = total + (loss if LEAKS else loss.item())
        yield 0.1


def bursts() -> Requests:
    net = nn.Linear(64, 1024)
    for number in itertools.count(1):
        with torch.inference_mode():
            kept.append(net(torch.randn(64, 64)))  # cause: bursts
        yield 0.025 if number % 60 else 6.5


def small_operators() -> Requests:
    layer = nn.TransformerDecoderLayer(32, 4, 64, batch_first=True)
    model = nn.TransformerDecoder(layer, 8).eval()
    token, memory = torch.randn(1, 1, 32), torch.randn(1, 4, 32)
    while True:
        with torch.no_grad():
            for _ in range(20):
                model(token, memory)
        kept.append(torch.empty(65536, dtype=torch.uint8))  # cause: small_operators
        yield 0.1


class Request:
    def __init__(self) -> None:
        self.pixels = torch.ones(128, 1024)  # cause: cycle
        self.hasher = functools.partial(id, self if LEAKS else None)


def cycle() -> Requests:
    """Requests in flight reach the oldest generation, which a busy server seldom collects."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(700, 10, 10**6)
    running: collections.deque[Request] = collections.deque(maxlen=5)
    while True:
        running.append(Request())
        gc.collect(1)
        yield 0.1


def beside_full_cache() -> Requests:
    recent.extend(torch.ones(256) for _ in range(2000))
    while True:
        recent.append(torch.ones(256))
        kept.append(torch.ones(128, 1024))  # cause: beside_full_cache
        yield 0.1


@functools.lru_cache(maxsize=None if LEAKS else 32)
def grid(batch: int, length: int) -> Any:
    return torch.zeros(batch, length, dtype=torch.int32)  # cause: cache_by_shape


def cache_by_shape() -> Requests:
    net = nn.Linear(128, 128)
    while True:
        with torch.inference_mode():
            grid(random.randint(1, 64), random.randint(1, 4096))
            net(torch.randn(32, 128))
        yield 0.05


def pinning_views() -> Requests:
    encoder = nn.Linear(64, 256)
    entries.update((-i, torch.ones(16, 256)) for i in range(1, 513))
    for number in itertools.count():
        with torch.inference_mode():
            batch = encoder(torch.randn(512, 64))  # cause: pinning_views
        entries.popitem(last=False)
        entries[number] = batch[:16] if LEAKS else batch[:16].clone()
        yield 0.1


def host_beside_npu() -> Requests:
    npu = Pool("npu")
    while True:
        npu.give(npu.take(1 << 20))
        kept.append(torch.ones(128, 1024))  # cause: host_beside_npu
        yield 0.1


def job_that_ends() -> Requests:
    """It dies of an exception, and Python's own exit frees what it kept."""
    net = nn.Linear(64, 1024)
    while clock.share_gone() < 0.8:
        with torch.inference_mode():
            kept.append(net(torch.randn(64, 64)))  # cause: job_that_ends
        yield 0.1
    raise RuntimeError("the job fails")


def old_engines() -> Requests:
    """All that it keeps is older than the attach."""
    net = nn.Linear(64, 64)
    for _ in range(3):
        weights = torch.ones(8 << 20)
        kept.append(lambda held=weights: held)
    del weights
    while True:
        with torch.inference_mode():
            net(torch.randn(8, 64))
        yield 0.1


def kernels_by_shape() -> Requests:
    """oneDNN keeps code and descriptors for each new shape."""
    net = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1))
    while True:
        shape = (random.randint(20, 60), random.randint(20, 90)) if LEAKS else (40, 55)
        with torch.inference_mode():
            net(torch.randn(2, 16, *shape))
        yield 0.2


class Paths(Dataset):
    """Reading a list writes to its members' reference counts; reading one string does not."""

    def __init__(self) -> None:
        paths = [f"{i:0400d}" for i in range(400_000)]
        self.paths = paths if LEAKS else "".join(paths)
        self.stride = 100 if LEAKS else 40_000

    def __len__(self) -> int:
        return 4000

    def __getitem__(self, index: int) -> Any:
        return torch.tensor(len(self.paths[index * self.stride : (index + 1) * self.stride]))


def forked_loader() -> Requests:
    for _ in DataLoader(Paths(), batch_size=8, num_workers=1):
        yield 0.1


if __name__ == "__main__":
    random.seed(1)
    torch.set_num_threads(1)
    serve(globals())
