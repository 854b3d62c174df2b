"""`diff` of two runs and of two steps."""

import random

from answers import SECOND, AnswerTest, columns, operator, step, top_function
from scripted import BASE, MIB, Script, native, python


def run(pid, prefix, kept):
    """The same program, with its ids, directories and addresses moved by `pid`."""
    script = Script(pid)
    jit = native(None, offset=0x7F00_0000 + pid * 4096, module=None)
    frames = {
        "load": ([native("load", module=f"{prefix}/libm.so")], []),
        "grow": (
            [native(None, 0x40, f"{prefix}/libm.so"), jit],
            [python("grow", 9, f"{prefix}/a")],
        ),
    }
    stacks = {name: script.stack(*frames[name]) for name in sorted(frames, reverse=pid > 100)}
    script.malloc(1, BASE + pid * MIB, 1000, "PTA", stack=stacks["load"], owner="PTA@weight")
    for i in range(kept):
        script.malloc(2 + i, BASE + i * 64, 64, "PTA", stack=stacks["grow"], owner="PTA@kv")
    return script


def served(line, leaks, seconds=20):
    """Each request takes a block on one line, which it frees, and one on the next."""
    script = Script()
    brief, kept = (script.stack([], [python("handle", line + i)]) for i in range(2))
    for i in range(10 * seconds):
        script.free(i * SECOND // 10 + 1, script.malloc(i * SECOND // 10, BASE, 64, stack=brief))
        block = script.malloc(script.time + 1, BASE + (i + 1) * MIB, MIB, stack=kept)
        if not leaks:
            script.free(script.time + 1, block)
    return script


def operators(names, sizes=()):
    script = Script()
    for name, size in zip(names, [*sizes, *[0] * len(names)], strict=False):
        operator(script, script.time + 1, name)
        script.event(script.time, "KERNEL_LAUNCH", "KERNEL_LAUNCH", name.upper(), device=0)
        if size:
            script.free(script.time + 2, script.malloc(script.time + 1, BASE, size, "PTA"))
    return script


def longest_common(a, b):
    row = [0] * (len(b) + 1)
    for x in a:
        before = row[:]
        for j, y in enumerate(b):
            row[j + 1] = before[j] + 1 if x == y else max(row[j], before[j + 1])
    return row[-1]


class Diff(AnswerTest):
    def test_stacks_and_owners_match_across_a_restart(self):
        diff = self.diff(run(100, "/old", 2), run(200, "/new", 5))
        keys = "base_live_bytes", "compare_live_bytes", "diff_live_bytes", "diff_peak_bytes"
        self.assertEqual(columns(diff["pools"], *keys), [(1128, 1320, 192, 192)])
        self.assertEqual(columns(diff["stacks"], *keys), [(128, 320, 192, 192)])
        self.assertEqual(diff["stacks"][0]["stack"]["python"][0]["function"], "grow")
        self.assertEqual(columns(diff["owners"], "owner", "diff_live_bytes"), [("PTA@kv", 192)])

    def test_a_stack_that_has_gone_shows_as_a_fall(self):
        text = self.answer("diff", run(100, "/old", 2), run(200, "/new", 0))
        self.assertRegex(text, r"Stacks that differ\n.*\n +PTA +128 B +0 B +-128 B")

    def test_a_stack_is_followed_to_the_line_that_it_moved_to(self):
        diff = self.diff(served(10, leaks=True), served(11, leaks=False))
        keys = "base_live_bytes", "compare_live_bytes", "diff_allocated_bytes"
        self.assertEqual(columns(diff["stacks"], *keys), [(200 * MIB, 0, 0)])

    def test_what_became_of_a_leak(self):
        leaking, fixed = served(10, leaks=True), served(14, leaks=False)
        for sides, change, result, words in (
            ((leaking, fixed), "gone", "no-leak", "This leak is gone"),
            ((leaking, served(14, leaks=True)), "remains", "leak", "This leak remains"),
            (
                (leaking, served(14, False, seconds=2)),
                "undecided",
                "inconclusive",
                "cannot be told",
            ),
            ((fixed, leaking), "new", "leak", "In the second: Leak"),
        ):
            diff = self.diff(*sides)
            self.assertEqual(columns(diff["suspects"], "change", "function"), [(change, "handle")])
            self.assertEqual(diff["conclusion"]["result"], result)
            self.assertIn(words, diff["conclusion"]["text"])

    def test_two_steps_of_one_trace(self):
        script = Script()
        stack = script.stack([native("forward")])

        def body():
            script.free(script.time + 2, script.malloc(script.time + 1, BASE, 500, stack=stack))
            script.malloc(script.time + 1, BASE + number * MIB, 10 * number, stack=stack)

        for number in 1, 2, 3:
            step(script, number, 100 * number, 100 * number + 50, body)
            script.malloc(100 * number + 60, BASE + (9 + number) * MIB, 7000, stack=stack)
        (row,) = self.diff("--steps=1,3", "-", input=self.saved(script).read_text())["stacks"]
        self.assertEqual(top_function(row), "forward")
        self.assertEqual(
            columns([row], "base_live_bytes", "compare_live_bytes", "diff_allocated_bytes"),
            [(10, 30, 20)],
        )
        self.assert_refused("no step 4", script, "--steps=2,4", command="diff")

    def test_operators_line_up_as_in_msmemscope(self):
        sides = operators("abc", [10, 0, 30]), operators("axc", [15, 20, 30])
        keys = "name", "base_bytes", "compare_bytes", "diff_bytes"
        self.assertEqual(
            columns(self.diff(*sides)["aligned"], *keys),
            [("a", 10, 15, 5), ("b", 30, None, -30), ("x", None, 20, 20), ("c", 30, 30, 0)],
        )
        kernels = self.diff(*sides, "--align=kernel")["aligned"]
        self.assertEqual([row["name"] for row in kernels], list("ABXC"))
        self.assertEqual(self.diff(*sides, "--align=none")["aligned"], [])

    def test_an_alignment_is_whole_and_shortest(self):
        rng = random.Random(1)
        for _ in range(30):
            a, b = (rng.choices("abc", k=rng.randrange(12)) for _ in range(2))
            rows = self.diff(operators(a), operators(b))["aligned"]
            self.assertEqual([row["name"] for row in rows if row["base_bytes"] is not None], a)
            self.assertEqual([row["name"] for row in rows if row["compare_bytes"] is not None], b)
            self.assertEqual(len(rows), len(a) + len(b) - longest_common(a, b))

    def test_sequences_with_nothing_in_common_are_left_out(self):
        self.assertEqual(self.diff(operators("a" * 2100), operators("b" * 2100))["aligned"], [])
        self.assertIn("differ in over 4000 places", self.stderr)
