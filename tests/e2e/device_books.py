"""What the tests of providers and of both drivers' totals share."""

import json
import os
import subprocess

from settings import ROOT
from traces import pick

BASELINE, POOLS, TRACED = "there at the attach", "added to caching pools", "other traced blocks"
UNEXPLAINED = "unexplained"


def make(*goals):
    """Objects depend on their flags, so BUILD is spelt as it was for them."""
    build = os.environ.get("MEMSCOPE_BUILD", "build")
    words = [str(goal).replace("$(BUILD)", build) for goal in goals]
    subprocess.run(["make", "-s", f"BUILD={build}", *words], cwd=ROOT, check=True)


def last_books(trace, device=0):
    """The last total's attributes, and its parts as {(module, name): bytes}."""
    parts: dict[tuple, int] = {}
    books = None
    for line in trace.of_type("reading", device=device):
        if line["reading"] == "part":
            parts[line["attr"].get("module"), line["attr"]["name"]] = line["attr"]["bytes"]
        elif line["reading"] == "total":
            assert sum(parts.values()) == line["attr"]["bytes"], (parts, line)
            books, parts = (line["attr"], parts), {}
    return books


def device_users(trace):
    return [
        (line["device"], *pick(line["attr"], "user_pid", "size"))
        for line in trace.of_type("event", event_type="OOM_DEVICE_USER")
    ]


def report_of(test, trace):
    path = test.directory / "trace.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in trace.records))
    run = test.run_tracer("report", "--json", path)
    test.assertEqual(run.returncode, 0, run.stderr)
    return json.loads(run.stdout)
