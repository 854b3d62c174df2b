"""Sampled Python spans share their times, and must still nest as the calls did."""

import json
import random
import sqlite3
from contextlib import closing
from decimal import Decimal

from scripted import BASE, ORIGIN, ExportTest, Script

PERIOD = 1_000_000


def depths(spans):
    """Insight's rule (ParseThreadPythonTrace), for (name, start, end) in the order of starts."""
    ends: list[int] = []
    found = {}
    for name, start, end in spans:
        while ends and ends[-1] < start:
            ends.pop()
        found[name] = len(ends)
        ends.append(end)
    return found


def sampled_calls(seed, **options):
    """Writes spans as the tracer does: as they end, innermost first. Returns their true places."""
    script, chance = Script(**options), random.Random(seed)
    truth: dict[str, tuple[int, int, int]] = {}
    script.malloc(1, BASE, 1)
    starts: list[int] = []
    for time in range(PERIOD, 301 * PERIOD, PERIOD):
        is_last = time == 300 * PERIOD
        kept = 0 if is_last else chance.randint(0, len(starts))
        while len(starts) > kept:
            name, start = f"call {len(truth)}", starts.pop()
            truth[name] = len(starts), start, time
            script.span(name, start, time)
        starts += [time] * (0 if is_last else chance.randint(0, 4))
    return script, truth


class Spans(ExportTest):
    def in_insight(self, script):
        """Insight leaves the order of ties open, so this takes the worst."""
        times = f"`StartTime(ns)` - {ORIGIN}, `EndTime(ns)` - {ORIGIN}"
        sql = f"SELECT FuncInfo, {times} FROM python_trace_100 ORDER BY 2, rowid DESC"
        with closing(sqlite3.connect(self.export("insight", script, "memscope_dump_1.db"))) as db:
            return db.execute(sql).fetchall()

    def in_perfetto(self, script):
        text = self.export("perfetto", script, "trace.json").read_text()
        entries = json.loads(text, parse_float=lambda us: int(Decimal(us) * 1000))["traceEvents"]
        spans = [(e["name"], e["ts"], e["ts"] + e["dur"]) for e in entries if e["ph"] == "X"]
        return sorted(spans, key=lambda span: span[1])

    def test_every_call_has_its_depth_and_keeps_its_times(self):
        for read in (self.in_insight, self.in_perfetto):
            # The reader streams a trace with events, and sorts any other.
            for seed, emit in enumerate((["event", "python_trace"], ["python_trace"])):
                script, truth = sampled_calls(seed, emit=emit)
                spans = read(script)
                self.assertEqual(depths(spans), {name: at[0] for name, at in truth.items()})
                for name, start, end in spans:
                    depth, true_start, true_end = truth[name]
                    self.assertIn(start - true_start, range(depth + 2))
                    self.assertEqual(end, true_end)

    def test_a_guessed_end_gives_way_to_the_next_call(self):
        script = Script()
        script.malloc(1, BASE, 1)
        for span in [("inner", 20, 100), ("before", 10, 100), ("after", 90, 190)]:
            script.span(*span)
        expected = [("before", 10, 90), ("inner", 20, 90), ("after", 91, 190)]
        self.assertEqual(self.in_insight(script), expected)

    def test_calls_shorter_than_their_depth_still_nest(self):
        script = Script()
        script.malloc(1, BASE, 1)
        for name in "cba":
            script.span(name, 10, 11)
        script.span("d", 11, 12)
        self.assertEqual(depths(self.in_insight(script)), {"a": 0, "b": 1, "c": 2, "d": 0})

    def test_processes_do_not_move_each_others_spans(self):
        script = Script(100, 200)
        script.span("a", 10, 20)
        script.pid = 200
        script.span("b", 10, 20)
        self.assertEqual(self.in_perfetto(script), [("a", 10, 20), ("b", 10, 20)])
