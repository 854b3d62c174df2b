"""Runs under the real PyTorch for CUDA. Each line is a function and its arguments, in JSON."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import setproctitle
import torch

DEVICES = (0, 1)
tensors: dict[int, torch.Tensor] = {}
# A thread for each device, which selects it once. After a late attach no call names it again.
threads = [ThreadPoolExecutor(1, "", torch.cuda.set_device, (device,)) for device in DEVICES]


def empty(device: int, size: int) -> int | None:
    try:
        tensor = threads[device].submit(allocate, size).result()
    except RuntimeError as error:
        assert "out of memory" in str(error) or isinstance(error, torch.OutOfMemoryError), error
        return None
    tensors[tensor.data_ptr()] = tensor
    return tensor.data_ptr()


def allocate(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def drop(address: int) -> None:
    del tensors[address]


def empty_cache() -> None:
    torch.cuda.empty_cache()


def set_variable(name: str, value: str) -> None:
    os.environ[name] = value


def statistics() -> list[dict[str, int]]:
    return [torch.cuda.memory_stats(device) for device in DEVICES]


def segments() -> object:
    return torch.cuda.memory._snapshot()["segments"]


def memory_info(device: int) -> tuple[int, int]:
    return torch.cuda.mem_get_info(device)


def call_driver(name: str, *arguments: int | str) -> int:
    """Passes "out" as a word to fill, and other text as the bytes that it spells in hex."""
    out = ctypes.c_uint64()
    values = [
        ctypes.c_uint64(a)
        if isinstance(a, int)
        else ctypes.byref(out)
        if a == "out"
        else bytes.fromhex(a)
        for a in arguments
    ]
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*values)
    assert status == 0, (name, status)
    return out.value


if __name__ == "__main__":
    # As vLLM's workers do.
    setproctitle.setproctitle("worker")
    os.environ["CUDA_VISIBLE_DEVICES"] = "5,3"
    print("ready", flush=True)
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        print(json.dumps(globals()[function](*arguments)), flush=True)
