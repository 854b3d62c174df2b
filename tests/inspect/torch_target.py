"""Runs each line of its input, a JSON string of Python code, and answers with its `result`."""

import json
import sys
import warnings

import torch


def storage_of(tensor):
    storage = tensor.untyped_storage()
    return [storage.data_ptr(), storage.nbytes()]


def saved_by(tensor):
    """The storages that a graph keeps, by what its nodes show to Python."""
    found: dict[int, int] = {}
    seen, todo = set(), [tensor.grad_fn]
    while todo:
        node = todo.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        todo += [after for after, _ in node.next_functions]
        for name in dir(node):
            if name.startswith("_saved_") or name in ("variable", "saved_tensors"):
                value = getattr(node, name)
                for saved in value if isinstance(value, tuple) else [value]:
                    if isinstance(saved, torch.Tensor):
                        found.update([storage_of(saved)])
    return sorted(item for item in found.items() if item[1])


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("ready", flush=True)
    for line in sys.stdin:
        exec(json.loads(line), globals())
        print(json.dumps(globals().pop("result", None)), flush=True)


main()
