"""Each table of `report`, and the filters."""

from answers import SECOND, AnswerTest, columns, operator, step, top_function
from scripted import BASE, HOSTILE, MIB, ORIGIN, Script, native, python, sampled


def three_holders():
    script = Script(100, 200)
    weights, cache, work = (script.stack([native(name)]) for name in ("weights", "cache", "work"))
    script.malloc(1 * SECOND, BASE, 1000, "PTA", stack=weights, owner="PTA@model@weight")
    kept = script.malloc(2 * SECOND, BASE + MIB, 300, "PTA", stack=cache, owner="PTA@model@kv")
    brief = script.malloc(3 * SECOND, BASE + 2 * MIB, 5000, "PTA", stack=work, owner="PTA@ops")
    script.free(4 * SECOND, brief)
    script.malloc(5 * SECOND, BASE + 2 * MIB, 40, "PTA", stack=cache, owner="PTA@model@kv")
    script.free(6 * SECOND, kept)
    script.malloc(7 * SECOND, BASE, 8000, device=1, pid=200)
    script.malloc(8 * SECOND, BASE, 9, "HOST_PINNED", device=None, pid=200)
    return script


def holders(report):
    return [(top_function(row), row["bytes"]) for row in report["holders"]]


def access(script, time, block, name="op", offset=0, **attr):
    attr = {"allocation_id": block["id"], **attr}
    script.event(time, "ACCESS", "READ", name, device=0, ptr=block["ptr"] + offset, attr=attr)


class Usage(AnswerTest):
    def test_holders_at_the_peak(self):
        report = self.report(three_holders(), "--type=PTA")
        self.assertEqual(
            columns(report["pools"], "peak_bytes", "peak_time_ns", "live_bytes", "live_blocks"),
            [(6300, ORIGIN + 3 * SECOND, 1040, 2)],
        )
        self.assertEqual(holders(report), [("work", 5000), ("weights", 1000), ("cache", 300)])

    def test_holders_at_any_time(self):
        for time in "5.5", ORIGIN + 5 * SECOND:
            report = self.report(three_holders(), "--at", time)
            self.assertEqual(holders(report), [("weights", 1000), ("cache", 340)])
            self.assertEqual(columns(report["pools"], "at_bytes"), [(1340,), (0,), (0,)])
        self.report(three_holders(), "--at=99")
        self.assertIn("outside the trace", self.stderr)

    def test_the_owner_tree(self):
        self.assertEqual(
            columns(self.report(three_holders())["owners"], "owner", "bytes"),
            [
                ("PTA", 6300),
                ("PTA@ops", 5000),
                ("PTA@model", 1300),
                ("PTA@model@weight", 1000),
                ("PTA@model@kv", 300),
            ],
        )

    def test_filters(self):
        for arguments, expected in (
            (["--pid=200"], [("HAL", 8000, 8000), ("HOST_PINNED", 9, 9)]),
            (["--device=1"], [("HAL", 8000, 8000)]),
            (["--device=host"], [("HOST_PINNED", 9, 9)]),
            (["--type=hal,host_pinned", "--min-size=1K"], [("HAL", 8000, 8000)]),
            (["--min-size=40", "--max-size=300"], [("PTA", 340, 40)]),
            (["--to=3.5"], [("PTA", 6300, 6300)]),
            (["--from=1.5", "--to=5"], [("PTA", 5300, 340)]),
            (["--pid=7"], []),
        ):
            pools = self.report(three_holders(), *arguments)["pools"]
            self.assertEqual(columns(pools, "event_type", "peak_bytes", "live_bytes"), expected)
        self.assertIn("check the filters", self.stderr)

    def test_the_books_come_from_the_last_snapshot(self):
        script = Script()
        for time, traced in (1, 10), (3, 30):
            attr = {"baseline": 100, "traced": traced, "unexplained": -5, "rss": 7}
            attr["driver_total"] = 95 + traced
            script.event(time * SECOND, "SNAPSHOT", "SNAPSHOT", attr={"rss": 7})
            script.event(time * SECOND, "SNAPSHOT", "SNAPSHOT", device=0, attr=attr)
        keys = [
            f"{key}_bytes" for key in ["baseline", "traced", "unexplained", "driver_total", "rss"]
        ]
        self.assertEqual(columns(self.report(script)["books"], *keys), [(100, 30, -5, 125, 7)])
        self.assertEqual(
            columns(self.report(script, "--at=2")["books"], *keys), [(100, 10, -5, 105, 7)]
        )

    def test_a_loss_stands_beside_the_figures_that_it_touches(self):
        script = Script(100, 200, emit=["event"])
        script.malloc(1, BASE, 100, used=100)
        script.malloc(2, BASE, 5, pid=200, device=1)
        script.lose(3, 12)
        script.malloc(4, BASE + MIB, 20, used=0)
        script.malloc(5, BASE + 2 * MIB, 3, used=3)
        report = self.report(script)
        self.assertEqual(
            columns(report["pools"], "live_bytes", "unknown_bytes", "lost"),
            [(3, 120, 12), (5, 0, 0)],
        )
        self.assertCountEqual(
            columns(report["suspects"], "bytes", "unknown_bytes", "lost"), [(3, 120, 12), (5, 0, 0)]
        )
        self.assertEqual(columns(report["losses"], "cause", "count"), [("ring_full", 12)])

    def test_a_loss_of_one_type_leaves_the_others(self):
        script = Script(emit=["event"])
        script.malloc(1, BASE, 100)
        script.malloc(2, BASE, 5, "PTA")
        script.add("lost", count=1, pid=100, casts_doubt=True, event_type="PTA", time_ns=ORIGIN + 3)
        pools = self.report(script)["pools"]
        self.assertEqual(columns(pools, "live_bytes", "unknown_bytes"), [(100, 0), (0, 5)])

    def test_a_sampling_error_stands_beside_each_estimate(self):
        report = self.report(sampled())
        self.assertEqual(columns(report["pools"], "live_bytes", "live_error_bytes"), [(1582, 1881)])
        for table in "suspects", "holders":
            self.assertEqual(columns(report[table], "bytes", "error_bytes"), [(1582, 1881)])


