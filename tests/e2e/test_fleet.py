"""Three agents behind the real Prometheus and pprof, and the files that deploy them."""

import json
import os
import re
import subprocess

import abi
import test_agent
from fleet import DEPLOY, Agent, Prometheus, join
from settings import ROOT, STANDIN, TIMEOUT, TRACER, eventually

LEAKING_FUNCTION = "leak_kv_cache_block"
# The servers' caches hold far less than this, and the planted leak ends at 1 GiB.
ENOUGH = 256 * abi.MIB


class FleetTest(test_agent.AgentTest):
    def tool(self, *command, **options):
        self.need(command[0])
        run = subprocess.run(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
            **options,
        )
        self.assertEqual(run.returncode, 0, run.stdout)
        return run.stdout


class ThreeNodes(FleetTest):
    def start_node(self, name):
        arguments = ("--max-overhead", 0, "--record", self.directory / name)
        agent = Agent(self.cgroup(), *arguments, env=os.environ | {"MEMSCOPE_HOST": name})
        return self.enterContext(agent)

    def check_dashboard(self, metrics):
        text = (DEPLOY / "dashboard.json").read_text()
        for panel in json.loads(text)["panels"]:
            self.query(panel["targets"][0]["expr"].replace("$instance", ".*"))
        used = set(re.findall(r"memscope_\w+", text + (DEPLOY / "alerts.yml").read_text()))
        served = set(re.findall(r"# TYPE (\w+)", metrics))
        self.assertEqual({name.removesuffix("_bucket") for name in used} - served, set())
        manual = (ROOT / "docs/fleet.md").read_text()
        self.assertEqual(
            [n for n in served if f"`{n.removeprefix('memscope_')}`" not in manual], []
        )

    def check_profiles(self, agents):
        urls = [f"http://127.0.0.1:{agent.port}/debug/pprof/heap" for agent in agents.values()]
        environment = os.environ | {
            "PPROF_TMPDIR": str(self.directory),
            "HOME": str(self.directory),
        }
        top = self.tool("go", "tool", "pprof", "-top", *urls, env=environment)
        self.assertEqual(top.partition("cum%\n")[2].split()[5], LEAKING_FUNCTION, top)
        tags = self.tool("go", "tool", "pprof", "-tags", *urls, env=environment)
        self.assertEqual(set(re.findall(r"node-\w", tags)), set(agents))

    def test_the_leaking_node_is_singled_out(self):
        agents = {name: self.start_node(name) for name in ("node-a", "node-b", "node-c")}
        self.need("prometheus")
        self.query = self.enterContext(Prometheus(agents, "250ms")).query
        servers = {}
        for name, agent in agents.items():
            period = 2 if name == "node-b" else 0
            servers[name] = self.program(STANDIN / "v2/server", "-w", "-t1", "-p500", "-k", period)
            join(agent.cgroup, servers[name].pid)
        eventually(lambda: len(self.query("memscope_agent_processes == 1")) == 3, "three scrapes")
        for server in servers.values():
            server.send()

        growth = "memscope_live_bytes - min_over_time(memscope_live_bytes[5m])"
        eventually(lambda: self.query(f"{growth} > {ENOUGH}"), "the leak")
        found = [(labels["node"], labels["pid"]) for labels in self.query(f"{growth} > {ENOUGH}")]
        self.assertEqual(found, [("node-b", str(servers["node-b"].pid))])
        (top,) = self.query("topk(1, sum by (function) (memscope_stack_growth_bytes))")
        self.assertEqual(top, {"function": LEAKING_FUNCTION})
        eventually(lambda: len(self.query("memscope:device_used_bytes")) == 3, "the rules")

        metrics = agents["node-b"].metrics().text
        self.assertEqual(self.tool("promtool", "check", "metrics", input=metrics), "")
        self.check_dashboard(metrics)
        self.check_profiles(agents)

        servers["node-c"].process.kill()
        eventually(lambda: not self.query('memscope_live_bytes{node="node-c"}'), "the series' end")
        for agent in agents.values():
            agent.stop()
        self.check_report()

    def check_report(self):
        for command in ("report", "diff"):
            run = self.run_tracer(command, "--json", *self.directory.glob("node-*/*.gz"))
            answer = json.loads(run.stdout)
            stack, host = answer["fleet_stacks"][0], answer["differing_hosts"][0]
            self.assertIn(LEAKING_FUNCTION, [f["function"] for f in stack["stack"]["native"]])
            self.assertEqual((stack["growing_hosts"], stack["hosts"]), (1, 3))
            self.assertEqual((host["host"], host["median_bytes"]), ("node-b", 0))
            self.assertEqual(host["growth_bytes"], stack["growth_bytes"])


class Deployment(FleetTest):
    def test_alerts(self):
        self.tool("promtool", "check", "rules", DEPLOY / "alerts.yml")
        self.tool("promtool", "test", "rules", ROOT / "tests/e2e/alerts_test.yml")

    def test_the_unit(self):
        unit = self.directory / "memscope-agent.service"
        text = (DEPLOY / unit.name).read_text()
        unit.write_text(text.replace("ExecStart=memscope-bpf", f"ExecStart={TRACER}"))
        self.assertEqual(self.tool("systemd-analyze", "verify", "--man=no", unit), "")
