"""Verdicts, on one habit at a time and on a seeded set of mixes."""

import os

import workloads
from answers import SECOND, AnswerTest, columns, top_function
from scripted import BASE, MIB, ORIGIN, Script, native
from served import reading
from workloads import LEAKS, growing_pool, play, ticks, workload

# A larger set gives the figures in the manual.
WORKLOADS = int(os.environ.get("MEMSCOPE_WORKLOADS", "49"))


def drip(rng, length, size):
    return ((time, None, 1000) for time in ticks(round(10 * length), 0, length))


def serving(rng, length, size):
    return ((time, time + 0.001, 64) for time in ticks(round(10 * length), 0, length))


class Verdicts(AnswerTest):
    def verdicts(self, script):
        return [(top_function(row), row["verdict"]) for row in self.report(script)["suspects"]]

    def test_a_late_first_inspection_makes_no_second_suspect(self):
        script = Script()
        for second in range(1, 61):
            script.at(second * SECOND)
            if second >= 44 and second % 2 == 0:
                kept = {"path": "app.kept[*]", "kind": "array", "bytes": second * MIB}
                reading(script, "holder", "NUMPY", blocks=second, **kept)
                reading(script, "part", name="tensors and arrays", bytes=second * MIB)
                reading(script, "inspection")
            reading(script, "total", bytes=(100 + second) * MIB, cpu_ns=second * SECOND // 2)
        suspects = self.report(script)["suspects"]
        self.assertEqual(columns(suspects, "verdict", "held_by"), [("leak", "app.kept[*]")])

    def test_an_exit_does_not_excuse_growth_that_was_seldom_seen(self):
        script = Script()
        for i in range(1, 4):
            script.at(4 * i * SECOND)
            kept = {"path": "app.kept[*]", "kind": "python", "bytes": 4 * i * MIB, "blocks": i}
            reading(script, "holder", "PYTHON", **kept)
            reading(script, "inspection")
        script.exit(13 * SECOND, script.pid)
        (suspect,) = self.report(script, "--fail-on-leak", status=4)["suspects"]
        self.assertEqual((suspect["verdict"], suspect["held_by"]), ("undecided", "app.kept[*]"))

    def verdicts_on_a_cache(self, members, size, leavers):
        """Each inspection finds one member more, and sees the next of @leavers leave."""
        script = Script()
        for i, left in enumerate(leavers):
            script.at((1 + 3 * i) * SECOND)
            about = {"path": "app.cache[*]", "kind": "tensor", "left_blocks": left}
            blocks = members + i
            reading(script, "holder", "PTA", 0, bytes=blocks * size, blocks=blocks, **about)
            reading(script, "inspection")
        return [suspect["verdict"] for suspect in self.report(script)["suspects"]]

    def test_a_holder_must_grow_by_more_than_its_inspections_can_miss(self):
        self.assertEqual(self.verdicts_on_a_cache(500, 16384, range(12, 0, -1)), [])
        self.assertEqual(self.verdicts_on_a_cache(500, MIB, range(12, 0, -1)), ["undecided"])

    def test_a_little_turnover_does_not_excuse_a_holders_growth(self):
        self.assertEqual(self.verdicts_on_a_cache(50000, 16384, [4] * 12), ["leak"])

    def test_a_holders_rate_is_by_when_its_inspections_ran_though_they_end_after_the_stop(self):
        script = Script()
        for start, length in *((second, 2) for second in range(1, 29, 3)), (29, 20), (49, 2):
            script.at(min(start + length, 30) * SECOND)
            held = start + length // 2
            about = {"path": "app.kept[*]", "kind": "array"}
            reading(script, "holder", "NUMPY", bytes=held * MIB, blocks=held, **about)
            times = {"start_ns": ORIGIN + start * SECOND, "duration_ns": length * SECOND}
            reading(script, "inspection", **times)
        (suspect,) = self.report(script)["suspects"]
        self.assertAlmostEqual(suspect["bytes_per_second"] / MIB, 1, delta=0.1)

    def test_ten_seconds_of_steady_growth_are_a_leak(self):
        (suspect,) = self.report(play([drip], 10), "--fail-on-leak", status=3)["suspects"]
        self.assertEqual(
            columns([suspect], "verdict", "bytes", "blocks", "oldest_ns", "newest_ns"),
            [("leak", 100_000, 100, 9_950_001_000, 50_001_000)],
        )
        self.assertAlmostEqual(suspect["bytes_per_second"], 10_000, delta=200)
        self.assertAlmostEqual(suspect["mean_age_ns"], 5 * SECOND, delta=2000)
        self.assertIn("grew steadily", suspect["evidence"])

    def test_three_seconds_rank_first_but_prove_nothing(self):
        first = self.report(play([workloads.weights, drip], 3), "--fail-on-leak", status=4)[
            "suspects"
        ][0]
        self.assertEqual((top_function(first), first["verdict"]), ("drip", "undecided"))
        self.assertEqual(first["advice"], "Trace for 30 s longer.")

    def test_caches_and_warm_ups(self):
        for habit, verdict in (
            (workloads.weights, "warm-up"),
            (workloads.filling_cache, "cache"),
            (workloads.memo, "cache"),
        ):
            self.assertEqual(self.verdicts(play([habit, serving], 60)), [(habit.__name__, verdict)])

    def test_with_no_total_a_full_cache_cannot_be_told_from_a_leak(self):
        def turnover(rng, length, size):
            return ((time, time + 100, size) for time in ticks(1200, -100, length))

        self.assertEqual(self.verdicts(play([turnover], 20)), [("turnover", "undecided")])

    def test_what_short_processes_leave_is_no_leak(self):
        script = Script(emit=["event"])
        stack = script.stack([native("job")])
        for i in range(1, 60):
            script.malloc(i * SECOND, BASE, MIB, pid=200 + i, stack=stack)
            script.exit(i * SECOND + 1000, 200 + i)
        self.assertEqual(self.verdicts(script), [("job", "warm-up")])

    def test_what_came_before_a_loss_still_counts(self):
        script = play([drip], 25)
        script.lose(25 * SECOND, 200)
        script.at(31 * SECOND)
        (suspect,) = self.report(script)["suspects"]
        self.assertEqual(
            columns([suspect], "verdict", "bytes", "unknown_bytes"), [("leak", 0, 250_000)]
        )

    def test_blocks_that_were_in_use_at_a_loss_are_no_leak(self):
        script = play([workloads.requests], 20)
        script.lose(20 * SECOND, 200)
        self.assertEqual(self.verdicts(script), [])

    def test_a_pool_that_reserves_more_for_the_same_use_is_fragmented(self):
        script = growing_pool(0)
        self.assertEqual(self.verdicts(script), [(None, "fragmentation"), ("segment", "cache")])
        first = self.report(script, "--fail-on-leak", status=4)["suspects"][0]
        self.assertEqual((first["event_type"], first["bytes"]), ("PTA", 40 * MIB - 64))

    def test_a_leak_in_a_pool_is_not_blamed_on_its_segments(self):
        verdicts = self.verdicts(growing_pool(MIB - 512))
        self.assertEqual(verdicts, [("tensor", "leak"), ("segment", "cache")])

    def test_growth_is_judged_against_work(self):
        def until(share, habit):
            def cut(rng, length, size):
                return (move for move in habit(rng, length, size) if move[0] < share * length)

            cut.__name__ = habit.__name__
            return cut

        for habits, verdict in (
            ([until(0.5, drip), until(0.5, serving)], "leak"),
            ([until(0.85, drip), serving], "leak"),
            ([until(0.5, drip), serving], "cache"),
        ):
            self.assertEqual(self.verdicts(play(habits, 30)), [("drip", verdict)])

    def test_only_a_level_held_under_work_passes_the_gate(self):
        calm = self.report(play([workloads.weights, serving], 30), "--fail-on-leak")
        self.assertEqual(calm["conclusion"]["result"], "no-leak")
        self.assertLess(len(self.answer("report", play([serving], 30)).splitlines()), 6)
        for script in play([], 30), play([serving], 3):
            self.report(script, "--fail-on-leak", status=4)

    def test_large_blocks_of_a_sample_alone_cannot_show_a_leak(self):
        script = Script(sample_bytes=4096)
        stack = script.stack([native("replace")])
        for i in range(100):
            script.malloc(i * SECOND // 5, BASE + i * MIB, MIB, stack=stack, weight=MIB)
        self.assertEqual(self.verdicts(script), [("replace", "undecided")])

    def test_a_holder_that_is_seldom_inspected_counts_all_its_stacks(self):
        script, sizes = Script(), (4096, MIB)
        stacks = [script.stack([native(name)]) for name in ("small", "large")]
        about = {"path": "app.kept[*]", "kind": "tensor"}
        for i in range(1, 101):
            for stack, size in zip(stacks, sizes, strict=True):
                script.malloc(i * SECOND // 5, BASE + script.blocks * MIB, size, "PTA", stack=stack)
            if i in (1, 100):
                reading(script, "holder", "PTA", 0, bytes=i * sum(sizes), blocks=2 * i, **about)
                for stack, size in zip(stacks, sizes, strict=True):
                    reading(script, "held", "PTA", 0, stack, bytes=i * size, blocks=i, **about)
                reading(script, "inspection", cause="interval")
        self.assertEqual(
            columns(self.report(script)["suspects"], "verdict", "held_by", "function", "bytes"),
            [("leak", "app.kept[*]", "large", 100 * sum(sizes))],
        )

    def test_mallocs_blocks_under_nameless_arrays_are_those_arrays(self):
        script = Script()
        stack = script.stack([native("make_array")])
        about = {"path": "<native>.<method>.__self__.buffer", "kind": "array"}
        for i in range(1, 101):
            script.malloc(i * SECOND // 5, BASE + i * MIB, MIB, "LIBC", device=None, stack=stack)
            if i % 5 == 0:
                reading(script, "holder", "NUMPY", None, bytes=i * MIB, blocks=i, **about)
                reading(script, "held", "LIBC", None, stack, bytes=i * MIB, blocks=i, **about)
                reading(script, "inspection", cause="interval")
        self.assertEqual(
            columns(self.report(script)["suspects"], "verdict", "what", "function", "bytes"),
            [("leak", "arrays", "make_array", 100 * MIB)],
        )

    def test_a_block_that_is_replaced_by_a_larger_one_has_the_holder_of_its_size(self):
        script, block = Script(), None
        stack = script.stack([native("concatenate")])
        for i in range(1, 101):
            time, address = i * SECOND // 5, BASE + i % 2 * 128 * MIB
            earlier, block = block, script.malloc(time, address, i * MIB, "PTA", stack=stack)
            if earlier:
                script.free(time, earlier)
            if i % 5 == 0:
                for path, size in ("app.results", i * MIB), ("app.other", i * MIB // 4):
                    about = {"path": path, "kind": "tensor", "bytes": size, "blocks": 1}
                    reading(script, "holder", "PTA", 0, **about)
                reading(script, "inspection", cause="interval")
        self.assertEqual(
            columns(self.report(script)["suspects"], "held_by", "function"),
            [("app.results", "concatenate"), ("app.other", None)],
        )

    def test_the_planted_leak_comes_first(self):
        missed = []
        for seed in range(WORKLOADS):
            leak = LEAKS[seed % len(LEAKS)]
            if self.verdicts(workload(seed, leak))[0] != (leak.__name__, "leak"):
                missed.append((seed, leak.__name__))
        self.assertLessEqual(len(missed), WORKLOADS // 20, missed)

    def test_no_harmless_workload_leaks(self):
        accused = [
            (seed, name)
            for seed in range(WORKLOADS)
            for name, verdict in self.verdicts(workload(1_000_000 + seed))
            if verdict == "leak"
        ]
        self.assertEqual(accused, [])