class Text(AnswerTest):
    def test_tables_leave_out_what_is_empty(self):
        text = self.answer("report", three_holders(), "--type=PTA", "--top=2", "--all")
        self.assertIn(
            "Holders at each pool's peak\n"
            "  DEVICE  TYPE     BYTES  BLOCKS  OWNER\n"
            "       0  PTA   4.88 KiB       1  PTA@ops\n"
            "      work  libmodel.so+0x10\n"
            "       0  PTA     1000 B       1  PTA@model@weight\n"
            "      weights  libmodel.so+0x10\n"
            "  ... and 1 more; --top 0 shows all\n",
            text,
        )
        self.assertNotIn("Queue", text)

    def test_hostile_names_stay_text(self):
        script = Script(comm="\x1b]0;x\x07")
        for i, name in enumerate(HOSTILE):
            stack = script.stack([native(name, module=name)], [python(name, 1, name)])
            script.malloc(i, BASE + i * MIB, 100 - i, name, stack=stack, owner=name)
        self.assertNotRegex(self.answer("report", script, "--top=0"), "[\x07\x1b\u202e]")
        self.assertEqual([top_function(row) for row in self.report(script)["suspects"]], HOSTILE)


class Steps(AnswerTest):
    def training(self, leaking_steps):
        script = Script()
        stack = script.stack([], [python("keep_loss", 3)])
        late = []

        def body():
            now = script.time
            script.event(now + 1, "KERNEL_LAUNCH", "KERNEL_LAUNCH", "matmul", device=0)
            script.free(now + 3, script.malloc(now + 2, BASE, 1000 * number, "PTA"))
            if number in leaking_steps:
                script.malloc(now + 4, BASE + number * MIB, 100, "PTA", stack=stack)
            if number == 2:
                late.append(script.malloc(now + 5, BASE + 9 * MIB, 50, "PTA"))
            if number == 5:
                script.free(now + 5, late[0])

        for number in range(1, 6):
            step(script, number, 100 * number, 100 * number + 50, body)
        return script

    def test_a_block_that_is_freed_in_the_end_is_no_leak(self):
        leaks = self.report(self.training([1, 3, 5]))["step_leaks"]
        self.assertEqual(
            columns(leaks, "step", "bytes", "first_addr", "kernel_index"),
            [(3, 100, hex(BASE + 3 * MIB), 3)],
        )

    def test_only_a_leak_in_most_steps_fails(self):
        self.report(self.training([1, 3, 5]), "--fail-on-leak", status=4)
        self.report(self.training([2, 3, 4]), "--fail-on-leak", status=3)
        self.report(self.training([2, 3, 4]))

    def test_balance_and_fluctuation(self):
        report = self.report(self.training([1, 3, 5]))
        self.assertEqual(
            columns(report["step_balance"], "steps", "grew", "shrank", "net_bytes"),
            [(4, 3, 0, 200)],
        )
        self.assertEqual(
            columns(report["fluctuation"], "gap", "step", "ratio_percent", "least_bytes"),
            [("MinGap", 2, 4.7619, 100), ("MaxGap", 4, 5.8824, 250)],
        )

    def test_only_its_own_range_ends_a_step(self):
        script = Script()
        step(script, 2, 10, 20, lambda: script.malloc(11, BASE, 5, "PTA"))
        script.begin_range(30, "step start", 7, step=3)
        script.begin_range(31, "inner", 8)
        script.end_range(32, 8)
        self.assertEqual(self.report(script)["step_leaks"], [])
        script.end_range(33, 7, step=3)
        self.assertEqual(columns(self.report(script)["step_leaks"], "step"), [(2,)])

    def test_step_events_count_too(self):
        script = Script()
        for number in 1, 2, 3:
            script.malloc(10 * number, BASE + number * MIB, number, "PTA")
            script.event(10 * number + 1, "SYSTEM", "STEP", str(number))
        self.assertEqual(columns(self.report(script)["step_leaks"], "step", "bytes"), [(2, 2)])


