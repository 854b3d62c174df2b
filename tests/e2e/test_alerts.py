"""The shipped alerts, on series that a real agent wrote. Each scrape stands for five minutes."""

import json
import re

import test_agent
import test_fleet
from abi import MIB
from fleet import DEPLOY, Metrics
from growers import GROWER, memory_cgroup, tell
from harness import GGML
from pools import POOLS
from puppet import OUT
from settings import eventually

GIB = 1024 * MIB
MINUTES_A_SCRAPE = 5
SCRAPES = 8


class AlertTest(test_fleet.FleetTest):
    def assert_alerts(self, scrapes, expected):
        """All that fire at the last scrape, as (name, labels, summary)."""
        series: dict[str, list[str]] = {}
        for index, metrics in enumerate(scrapes):
            for name, value in re.findall(r"^(memscope_.*) (\S+)$", metrics.text, re.MULTILINE):
                if "{" not in name:
                    name += "{}"
                name = name.replace("{", '{instance="node",', 1)
                series.setdefault(name, ["stale"] * len(scrapes))[index] = value
        rules = (DEPLOY / "alerts.yml").read_text()
        checks = [
            {
                "eval_time": f"{MINUTES_A_SCRAPE * (len(scrapes) - 1)}m",
                "alertname": alert,
                "exp_alerts": [
                    {
                        "exp_labels": {"instance": "node", **labels},
                        "exp_annotations": {"summary": summary},
                    }
                    for name, labels, summary in expected
                    if name == alert
                ],
            }
            for alert in re.findall(r"alert: (\w+)", rules)
        ]
        test = {
            "interval": f"{MINUTES_A_SCRAPE}m",
            "input_series": [{"series": k, "values": " ".join(v)} for k, v in series.items()],
            "alert_rule_test": checks,
        }
        settings = {"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [test]}
        (path := self.directory / "alerts.yml").write_text(json.dumps(settings))
        self.tool("promtool", "test", "rules", path)


def labels_of(metrics, pid):
    return metrics.select("ooms_total", pid=pid)[0][1]


class Devices(AlertTest):
    def cuda_server(self):
        return self.puppet_with(POOLS / "cuda/libcuda.so.1")

    def take(self, server, device, size):
        """As a framework does, it asks for the device's size too."""
        context = server.call("cuDevicePrimaryCtxRetain", OUT, device)
        server.call("cuCtxSetCurrent", context)
        server.call("cuMemAlloc_v2", OUT, size)
        server.call("cuMemGetInfo_v2", bytes(8), OUT)

    def test_a_late_attach_to_a_card_that_fills_beside_four_cards_that_do_not(self):
        agent = self.agent(*test_agent.EXACT, "--snapshot-interval", 0.05)
        late, wide = self.cuda_server(), self.cuda_server()
        self.take(late, 0, 70 * GIB)
        for server in late, wide:
            agent.adopt(server.pid)
        for device in range(4):
            self.take(wide, device, 25 * GIB)
        scrapes = []
        for count in range(1, SCRAPES + 1):
            # The other 10 GiB go in 100 minutes.
            self.take(late, 0, GIB // 2)
            for device in range(4):
                self.take(wide, device, 8 * MIB)
            agent.wait_for("device_used_bytes", 25 * GIB + count * 8 * MIB, pid=wide.pid, device=3)
            scrapes.append(
                agent.wait_for("device_used_bytes", (140 + count) * GIB / 2, pid=late.pid)
            )
        labels = labels_of(scrapes[-1], late.pid) | {"device": "0", "severity": "critical"}
        summary = f"pid {late.pid} on node will fill device 0 within 2 hours"
        self.assert_alerts(scrapes, [("MemscopeOOMPredicted", labels, summary)])


class Host(AlertTest):
    def server(self, agent, group):
        script = f'echo $$ > {group}/cgroup.procs && exec env LD_PRELOAD={GGML} "$0"'
        server = self.program("sh", "-c", script, GROWER)
        agent.adopt(server.pid)
        return server

    def test_the_worker_that_takes_a_cgroup_toward_its_limit(self):
        agent = self.agent(*test_agent.EXACT, "--no-inspect")
        group = memory_cgroup(self, 256 * MIB)
        growing, steady = self.server(agent, group), self.server(agent, group)
        tell(steady, "keep", 1, 64 * MIB)
        scrapes: list[Metrics] = []

        def shows(count):
            scrapes[count - 1 :] = [metrics := agent.metrics()]
            own = metrics.value("resident_bytes", pid=growing.pid) or 0
            used = metrics.value("cgroup_used_bytes", pid=growing.pid) or 0
            return own >= count * 8 * MIB and used >= (64 + count * 8) * MIB

        for count in range(1, SCRAPES + 1):
            tell(growing, "keep", 1, 8 * MIB)
            eventually(lambda count=count: shows(count), "the totals")
        self.assertEqual(scrapes[-1].value("cgroup_limit_bytes", pid=steady.pid), 256 * MIB)
        labels = labels_of(scrapes[-1], growing.pid) | {"severity": "critical"}
        summary = f"pid {growing.pid} on node will reach its cgroup's memory limit within 2 hours"
        self.assert_alerts(scrapes, [("MemscopeHostOOMPredicted", labels, summary)])
