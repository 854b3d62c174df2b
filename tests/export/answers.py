"""The base class of the tests of `report` and `diff`."""

import json
from pathlib import Path

from scripted import ExportTest, Script

FIXTURES = Path(__file__).resolve().parent / "fixtures"
SECOND = 10**9


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def top_function(row):
    frames = row["stack"]["native"] + row["stack"]["python"]
    return frames[0]["function"] if frames else None


def step(script, number, start, end, body):
    """Calls `body` inside a `step start` range."""
    script.begin_range(start, "step start", number, step=number)
    body()
    script.end_range(end, number, step=number)


def operator(script, time, name, body=lambda: None, family="ATEN", **attr):
    script.event(time, "OP_LAUNCH", f"{family}_START", name, device=0, attr=attr)
    body()
    script.event(script.time + 1, "OP_LAUNCH", f"{family}_END", name, device=0)


class AnswerTest(ExportTest):
    def answer(self, command, *arguments, status=0, **options):
        words = [
            self.saved(word, f"{i}.jsonl") if isinstance(word, Script) else word
            for i, word in enumerate(arguments)
        ]
        run = self.run_tool(command, *map(str, words), **options)
        self.assertEqual(run.returncode, status, run.stderr)
        self.stderr = run.stderr
        return run.stdout

    def report(self, *arguments, **options):
        return json.loads(self.answer("report", "--json", *arguments, **options))

    def diff(self, *arguments, **options):
        return json.loads(self.answer("diff", "--json", *arguments, **options))

    def written(self, content, name="input"):
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def assert_refused(self, pattern, *arguments, status=1, command="report", **options):
        self.assertEqual(self.answer(command, *arguments, status=status, **options), "")
        self.assertEqual(len(self.stderr.splitlines()), 1, self.stderr)
        self.assertRegex(self.stderr, pattern)
