#!/usr/bin/env python3
"""Traces each case and its healthy twin as a user would, and prints a scorecard.

It fails unless nine in ten have their true cause first, no leaking one concludes `no-leak`, and no
twin concludes `leak`. The traces stay in the build folder, where --replay judges them again.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import CASES, Case
from settings import BUILD, ROOT, STANDIN, TRACER

PROGRAMS = Path(__file__).resolve().parent / "programs"
TRACES = BUILD / "field"
SECONDS = 30
Answer = dict[str, Any]


def trace_path(case: Case, twin: str) -> Path:
    return TRACES / f"{case.name}.{twin}.jsonl.gz"


@contextlib.contextmanager
def running(case: Case, twin: str, directory: str) -> Iterator[subprocess.Popen[str]]:
    home = Path(os.environ["MEMSCOPE_REAL"]).with_name(case.environment)
    is_python = case.program.endswith(".py")
    program = [home / "bin/python", PROGRAMS / case.program] if is_python else [TRACES / "native"]
    variables = {
        "STANDIN": str(STANDIN),
        "STANDIN_PROC_ROOT": directory,
        "TMPDIR": directory,
        "PYTHONPATH": str(ROOT / "tests/real"),
        "LD_PRELOAD": case.preload,
    }
    with (
        open(TRACES / f"{case.name}.{twin}.log", "w") as log,
        subprocess.Popen(
            [*program, case.habit, twin, str(SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | variables,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        try:
            if not process.stdout or process.stdout.readline() != "ready\n":
                raise RuntimeError(f"{case.name} did not start: see {log.name}")
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def record(case: Case, twin: str) -> None:
    """The program waits until the trace has begun. --proc-root only finds the stand-in's books."""
    with tempfile.TemporaryDirectory() as directory, running(case, twin, directory) as target:
        options = ["-p", str(target.pid), "-d", str(SECONDS), "--proc-root", directory]
        with (
            open(TRACES / f"{case.name}.{twin}.summary", "w") as summary,
            open(trace_path(case, twin), "wb") as trace,
            subprocess.Popen(
                [TRACER, *options, *case.options], stdout=subprocess.PIPE, stderr=summary
            ) as tracer,
            subprocess.Popen(["gzip", "-1"], stdin=subprocess.PIPE, stdout=trace) as packer,
        ):
            assert tracer.stdout and packer.stdin and target.stdin
            packer.stdin.write(tracer.stdout.readline())
            print(file=target.stdin, flush=True)
            packer.stdin.writelines(tracer.stdout)
        if tracer.returncode:
            raise RuntimeError(f"the tracer failed on {case.name}: see {summary.name}")


def marked_lines(case: Case) -> set[tuple[str, int]]:
    return {
        (source.name, number)
        for source in PROGRAMS.glob("*.*")
        for number, line in enumerate(source.read_text().splitlines(), 1)
        if case.habit in line.partition(" cause: ")[2].split()
    }


def has_line(case: Case, suspect: Answer) -> bool:
    """Among the first two of the program's own frames, since the innermost may be a wrapper."""
    stack = suspect["stack"] or {"python": [], "native": []}
    frames = [frame for frame in stack["python"] or stack["native"] if frame["file"]]
    own = [(Path(f["file"]).name, f["line"]) for f in frames if "programs/" in f["file"]]
    return not (lines := marked_lines(case)) or bool(lines.intersection(own[:2]))


def has_true_cause(case: Case, answer: Answer) -> bool:
    if not case.verdicts:
        return all(words in answer["conclusion"]["text"] for words in (case.held_by, case.what))
    return any(
        suspect["verdict"] in case.verdicts
        and case.held_by in (suspect["held_by"] or "")
        and re.search(case.what, suspect["what"])
        and has_line(case, suspect)
        for suspect in answer["suspects"][:1]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--quick", action="store_true", help="only those that CI runs")
    parser.add_argument("--jobs", type=int, default=8, help="how many programs run at once")
    parser.add_argument("--replay", action="store_true", help="judge the saved traces")
    asked = parser.parse_args()
    named = [case for name in asked.names for case in CASES if case.name == name]
    cases = [case for case in (named if asked.names else CASES) if case.is_quick or not asked.quick]
    if not cases:
        parser.error("no such case")

    def judge(case: Case, twin: str) -> Answer:
        if not asked.replay:
            record(case, twin)
        return json.loads(
            subprocess.check_output([TRACER, "report", "--json", trace_path(case, twin)])
        )

    right = missed = accused = cleared = 0
    print(f"{'CASE':28}{'CAUSE':7}{'LEAKING':14}{'TWIN':14}FIRST SUSPECT")
    with ThreadPoolExecutor(asked.jobs) as pool:
        runs = [[pool.submit(judge, c, twin) for twin in ("leaking", "healthy")] for c in cases]
        for case, (leaking, healthy) in zip(cases, runs, strict=True):
            answer = leaking.result()
            result, twin = (run.result()["conclusion"]["result"] for run in (leaking, healthy))
            is_right = has_true_cause(case, answer)
            right += is_right
            missed += result == "no-leak" and not case.is_level
            accused += twin == "leak"
            cleared += twin == "no-leak"
            first = [
                f"{s['verdict']}: {s['what']} {s['held_by'] or ''}" for s in answer["suspects"]
            ]
            mark = "first" if is_right else "WRONG"
            print(f"{case.name:28}{mark:7}{result:14}{twin:14}{''.join(first[:1])}", flush=True)
    print(f"{right} of {len(cases)} have the true cause first; {missed} leaking conclude no-leak")
    print(f"{cleared} twins conclude no-leak, and {accused} leak")
    return int(10 * right < 9 * len(cases) or missed > 0 or accused > 0)


if __name__ == "__main__":
    sys.exit(main())
