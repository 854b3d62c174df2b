"""The base of the tests of holders. A target sets itself up, says "ready" and waits."""

import os
import subprocess
import tempfile
import textwrap
import unittest
from pathlib import Path

from harness import Program

MINORS = range(9, 15)
TARGETS = Path(__file__).resolve().with_name("targets")
# Importing PyTorch on a busy machine takes longer than anything else.
PATIENCE = 300
WAIT = '\nimport sys\nprint("ready", flush=True)\nsys.stdin.read()\n'


def home(name):
    """One of the environments that `make test-inspect` installs."""
    if not (path := os.environ.get("MEMSCOPE_REAL")):
        raise AssertionError("MEMSCOPE_REAL names no environment: run `make test-inspect`")
    return Path(path).with_name(name)


def python(minor):
    return home(f"python-3.{minor}") / "bin/python"


def rows_of(inspection, *kinds):
    return {row["path"]: row for row in inspection["retained"] if row["kind"] in kinds}


def bytes_under(inspection, holder):
    paths = (f"{holder}.", f"{holder}[")
    rows = inspection["retained"]
    return sum(row["bytes"] for row in rows if f"{row['path']}.".startswith(paths))


class Target(Program):
    def answer(self, timeout=PATIENCE):
        return super().answer(timeout)


class HolderCase(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *command, **options):
        pipe, words = subprocess.PIPE, [str(word) for word in command]
        process = subprocess.Popen(words, stdin=pipe, stdout=pipe, bufsize=0, **options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return Target(process)

    def run_tool(self, *command):
        subprocess.run([str(word) for word in command], check=True)

    def write(self, name, source):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def run_source(self, interpreter, source, **options):
        script = self.write("script.py", textwrap.dedent(source) + WAIT)
        return self.start(interpreter, script, **options)
