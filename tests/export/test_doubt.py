"""Which blocks a saved trace leaves in doubt, and which losses say so."""

from answers import AnswerTest, columns
from scripted import BASE, MIB, ORIGIN, Script

FIGURES = "peak_bytes", "live_bytes", "unknown_bytes"


def reused(script, block, time):
    """The line of a block whose address was handed out again, with no free seen."""
    times = {"start_ns": ORIGIN, "end_ns": script.at(time)}
    script.add("block", id=block["id"], state="unknown", pid=script.pid, **times)


class Doubt(AnswerTest):
    def test_a_block_that_reuses_an_address_at_the_same_size_is_live(self):
        script = Script(emit=["event", "block"])
        script.lose(1, 1)
        first = script.malloc(2, BASE, 100, used=100)
        reused(script, first, 3)
        script.malloc(3, BASE, 100, used=100)
        self.assertEqual(columns(self.report(script)["pools"], *FIGURES), [(100, 100, 100)])

    def test_a_block_that_used_leaves_out_is_unknown_and_raises_no_peak(self):
        script = Script(emit=["event"])
        script.malloc(1, BASE, 100, used=100)
        script.malloc(2, BASE + MIB, 7, used=100)
        self.assertEqual(columns(self.report(script)["pools"], *FIGURES), [(100, 100, 7)])

    def test_a_filter_changes_no_doubt(self):
        script = Script(emit=["event"])
        big = script.malloc(1, BASE, 100, used=100)
        script.malloc(2, BASE + MIB, 7, used=107)
        script.free(3, big)
        script.malloc(4, BASE, 7, used=14)
        for option in "--max-size=50", f"--from={ORIGIN + 2}":
            self.assertEqual(columns(self.report(script, option)["pools"], *FIGURES), [(14, 14, 0)])

    def test_short_stacks_are_no_lost_records(self):
        script = Script(emit=["event"])
        script.malloc(1, BASE, 100)
        keys = {"pid": script.pid, "casts_doubt": False, "time_ns": script.at(2)}
        script.add("lost", count=9, cause="stack_overflow", **keys)
        script.add("lost", count=4, cause="python_trace", **keys)
        report = self.report(script)
        self.assertEqual((report["lost"], report["short_stacks"]), (4, 9))
        self.assertEqual(columns(report["pools"], "live_bytes", "lost"), [(100, 0)])
        self.answer("export", "--format=csv", script, "-o", self.directory / "out.csv")
        self.assertEqual(self.stderr, "")

    def test_what_exited_workers_left_has_a_column_of_its_own(self):
        script = Script(1, 2, 3, emit=["event"])
        for pid in 1, 2, 3:
            script.malloc(10 * pid, BASE, 100, pid=pid)
            if pid < 3:
                script.add("process", pid=pid, state="exited", time_ns=script.at(10 * pid + 1))
        pools = self.report(script)["pools"]
        keys = "peak_bytes", "live_bytes", "left_at_exit_bytes"
        self.assertEqual(columns(pools, *keys), [(100, 300, 200)])
        self.assertRegex(self.answer("report", script), r"HAL +3 +100 B +\S+ s +100 B +1 +200 B\n")
