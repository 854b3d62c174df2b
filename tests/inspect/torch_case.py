"""The base of the tests of tensors and pools, which run the readers alone, through torch-json."""

import json
import os
import subprocess
import textwrap
from collections import defaultdict
from pathlib import Path

from harness import Program, TraceTest
from settings import BUILD, STANDIN

TARGET = Path(__file__).with_name("torch_target.py")
# Importing PyTorch on a busy machine takes longer than anything else.
PATIENCE = 300


def environment(name):
    """One of those that `make test-real` installs."""
    if not (path := os.environ.get("MEMSCOPE_REAL")):
        raise AssertionError("MEMSCOPE_REAL names no environment: run `make test-real`")
    return Path(path).with_name(name)


class PatientProgram(Program):
    def answer(self, timeout=PATIENCE):
        return super().answer(timeout)


class Found:
    def __init__(self, output):
        self.lines = defaultdict(list)
        for line in map(json.loads, output.splitlines()):
            self.lines[line.pop("is")].append(line)
        self.by_index = {storage.pop("index"): storage for storage in self.lines["storage"]}
        self.storages = sorted([each["address"], each["bytes"]] for each in self.lines["storage"])
        self.problems = [line["text"] for line in self.lines["problem"]]
        self.pools = {pool.pop("device"): pool for pool in self.lines["pool"]}

    def at(self, address, *keys):
        (storage,) = (each for each in self.lines["storage"] if each["address"] == address)
        return tuple(storage[key] for key in keys)

    def kept_by(self, owner, link):
        links = [
            line for line in self.lines["link"] if (line["from"], line["link"]) == (owner, link)
        ]
        storages = [self.by_index[index] for index in {line["index"] for line in links}]
        return sorted([storage["address"], storage["bytes"]] for storage in storages)

    def objects_of(self, owner):
        return {line["object"] for line in self.lines["object"] if line["from"] == owner}


class TorchCase(TraceTest):
    def start_torch(self, python):
        pipe = subprocess.PIPE
        self.target = PatientProgram(self.start(python, TARGET, stdin=pipe, stdout=pipe, bufsize=0))

    def start_cuda(self, settings=""):
        home = environment("cuda")
        self.environment["LD_LIBRARY_PATH"] = f"{BUILD / 'real'}:{home / 'cuda-compat'}"
        self.environment["PYTORCH_CUDA_ALLOC_CONF"] = settings
        self.start_torch(home / "bin/python")

    def start_npu(self, release):
        home = environment("real")
        self.start_torch(home / "bin/python")
        self.do(f"""
            import ctypes
            ctypes.CDLL("{home}/lib/libc10.so", ctypes.RTLD_GLOBAL)
            library = ctypes.CDLL("{STANDIN}/tensors/{release}/libtorch_npu.so")
            def npu(name, *arguments):
                function = getattr(library, "npu_" + name)
                function.restype = ctypes.c_uint64
                return function(*map(ctypes.c_uint64, arguments))
            def empty(rows, columns, device=0, stream=0, graph=0):
                return npu("empty", rows, columns, device, stream, graph)
        """)

    def do(self, code):
        return json.loads(self.target.ask(json.dumps(textwrap.dedent(code)), PATIENCE))

    def value(self, expression):
        return self.do(f"result = {expression}")

    def read(self, *objects, problems=()):
        self.snapshot = self.directory / "snapshot.pickle"
        command = [BUILD / "inspect/torch-json", self.target.pid, self.snapshot, *objects]
        found = Found(subprocess.check_output(list(map(str, command)), timeout=PATIENCE))
        self.assertEqual(found.problems, list(problems))
        return found
