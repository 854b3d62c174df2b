"""The agent's profiles, as a scraper needs them."""

import os
import re
import uuid

import abi
import test_agent
import test_fleet
from harness import DRIVER

# Each order makes the functions in a range allocate once. The kernel cuts the name in a character.
SERVER = """
import ctypes, sys
ctypes.CDLL(None).prctl(15, "a推理服务进程".encode())
hal, flag = ctypes.CDLL(sys.argv[1]), ctypes.c_uint64(int(sys.argv[2]))
print("ready")
for order in sys.stdin:
    first, end, size = map(int, order.split())
    for n in range(first, end):
        exec(f"def site_{n}(): hal.halMemAlloc(ctypes.byref(out), ctypes.c_uint64(size), flag)")
        out = ctypes.c_void_p()
        globals()[f"site_{n}"]()
    print("done")
"""
SITES = 250


class Allocs(test_fleet.FleetTest):
    def pprof(self, agent, *arguments):
        environment = os.environ | dict.fromkeys(("PPROF_TMPDIR", "HOME"), str(self.directory))
        url = f"http://127.0.0.1:{agent.port}/debug/pprof/allocs"
        return self.tool("go", "tool", "pprof", *arguments, url, env=environment)

    def test_every_stack_has_its_own_total_and_the_pods_label(self):
        agent, pod = self.agent(*test_agent.EXACT), str(uuid.uuid4())
        server = self.program("python3", "-Suc", SERVER, DRIVER, abi.flag())
        agent.adopt(server.pid, self.cgroup(agent.cgroup, f"pod{pod}"))
        for order in (f"0 {SITES} 4096", f"{SITES - 1} {SITES} 8192"):
            self.assertEqual(server.ask(order), "done")
        agent.wait_for("live_bytes", (SITES + 2) * 4096)

        top = self.pprof(agent, "-top", "-unit=B", "-nodefraction=0", "-nodecount=1000")
        self.assertIn("Type: alloc_space", top)
        totals = {int(n): int(size) for size, n in re.findall(r"(\d+)B +\S+% +site_(\d+)", top)}
        self.assertEqual(totals, dict.fromkeys(range(SITES), 4096) | {SITES - 1: 3 * 4096})
        tags = self.pprof(agent, "-tags")
        self.assertIn(f": {pod}\n", tags)
        self.assertIn(": a推理服务\ufffd\ufffd\n", tags)
