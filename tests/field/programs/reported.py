"""More causes, each modelled on the public report that it names."""

import asyncio
import collections
import ctypes
import functools
import itertools
import random
from concurrent.futures import Future
from typing import Any

import numpy
from pace import LEAKS, Requests, serve

outputs: dict[int, Future[Any]] = {}
activations: list[Any] = []
errors: collections.deque[Any] = collections.deque()
series: dict[tuple[str, str], Any] = {}
model: Any = None


def pytorch() -> Any:
    import torch

    torch.set_num_threads(1)
    return torch


def aborted_requests() -> Requests:
    """vllm-omni 6462: only a client that waits for its result takes it out."""
    torch = pytorch()
    for number in itertools.count():
        outputs[number] = Future()
        outputs[number].set_result(torch.ones(3, 256, 256))  # cause: aborted_requests
        if random.random() > 0.15 or not LEAKS:
            del outputs[number]
        yield 0.1


def forward_hook() -> Requests:
    """opacus 176: a hook saves activations for a backward pass that never comes."""
    torch = pytorch()
    net = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
    for layer in net[1:]:
        layer.register_forward_hook(lambda _, inputs, __: activations.append(inputs[0]))
    while True:
        with torch.no_grad():
            net(torch.randn(64, 256))  # cause: forward_hook
        if not LEAKS:
            activations.clear()
        yield 0.1


def kept_traceback() -> Requests:
    """pytorch 10348: an exception's traceback keeps the variables of its frames."""
    torch = pytorch()

    def step() -> None:
        batch = torch.ones(128, 1024)  # cause: kept_traceback
        if random.random() < 0.3:
            raise ValueError(f"{len(batch)} rows are too many")

    while True:
        try:
            step()
        except ValueError as error:
            errors.append(error if LEAKS else str(error))
        yield 0.1


def gradient_graph() -> Requests:
    """pytorch 71068: with create_graph, each gradient keeps the graphs of all steps before."""
    global model
    torch = pytorch()
    model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.Tanh())
    while True:
        model(torch.randn(128, 128)).square().sum().backward(create_graph=LEAKS)
        yield 0.1


def saved_tensor_hooks() -> Requests:
    """pytorch 115255: a hook that returns an output itself makes a cycle inside autograd."""
    torch = pytorch()
    net = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.ReLU())
    pack = (lambda tensor: tensor) if LEAKS else (lambda tensor: tensor.detach())
    while True:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            net(torch.randn(64, 64))  # cause: saved_tensor_hooks
        yield 0.1


def metric_labels() -> Requests:
    """litellm 12159: a histogram has a label with the user's id."""
    for number in itertools.count():
        for user in range(20 * number, 20 * number + 20):
            buckets = series.setdefault(("chat", str(user if LEAKS else user % 50)), {})
            buckets.update({f"le={2**i}": random.random() for i in range(12)})
        yield 0.05


class Checker:
    def __init__(self) -> None:
        self.lines = [f"{i:080d}" for i in range(1000)]

    def count(self) -> int:
        return len(self.lines)

    cached_count = functools.cache(count)


def cached_method() -> Requests:
    """flake8 1573: the cache of a method has `self` in its keys."""
    while True:
        count: Any = Checker().cached_count if LEAKS else Checker().count
        count()
        yield 0.1


def pending_tasks() -> Requests:
    """aiokafka 444: of two tasks that race, the loser is never cancelled."""
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def watch(message: bytes) -> bytes:
        await stop.wait()
        return message

    async def receive() -> None:
        tasks = [
            loop.create_task(job)
            for job in (watch(b"x" * 50_000 + random.randbytes(4)), asyncio.sleep(0))
        ]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not LEAKS:
            tasks[0].cancel()

    while True:
        loop.run_until_complete(receive())
        yield 0.05


def missing_decref() -> Requests:
    """sunpy 462: an extension takes a reference to its argument, and never drops it."""
    while True:
        image = ctypes.py_object(numpy.ones((256, 256)))
        ctypes.pythonapi.Py_IncRef(image)
        if not LEAKS:
            ctypes.pythonapi.Py_DecRef(image)
        yield 0.1


if __name__ == "__main__":
    random.seed(1)
    serve(globals())
