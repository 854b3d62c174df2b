"""What the agent concludes, and what it spends on that."""

import os

import abi
import test_alerts
from abi import MIB
from fleet import Metrics
from harness import DRIVER
from settings import eventually

# Each order is a request. With `leak`, nothing of it is given back.
SERVER = """\
import ctypes, sys
hal, flag, history = ctypes.CDLL(sys.argv[1]), ctypes.c_uint64(int(sys.argv[2])), []
def serve(block):
    hal.halMemAlloc(ctypes.byref(block), ctypes.c_uint64(1 << 18), flag)
    history.append(b"x" * int(sys.argv[3]))
print("ready")
for order in sys.stdin:
    serve(block := ctypes.c_void_p())
    if order != "leak\\n":
        hal.halMemFree(block)
        history.clear()
    print("done")
"""
KEPT_BYTES = 8192
MANY_OBJECTS = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
kept = [[] for _ in range(1_500_000)]
print("ready")
input()
"""


class Verdicts(test_alerts.AlertTest):
    def server(self, agent):
        (script := self.directory / "server.py").write_text(SERVER)
        server = self.program("python3", "-Su", script, DRIVER, abi.flag(), KEPT_BYTES)
        agent.adopt(server.pid)
        return server

    def check_profile(self, agent):
        environment = os.environ | dict.fromkeys(("PPROF_TMPDIR", "HOME"), str(self.directory))
        url = f"http://127.0.0.1:{agent.port}/debug/pprof/heap"
        command = "go", "tool", "pprof", "-top"
        top = self.tool(*command, "-tagfocus=pool=HAL", url, env=environment)
        self.assertEqual(top.partition("cum%\n")[2].split()[5], "serve", top)
        top = self.tool(
            *command, "-tagfocus=pool=retained", "-nodefraction=0", url, env=environment
        )
        self.assertIn(" __main__.history[*]\n", top)

    def test_a_leak_is_named_and_its_twin_is_left_alone(self):
        # Whether these requests outrun the default budget would depend on the machine's speed.
        agent = self.agent("--max-overhead", "0")
        leaking, healthy = self.server(agent), self.server(agent)
        expected = {("HAL", "serve", "4", None), ("PYTHON", None, None, "__main__.history[*]")}
        scrapes: list[Metrics] = []

        def leaks(metrics):
            keys = "type", "function", "line", "held_by"
            found = metrics.select("leak_bytes_per_second", pid=leaking.pid)
            return {tuple(map(labels.get, keys)) for _, labels, _ in found}

        def is_named():
            self.assertEqual((leaking.ask("leak"), healthy.ask()), ("done", "done"))
            scrapes[:] = [agent.metrics()]
            return leaks(scrapes[0]) == expected

        eventually(is_named, "both leaks")
        (metrics,) = scrapes
        self.assertEqual(metrics.select("leak_bytes_per_second", pid=healthy.pid), [])
        self.assertEqual(metrics.value("conclusion", pid=leaking.pid, result="leak"), 1)
        self.assertEqual(metrics.value("attention", pid=leaking.pid), 1)
        self.assertEqual(metrics.value("inspections_total", pid=healthy.pid), 1)
        held = metrics.value("retained_bytes", pid=leaking.pid, held_by="__main__.history[*]")
        self.assertGreater(held or 0, MIB)
        self.assertEqual(self.tool("promtool", "check", "metrics", input=metrics.text), "")
        labels = test_alerts.labels_of(metrics, leaking.pid) | {"severity": "warning"}
        summary = f"pid {leaking.pid} on node leaks in serve at {self.directory}/server.py:4"
        self.assert_alerts([metrics] * 2, [("MemscopeLeak", labels, summary)])
        self.check_profile(agent)
        sections = agent.request("/report")[1].decode().split("== pid ")[1:]
        named = {int(text.split()[0]): "server.py:4" in text for text in sections}
        self.assertEqual(named, {leaking.pid: True, healthy.pid: False})

    def test_an_inspection_is_given_up_at_the_memory_cap_and_nothing_else_is(self):
        agent = self.agent("--max-memory", "64M")
        modest = self.member(agent)
        modest.alloc(4096)
        agent.adopt(self.program("python3", "-Suc", MANY_OBJECTS, DRIVER).pid)
        agent.wait_for("agent_shed_total", 1, what="inspection")
        eventually(lambda: agent.metrics().value("agent_resident_bytes") < 48 * MIB, "its memory")
        metrics = agent.wait_for("live_bytes", 4096)
        self.assertEqual(sum(value for *_, value in metrics.select("agent_shed_total")), 1)
        self.assertEqual(metrics.value("agent_processes"), 2)
