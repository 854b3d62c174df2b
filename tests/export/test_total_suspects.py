"""Suspects that only the totals show."""

from answers import SECOND, AnswerTest, columns, top_function
from scripted import MIB, Script, native
from served import reading

GIB = 1 << 30


def half_a_minute(read):
    """Calls `read` with the script and the second."""
    script = Script()
    for second in range(31):
        script.at(second * SECOND)
        read(script, second)
    return script


def growing_part(name, **total):
    def read(script, second):
        reading(script, "part", name=name, bytes=8 * second * MIB, count=second + 1)
        reading(script, "total", bytes=(100 + 8 * second) * MIB, cpu_ns=second * SECOND, **total)
        reading(script, "inspection")

    return half_a_minute(read)


class Totals(AnswerTest):
    def test_threads_that_never_end_are_a_leak(self):
        report = self.report(growing_part("thread stacks"), "--fail-on-leak", status=3)
        self.assertEqual(
            columns(report["suspects"], "verdict", "what", "bytes_per_second", "stack"),
            [("leak", "thread stacks", 8 * MIB, None)],
        )
        self.assertIn("Join or detach", report["conclusion"]["text"])

    def test_the_conclusion_says_when_memory_will_run_out(self):
        script = growing_part("native heap in use", limit=8 * GIB, used=8 * GIB - 4800 * MIB)
        self.assertRegex(self.report(script)["conclusion"]["text"], r"\b10 min")

    def test_graphs_that_are_kept_explain_a_rising_driver_total(self):
        def read(script, second):
            stack = script.stack([native("cuGraphInstantiate"), native("capture_step")])
            made = {"made": second, "live": second, "unknown": 0}
            reading(script, "objects", None, 0, stack, kind="graph", **made)
            reading(script, "part", "CUDA", 0, name="unexplained", bytes=16 * second * MIB)
            reading(script, "total", "CUDA", 0, bytes=GIB + 16 * second * MIB)

        first = self.report(half_a_minute(read), "--fail-on-leak", status=3)["suspects"][0]
        self.assertEqual((first["verdict"], first["bytes_per_second"]), ("leak", 16 * MIB))
        self.assertEqual(top_function(first), "cuGraphInstantiate")
        self.assertIn("graph", first["what"] + first["evidence"])