class Leaks(AnswerTest):
    def test_between_marks(self):
        script = Script()
        script.malloc(1, BASE, 1)
        script.mark(2, "epoch")
        script.malloc(3, BASE + MIB, 20)
        brief = script.malloc(4, BASE + 2 * MIB, 300)
        script.mark(5, "other")
        script.mark(6, "epoch")
        script.malloc(7, BASE + 3 * MIB, 4000)
        script.free(8, brief)
        script.mark(9, "epoch")
        script.mark(10, "epoch")
        for index, size in (0, 20), (1, 4000):
            arguments = "--mark=epoch", f"--mark-index={index}", "--fail-on-leak"
            leaks = self.report(script, *arguments, status=3)["mark_leaks"]
            self.assertEqual(columns(leaks, "bytes"), [(size,)])
        self.assertEqual(self.report(script, "--mark=epoch", "--mark-index=2")["mark_leaks"], [])
        self.assertIn("needs 5 marks", self.stderr)

    def test_at_exit_only_for_a_process_that_exited(self):
        script = three_holders()
        script.exit(9 * SECOND, 200)
        leaks = self.report(script)["exit_leaks"]
        self.assertEqual(columns(leaks, "pid", "bytes"), [(200, 8000), (200, 9)])


class Inefficiency(AnswerTest):
    def patterns(self, order, *arguments):
        """M, A and F allocate, access and free the block; m and f another; o is an operator."""
        script = Script()
        other = script.malloc(0, BASE, 1, "PTA")
        block = {}
        actions = {
            "M": lambda: block.update(script.malloc(script.time, BASE + MIB, 64, "PTA")),
            "A": lambda: access(script, script.time, block),
            "F": lambda: script.free(script.time, block),
            "m": lambda: script.malloc(script.time, BASE + 2 * MIB, 1, "PTA"),
            "f": lambda: script.free(script.time, other),
            "o": lambda: None,
        }
        for word in order.split():
            operator(script, script.time + 1, "op", lambda w=word: [actions[c]() for c in w])
        found = self.report(script, *arguments)["inefficient"]
        return [row["pattern"] for row in found if row["bytes"] == 64]

    def test_early_allocation(self):
        self.assertEqual(self.patterns("M f A A F"), ["early_allocation"])
        for order in "f M A F", "Mf A F", "M fA F", "M A f A F", "M f F":
            self.assertEqual(self.patterns(order), [], order)

    def test_late_deallocation(self):
        self.assertEqual(self.patterns("M A m F"), ["late_deallocation"])
        for order in "M m A F", "M Am F", "M A mF", "M m F":
            self.assertEqual(self.patterns(order), [], order)

    def test_temporary_idleness(self):
        self.assertEqual(self.patterns("M A o o A F", "--idle-ticks=2"), ["temporary_idleness"])
        self.assertEqual(self.patterns("M A o A F", "--idle-ticks=2"), [])
        self.assertEqual(self.patterns(f"M A {'o ' * 3000} A F"), ["temporary_idleness"])
        self.assertEqual(self.patterns(f"M A {'o ' * 2999} A F"), [])


