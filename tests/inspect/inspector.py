"""The one place that knows how an inspection is taken."""

import json
import subprocess
from typing import Any

from settings import BUILD

Inspection = dict[str, Any]


def command(pid: int) -> list[str]:
    return [str(BUILD / "inspect/inspect-json"), str(pid)]


def inspect(pid: int, **options: Any) -> Inspection:
    """What holds the process's memory, with the rows under "retained". Options are Popen's."""
    run = subprocess.run(command(pid), capture_output=True, text=True, check=False, **options)
    if run.returncode:
        raise RuntimeError(f"status {run.returncode}: {run.stderr}")
    inspection: Inspection = json.loads(run.stdout)
    return inspection
