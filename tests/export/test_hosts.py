"""`report` and `diff` over the traces of many hosts."""

from answers import AnswerTest, columns, top_function
from scripted import BASE, MIB, Script, native


def host(name, device=0, **sizes):
    """Each function keeps so many MiB. The directory and the device differ from host to host."""
    script = Script(host=name)
    for index, (function, size) in enumerate(sizes.items()):
        stack = script.stack([native(function, module=f"/{name}/libmodel.so")])
        script.malloc(1 + index, BASE + index, size * MIB, device=device, stack=stack)
    return script


def rows(table, *keys):
    return [
        (top_function(row), *cells) for row, cells in zip(table, columns(table, *keys), strict=True)
    ]


class Hosts(AnswerTest):
    def test_stacks_are_ranked_and_odd_hosts_named(self):
        hosts = (
            host("a", cache=10, log=2),
            host("b", 1, cache=11, leak=50),
            host("c", cache=9, log=2),
        )
        for answer in self.report(*hosts), self.diff(*hosts):
            self.assertEqual(
                rows(answer["fleet_stacks"], "growth_bytes", "growing_hosts", "hosts"),
                [("leak", 50 * MIB, 1, 3), ("cache", 30 * MIB, 3, 3), ("log", 4 * MIB, 2, 3)],
            )
            self.assertEqual(
                rows(answer["differing_hosts"], "host", "growth_bytes", "median_bytes"),
                [("leak", "b", 50 * MIB, 0), ("log", "b", 0, 2 * MIB)],
            )

    def test_restated_blocks_and_exited_processes_are_no_growth(self):
        old, exited = host("a"), host("b", leak=50)
        stack = old.stack([native("cache")])
        for number in 101, 102:
            attr = {"size": 8 * MIB, "allocation_id": number}
            old.event(1, "MALLOC", "HAL", "restated", ptr=number, device=0, attr=attr, stack=stack)
        old.event(2, "FREE", "HAL", ptr=102, device=0, attr=attr)
        old.malloc(3, BASE, 10 * MIB, stack=stack)
        exited.add("process", pid=exited.pid, state="exited", time_ns=exited.at(9))
        answer = self.report(old, exited)
        self.assertEqual(rows(answer["fleet_stacks"], "growth_bytes"), [("cache", 2 * MIB)])

    def test_one_host_is_no_fleet(self):
        self.assertEqual(self.diff(*(host("a", cache=size) for size in (1, 2, 3))), {})
        self.assertIn("from one host", self.stderr)
