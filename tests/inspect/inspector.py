"""Runs `memscope-bpf inspect`."""

import json
import subprocess
from pathlib import Path
from typing import Any

from settings import TRACER

Inspection = dict[str, Any]
DEVICE_TYPES = {"TORCH_CUDA": "cuda", "PTA": "npu"}


def inspect(pid: int, *arguments: object, **options: Any) -> Inspection:
    """The report, with only this process's rows under "retained". Options are Popen's."""
    command = [str(word) for word in (TRACER, "inspect", "-p", pid, "--json", *arguments)]
    run = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if run.returncode:
        raise RuntimeError(f"status {run.returncode}: {run.stderr}")
    report: Inspection = json.loads(run.stdout)
    report["declined"] = {row["part"]: row["reason"] for row in report["not_inspected"]}
    report["retained"] = [row for row in report["retained"] if row["pid"] == pid]
    for row in report["retained"]:
        row["device_type"] = DEVICE_TYPES.get(row["event_type"], "cpu")
        row["saved_by_autograd"] = row["saved_by"] == "autograd"
        row["shape"] = row["shape"] and json.loads(row["shape"])
        row["types"] = row["types"].split(", ") if row["types"] else []
    return report


def saved_readings(trace: Path, kind: str) -> list[dict[str, Any]]:
    lines = map(json.loads, trace.read_text().splitlines())
    return [line["attr"] for line in lines if line.get("reading") == kind]