class Records(AnswerTest):
    def test_out_of_memory(self):
        script = Script()
        asker, holder = script.stack([native("ask")]), script.stack([native("hold")])
        for time, size in (1, 700), (2, 900):
            script.event(time, "MALLOC_FAILED", "HAL", device=0, attr={"size": size}, stack=asker)
        trigger = {"func": "halMemAlloc", "req_size": 900, "code": 6, "suppressed": 1}
        script.event(2, "OOM_DETAIL", "OOM_TRIGGER", device=0, attr=trigger, stack=asker)
        script.event(2, "SNAPSHOT", "SNAPSHOT", "OOM_Snapshot", attr={"free": 8, "total": 99})
        top = {"pool": "PTA", "size": 50, "timestamp": ORIGIN}
        script.event(2, "OOM_DETAIL", "OOM_TOP_ALLOC", ptr=BASE, attr=top, stack=holder)
        script.event(
            2, "OOM_DETAIL", "OOM_TOP_HOLDER", attr={"size": 80, "blocks": 2}, stack=holder
        )
        report = self.report(script)
        self.assertEqual(
            columns(report["failed_allocations"], "count", "largest_bytes"), [(2, 900)]
        )
        self.assertEqual(
            columns(report["ooms"], "oom", "function", "requested_bytes"), [(1, "halMemAlloc", 900)]
        )
        self.assertEqual(columns(report["oom_snapshots"], "free_bytes", "total_bytes"), [(8, 99)])
        self.assertEqual(
            columns(report["oom_details"], "oom", "record", "bytes", "blocks", "addr"),
            [(1, "OOM_TOP_ALLOC", 50, None, hex(BASE)), (1, "OOM_TOP_HOLDER", 80, 2, None)],
        )
        self.assertEqual(top_function(report["oom_details"][0]), "hold")

    def test_queue_latency(self):
        script = Script()
        for i in range(100, 0, -1):
            attr = {"queue": 3, "duration_ns": i * 1000}
            script.event(200 - i, "QUEUE", "END", "enqueue", device=0, attr=attr)
        script.event(300, "QUEUE", "END", "enqueue", device=0, attr={"queue": 3})
        script.event(301, "QUEUE", "END", "dequeue", attr={"queue": None, "duration_ns": 12_345})
        keys = "stage", "queue", "count", "mean_ns", "p50_ns", "p99_ns", "max_ns"
        self.assertEqual(
            columns(self.report(script)["queues"], *keys),
            [
                ("enqueue", 3, 100, 50_500, 50_000, 99_000, 100_000),
                ("dequeue", None, 1, 12_345, 12_300, 12_300, 12_345),
            ],
        )

    def test_a_task_leads_to_its_tensors_and_their_stacks(self):
        script = Script()
        block = script.malloc(1, BASE, 4096, stack=script.stack([native("load")]))
        for stream, task in (2, 17), (3, 17), (2, 18):
            ids = {"stream_id": stream, "task_id": task}
            tensor = ids | {"index": 0, "size": 64, "allocation_id": block["id"], "shape": [4, -1]}
            script.event(2, "ADUMP", "ADD", f"Add{stream}", device=0, attr=ids | {"op_type": "Add"})
            script.event(2, "ADUMP", "INPUT", f"Add{stream}", device=0, ptr=BASE + 8, attr=tensor)
        rows = self.report(script, "--task=2:17")["task"]
        self.assertEqual(
            columns(rows, "record", "name", "shape", "block_addr"),
            [("ADD", "Add2", None, None), ("INPUT", "Add2", "[4,-1]", hex(BASE))],
        )
        self.assertEqual(top_function(rows[1]), "load")
        self.assertEqual(len(self.report(script, "--task=17")["task"]), 4)

    def test_watch_finds_an_access_after_the_free(self):
        script = Script()
        script.malloc(1, BASE, MIB)
        script.malloc(2, BASE + 512, 512, "PTA")
        block = {}
        operator(script, 3, "empty", lambda: block.update(script.malloc(4, BASE, 512, "PTA")))
        access(script, 10, block, "add")
        access(script, 11, block, "narrow", size=16)
        script.free(12, block)
        access(script, 13, block, "stale", allocation_id=None)
        operator(script, 14, "fused", family="ATB", workspace_ptr=hex(BASE), workspace_size=512)
        access(script, 21, script.malloc(20, BASE, 512, "PTA"), "fresh", offset=64, size=64)
        rows = self.report(script, "--watch", hex(BASE + 100))["watch"]
        self.assertEqual(
            columns(rows, "event", "event_type", "operator", "after_free"),
            [
                ("MALLOC", "HAL", None, False),
                ("MALLOC", "PTA", "empty", False),
                ("ACCESS", "READ", "add", False),
                ("FREE", "PTA", None, False),
                ("ACCESS", "READ", "stale", True),
                ("OP_LAUNCH", "ATB_START", "fused", True),
                ("MALLOC", "PTA", None, False),
                ("ACCESS", "READ", "fresh", False),
            ],
        )
