"""Holders at an OOM, and in the difference between two traces."""

from answers import AnswerTest, columns
from scripted import ORIGIN, Script

MIB = 1 << 20


def inspect(script, start, end, holders, *, pid=None, declined=None):
    """@holders gives each path's device and MiB."""

    def reading(kind, attr, event_type=None, device=None):
        keys = {"pid": pid or script.pid, "event_type": event_type, "device": device}
        script.add("reading", reading=kind, time_ns=script.at(end), attr=attr, stack=None, **keys)

    for path, (device, size) in holders.items():
        attr = {"path": path, "kind": "tensor", "bytes": size * MIB, "blocks": size}
        reading("holder", attr, "TORCH_CPU" if device is None else "PTA", device)
    if declined:
        reading("declined", {"part": declined, "reason": "it may not be read"})
    reading("inspection", {"cause": "interval", "start_ns": ORIGIN + start})


def run_out(script, time, device):
    attr = {"func": "halMemAlloc", "req_size": MIB, "code": 6, "oom_id": 1}
    script.event(time, "OOM_DETAIL", "OOM_TRIGGER", "OOM_Trigger", device=device, attr=attr)


class AtAnOom(AnswerTest):
    def holders(self, script):
        rows = self.report(self.saved(script))["oom_holders"]
        return [(*row[:3], row[3] // MIB) for row in columns(rows, *self.KEYS)]

    KEYS = ("oom", "inspected", "path", "bytes")

    def test_the_last_inspection_before_and_the_first_after_on_that_device(self):
        script = Script(100, 200)
        inspect(script, 10, 20, {"a.old": (0, 1)})
        inspect(script, 30, 40, {"a.small": (0, 2), "a.cache": (0, 8), "a.apart": (1, 9)})
        inspect(script, 45, 50, {"b.neighbour": (0, 50)}, pid=200)
        run_out(script, 60, device=0)
        inspect(script, 61, 70, {"a.cache": (0, 12), "a.on_host": (None, 99)})
        inspect(script, 80, 90, {"a.later": (0, 1)})
        self.assertEqual(
            self.holders(script),
            [(1, "before", "a.cache", 8), (1, "before", "a.small", 2), (1, "after", "a.cache", 12)],
        )

    def test_an_inspection_that_was_under_way_is_not_the_fresh_one(self):
        script = Script()
        run_out(script, 60, device=0)
        inspect(script, 50, 70, {"a.cache": (0, 8)})
        inspect(script, 71, 75, {}, declined="all")
        inspect(script, 80, 90, {"a.cache": (0, 9)})
        self.assertEqual(
            self.holders(script), [(1, "before", "a.cache", 8), (1, "after", "a.cache", 9)]
        )

    def test_a_process_that_dies_has_only_the_one_before(self):
        script = Script()
        inspect(script, 10, 20, {"a.cache": (0, 8)})
        run_out(script, 60, device=0)
        script.exit(61, script.pid)
        self.assertEqual(self.holders(script), [(1, "before", "a.cache", 8)])


class Difference(AnswerTest):
    def test_paths_are_matched_and_added_up_over_processes(self):
        base, compare = Script(100), Script(300, 301)
        inspect(base, 1, 2, {"a.early": (0, 70)})
        inspect(base, 10, 20, {"a.same": (0, 5), "a.grows": (0, 2), "a.goes": (1, 3)})
        inspect(compare, 10, 20, {"a.same": (0, 5), "a.grows": (0, 4), "a.comes": (None, 1)})
        inspect(compare, 10, 21, {"a.grows": (0, 6)}, pid=301)
        rows = self.diff(self.saved(base, "a"), self.saved(compare, "b"))["retained"]
        self.assertEqual(
            columns(rows, "path", "device", "base_bytes", "diff_bytes", "compare_blocks"),
            [
                ("a.grows", 0, 2 * MIB, 8 * MIB, 10),
                ("a.goes", 1, 3 * MIB, -3 * MIB, 0),
                ("a.comes", None, 0, MIB, 1),
            ],
        )

    def test_a_trace_without_an_inspection_is_not_taken_for_an_empty_process(self):
        compare = Script()
        inspect(compare, 10, 20, {"a.cache": (0, 5)})
        run = self.run_tool("diff", self.saved(Script(), "a"), self.saved(compare, "b"))
        self.assertNotIn("a.cache", run.stdout)
        self.assertIn("the first trace has no inspection", run.stderr)
