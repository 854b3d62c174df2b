"""Runs under the real PyTorch. Obeys one command a line, and answers each with one line."""

import sys

import torch

tensors: dict[int, torch.Tensor] = {}


def keep(tensor: torch.Tensor) -> str:
    tensors[tensor.data_ptr()] = tensor
    return str(tensor.data_ptr())


def obey(command: str, *arguments: str) -> str:
    if command == "empty":
        dtype, *shape = arguments
        return keep(torch.empty([int(size) for size in shape], dtype=getattr(torch, dtype)))
    if command == "multiply":
        return keep(tensors[int(arguments[0])] @ tensors[int(arguments[1])])
    if command == "drop":
        del tensors[int(arguments[0])]
        return "dropped"
    raise ValueError(command)


if __name__ == "__main__":
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            print(obey(*line.split()), flush=True)
        except RuntimeError as error:
            print("caught", str(error).splitlines()[0], flush=True)
