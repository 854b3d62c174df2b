"""What tracing costs real inference, in the environment that `make test-real` uses."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from child import CACHE, PATIENCE_S, REAL_PYTHON, BenchError, start, start_ready
from rounds import interleave, median_ratio
from verdict import Verdict, at_most
from watchers import tracing

HERE = Path(__file__).resolve().parent
MIN_TOKEN_RATIO = 0.99
MAX_TORCH_RATIO = 1.10
TOKENS = 128
UNTRACED, TRACED = "untraced", "memscope-bpf"
WRITE_MODEL = "import pathlib, sys, tiny_model; tiny_model.write(pathlib.Path(sys.argv[1]))"


def real_program(name: str) -> Path:
    path = REAL_PYTHON.with_name(name)
    if not path.exists():
        raise BenchError(f"there is no {path}; run `make real-environment`")
    return path


def traced(pid: int, run: Callable[[], float], records: list[dict], named: str = "") -> float:
    """Leaves the trace in `records`. Timing waits for the text `named` in it, if given."""
    with tempfile.TemporaryDirectory() as directory:
        trace = Path(directory, "trace.jsonl")
        with tracing(pid, trace) as tracer:
            if named:
                # The tracer first spends about a second on a large library's names.
                run()
                tracer.await_text(named, trace)
            figure = run()
        records[:] = map(json.loads, trace.read_bytes().splitlines())
    if records[-1]["lost"]:
        raise BenchError(f"the tracer lost {records[-1]['lost']} records, which made it cheaper")
    return figure


def print_rows(results: dict[str, list[float]], unit: str) -> None:
    for name, row in results.items():
        spread = f"{min(row):.1f}-{max(row):.1f}"
        ratio = median_ratio(row, results[UNTRACED])
        print(f"  {name:<22}{median(row):>8.1f} {unit}{spread:>18}{ratio:>8.3f} x untraced")


def complete(port: int) -> float:
    """Returns tokens a second, by the server's own clock."""
    # Random weights emit random bytes, which the server could not return as JSON.
    request = {"prompt": "memory", "n_predict": TOKENS, "grammar": "root ::= [a-z]+"}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        connection.request("POST", "/completion", json.dumps({**request, "ignore_eos": True}))
        answer = json.load(connection.getresponse())
    if answer.get("tokens_predicted") != TOKENS:
        raise BenchError(f"llama-server answered {answer}")
    return answer["timings"]["predicted_per_second"]


def llama(rounds: int, requests: int) -> list[Verdict]:
    print("llama-server on one thread, with a tiny model and the default probes")
    print(f"(medians of {rounds} interleaved rounds of {requests} requests for {TOKENS} tokens)\n")
    records: list[dict] = []
    with tempfile.NamedTemporaryFile(suffix=".gguf") as model:
        writer = [sys.executable, "-B", "-c", WRITE_MODEL, model.name]
        subprocess.run(writer, cwd=HERE.with_name("real"), check=True)
        command = (real_program("llama-server"), "-m", model.name, "-c", 512, "-t", 1)
        with start(*command, "--host", "127.0.0.1", "--port", 0, "--offline") as server:
            server.await_text("all slots are idle")
            port = int(re.findall(r"listening on http://127\.0\.0\.1:(\d+)", server.said())[-1])
            complete(port)

            def serve() -> float:
                return median(complete(port) for _ in range(requests))

            runs: dict[str, Callable[[], float]] = {
                UNTRACED: serve,
                TRACED: partial(traced, server.pid, serve, records),
            }
            results = interleave(runs, rounds)
    if not any("ggml" in record["probes"] for record in records if record["type"] == "process"):
        raise BenchError("llama-server was not probed")
    print_rows(results, "tokens/s")
    print(f"  The last round's trace has {records[-1]['events']:,} events.")
    ratio = median_ratio(results[TRACED], results[UNTRACED])
    target = f">= {MIN_TOKEN_RATIO}"
    return [Verdict("tokens a second", f"{ratio:.3f} times", target, ratio >= MIN_TOKEN_RATIO)]


def judge_stacks(records: list[dict]) -> Verdict:
    stacks = [record for record in records if record["type"] == "stack"]
    whole = {stack["id"] for stack in stacks if stack["native"] and stack["python"]}
    tensors = [record.get("stack") for record in records if record.get("event") == "MALLOC"]
    count = sum(stack in whole for stack in tensors)
    figure = f"{count:,} of {len(tensors):,}"
    return Verdict("tensors with both stacks", figure, "all", 0 < count == len(tensors))


def memray_paths() -> list[Path]:
    """The workloads' optional argument."""
    paths = [path.parent for path in CACHE.glob("memray/lib/*/site-packages/memray")]
    if not paths:
        print("  *** memray NOT MEASURED: `make bench` needs micromamba to install it ***")
    return paths


def pytorch(rounds: int, passes: int) -> list[Verdict]:
    print("PyTorch's TransformerEncoder: 6 layers, width 512, 16 tokens, one thread")
    print(f"(medians of {rounds} interleaved rounds of {passes} passes)\n")
    records: list[dict] = []
    memray = memray_paths()
    with start_ready(real_program("python"), HERE / "torch_workload.py", *memray) as workload:

        def infer(watcher: str) -> float:
            return workload.ask(f"{watcher} {passes}")[0] / passes / 1e6

        runs: dict[str, Callable[[], float]] = {
            UNTRACED: partial(infer, "none"),
            TRACED: partial(traced, workload.pid, partial(infer, "none"), records, '"MALLOC"'),
            "PyTorch's profiler": partial(infer, "profiler"),
        }
        if memray:
            runs["memray --native"] = partial(infer, "memray")
        results = interleave(runs, rounds)
    print_rows(results, "ms a pass")
    print("  What the others spend on their results afterwards is left out.")
    ratio = median_ratio(results[TRACED], results[UNTRACED])
    return [at_most("time against untraced", ratio, MAX_TORCH_RATIO), judge_stacks(records)]
