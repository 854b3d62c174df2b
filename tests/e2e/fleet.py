"""A running agent, always confined to a cgroup that was made for it, and always on loopback."""

import contextlib
import http.client
import json
import re
import signal
import ssl
import subprocess
import tempfile
import time
import urllib.parse
import uuid
from collections.abc import Iterator
from pathlib import Path

from settings import ROOT, TIMEOUT, TRACER, eventually

DEPLOY = ROOT / "user/packaging/deploy"

Series = tuple[str, dict[str, str], float]


def own_cgroup() -> Path | None:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(roots[0] + own) if roots else None


@contextlib.contextmanager
def cgroup(parent: Path | None = None, name: str = "") -> Iterator[Path]:
    parent = parent or own_cgroup()
    assert parent, "no cgroup2 mount"
    path = parent / (name or f"memscope-test-{uuid.uuid4().hex}")
    path.mkdir()
    try:
        yield path
    finally:
        eventually(lambda: "populated 0" in (path / "cgroup.events").read_text(), "an empty cgroup")
        path.rmdir()


def join(group: Path, pid: int) -> None:
    (group / "cgroup.procs").write_text(str(pid))


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text
        self.series: list[Series] = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^memscope_(\w+)(.*) (\S+)$", text, re.MULTILINE)
        ]

    def select(self, name: str, **labels: object) -> list[Series]:
        wanted = {(key, str(value)) for key, value in labels.items()}
        return [s for s in self.series if s[0] == name and wanted <= s[1].items()]

    def value(self, name: str, **labels: object) -> float | None:
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0][2] if found else None

    def pids(self) -> set[int]:
        return {int(labels["pid"]) for _, labels, _ in self.series if "pid" in labels}


class Agent:
    def __init__(self, group: Path, *arguments: object, env: dict[str, str] | None = None) -> None:
        self.cgroup = group
        self.tls: ssl.SSLContext | None = None
        self.headers: dict[str, str] = {}
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [TRACER, "agent", "--cgroup", group, "--listen", "127.0.0.1:0", *arguments]
        self.process = subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.DEVNULL, stderr=self._log, env=env
        )
        self.port = 0

    def __enter__(self) -> "Agent":
        try:
            eventually(lambda: "listening" in self.log or self.process.poll(), "the agent's port")
            found = re.search(r"listening on \S+:(\d+)\n", self.log)
            assert found, self.log
        except BaseException:
            self.__exit__()
            raise
        self.port = int(found[1])
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait(TIMEOUT)
        self._log.close()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def request(self, path: str, method: str = "GET") -> tuple[int, bytes]:
        connection = (
            http.client.HTTPSConnection("127.0.0.1", self.port, timeout=TIMEOUT, context=self.tls)
            if self.tls
            else http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        )
        with contextlib.closing(connection):
            connection.request(method, path, headers=self.headers)
            response = connection.getresponse()
            return response.status, response.read()

    def metrics(self) -> Metrics:
        status, body = self.request("/metrics")
        assert status == 200, (status, body, self.log)
        return Metrics(body.decode())

    def wait_for(self, name: str, value: float | None, **labels: object) -> Metrics:
        """Scrapes until the series has this value; None waits for its end."""
        deadline = time.monotonic() + TIMEOUT
        while (metrics := self.metrics()).value(name, **labels) != value:
            assert time.monotonic() < deadline, f"no {name} {labels} {value}\n{metrics.text}"
            time.sleep(0.01)
        return metrics

    def adopt(self, pid: int, group: Path | None = None) -> None:
        """Returns once the process has its probes."""
        join(group or self.cgroup, pid)
        self.wait_for("ooms_total", 0, pid=pid)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(TIMEOUT) == 0, self.log


class Prometheus:
    """The real one, with the shipped rules. Each agent's series get its name as `node`."""

    def __init__(self, agents: dict[str, Agent], interval: str) -> None:
        targets = [
            {"targets": [f"127.0.0.1:{agent.port}"], "labels": {"node": name}}
            for name, agent in agents.items()
        ]
        self._settings = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(DEPLOY / "alerts.yml")],
            "scrape_configs": [{"job_name": "memscope", "static_configs": targets}],
        }

    def __enter__(self) -> "Prometheus":
        with contextlib.ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (settings := directory / "prometheus.yml").write_text(json.dumps(self._settings))
            log = directory / "prometheus.log"
            command = [
                "prometheus",
                f"--config.file={settings}",
                f"--storage.tsdb.path={directory / 'data'}",
                "--web.listen-address=127.0.0.1:0",
            ]
            errors = stack.enter_context(log.open("w"))
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=errors)).kill)
            listening = re.compile(r'(?s)"Listening on" address=127.0.0.1:(\d+).*ready to receive')
            eventually(lambda: listening.search(log.read_text()), "Prometheus")
            self._port = int(listening.findall(log.read_text())[0])
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def query(self, text: str) -> list[dict[str, str]]:
        """The labels of each series."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request("GET", "/api/v1/query?" + urllib.parse.urlencode({"query": text}))
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (text, answer)
        return [result["metric"] for result in answer["data"]["result"]]
