"""The agent: what it finds, what it serves and to whom, and what it keeps."""

import contextlib
import gzip
import json
import shutil
import socket
import ssl
import subprocess
import uuid
from pathlib import Path

import abi
from fleet import Agent, cgroup, join, own_cgroup
from harness import BARE_PUPPET, DRIVER, GGML, TraceTest
from pools import POOLS
from processes import stat_of
from puppet import OUT
from settings import TIMEOUT, eventually

EXACT = ("--sample-bytes", 1, "--max-overhead", 0)


class AgentTest(TraceTest):
    def setUp(self):
        # Entered first, so that it unwinds when the processes are gone.
        self.cgroups = self.enterContext(contextlib.ExitStack())
        super().setUp()
        if not own_cgroup():
            self.skipTest("no cgroup2 mount")

    def cgroup(self, *where):
        return self.cgroups.enter_context(cgroup(*where))

    def agent(self, *arguments):
        return self.enterContext(Agent(self.cgroup(), *arguments))

    def member(self, agent, group=None):
        puppet = self.puppet_with(DRIVER)
        agent.adopt(puppet.pid, group)
        return puppet

    def certificate(self):
        self.need("openssl")
        certificate, key = self.directory / "cert.pem", self.directory / "key.pem"
        request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=agent -addext"
        subprocess.run(
            [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
            check=True,
            capture_output=True,
        )
        return certificate, key


def has_probes(pid):
    """The kernel maps this page into a process when it first steps over a uprobe."""
    return "[uprobes]" in Path(f"/proc/{pid}/maps").read_text()


def rename(pid, ending):
    """Rewrites the end of the command line in place, as setproctitle does."""
    arg_end = int(stat_of(pid)[46])
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(arg_end - 1 - len(ending))
        memory.write(ending)


class Discovery(AgentTest):
    def test_only_members_with_an_allocator_that_auto_probes(self):
        agent = self.agent(*EXACT)
        outsider, late, plain = self.puppet_with(DRIVER), self.puppet_with(), self.puppet_with()
        join(agent.cgroup, late.pid)
        join(agent.cgroup, plain.pid)
        eventually(lambda: f"no process in {agent.cgroup} uses" in agent.log, "word of no process")
        first = self.member(agent)
        outsider.alloc(1)
        self.assertEqual(agent.metrics().pids(), {first.pid})

        late.do("load", GGML)
        self.assertEqual(agent.wait_for("agent_processes", 2).pids(), {first.pid, late.pid})
        self.assertEqual([has_probes(p.pid) for p in (outsider, plain)], [False, False])

        first.exit()
        join(self.cgroup(), late.pid)
        self.assertEqual(agent.wait_for("agent_processes", 0).pids(), set())
        agent.wait_for("agent_lost_total", 1, cause="left_cgroup")
        eventually(lambda: agent.log.count("no process in") == 2, "word of no process, again")
        agent.stop()

    def test_match(self):
        agent = self.agent("--match", "v2/pup+et$")
        other, wanted = self.puppet_with(DRIVER), self.puppet()
        join(agent.cgroup, other.pid)
        agent.adopt(wanted.pid)
        self.assertEqual(agent.metrics().pids(), {wanted.pid})
        rename(other.pid, b"v2/puppet")
        agent.wait_for("agent_processes", 2)


def hoard(agent, hoarder, until):
    """One batch. It returns when the agent has read it or has shed, so the ring never fills."""

    def read():
        metrics = agent.metrics()
        return metrics.value("agent_events_total"), metrics.value("agent_shed_total", what=until)

    before, has_shed = read()
    if not has_shed:
        count = int(hoarder.ask())
        eventually(lambda: (now := read())[1] or now[0] >= before + count, "the batch to be read")


class Figures(AgentTest):
    def test_of_a_process_in_a_pod(self):
        agent = self.agent(*EXACT)
        pod, container = str(uuid.uuid4()), uuid.uuid4().hex * 2
        group = self.cgroup(agent.cgroup, f"kubepods-pod{pod.replace('-', '_')}.slice")
        puppet = self.member(agent, self.cgroup(group, f"cri-containerd-{container}.scope"))
        puppet.alloc(3 * abi.MIB, device=5)
        puppet.free(puppet.alloc(2 * abi.MIB, device=5))
        self.assertNotEqual(puppet.status("halMemAlloc", OUT, 1 << 50, abi.flag(device=5)), 0)

        metrics = agent.wait_for("allocation_failures_total", 1, device=5)
        labels = {"pid": str(puppet.pid), "comm": "puppet", "container_id": container}
        labels |= {"pod_uid": pod, "device": "5", "type": "HAL"}
        self.assertEqual(metrics.select("live_bytes"), [("live_bytes", labels, 3 * abi.MIB)])
        names = ("peak_bytes", "allocations_total", "allocated_bytes_total", "stack_growth_bytes")
        self.assertEqual([*map(metrics.value, names)], [5 * abi.MIB, 2, 5 * abi.MIB, 3 * abi.MIB])

        puppet.exec(Path(f"/proc/{puppet.pid}/exe").resolve())
        metrics = agent.wait_for("live_bytes", 0)
        self.assertEqual(metrics.select("stack_live_bytes"), [])

    def test_a_snapshots_figures_end_at_an_exec(self):
        agent = self.agent(*EXACT, "--snapshot-interval", 0.1)
        puppet = self.puppet_with(POOLS / "cuda/libcuda.so.1")
        agent.adopt(puppet.pid)
        total = puppet.call("cuMemGetInfo_v2", bytes(8), OUT)
        agent.wait_for("device_capacity_bytes", total, device="unknown")
        puppet.exec(BARE_PUPPET)
        self.assertEqual(agent.wait_for("agent_processes", 0).select("device_capacity_bytes"), [])

    def test_python_frames(self):
        agent = self.agent(*EXACT)
        server = self.program("python3", "-Suc", PYTHON_SERVER, DRIVER, abi.flag())
        agent.adopt(server.pid)
        self.assertEqual(server.ask(), "0")
        agent.wait_for("stack_live_bytes", 4096, function="grow_the_cache")
        profile = gzip.decompress(agent.request("/debug/pprof/heap")[1])
        for name in (b"grow_the_cache", b"__libc_start_main"):
            self.assertIn(name, profile)

    def test_an_idle_reader_of_lines_leaves_no_child_behind(self):
        agent = self.agent(*EXACT)
        children = Path(f"/proc/{agent.process.pid}/task/{agent.process.pid}/children")
        self.member(agent).alloc(4096)
        agent.wait_for("stack_live_bytes", 4096)
        eventually(lambda: len(children.read_text().split()) == 1, "only the keeper")

    def test_counts_stay_exact_under_sampling(self):
        agent = self.agent("--max-overhead", 0, "--sample-bytes", "512K")
        self.member(agent).churn(3000, 4096)
        metrics = agent.wait_for("allocations_total", 3000)
        self.assertEqual(metrics.value("allocated_bytes_total"), 3000 * 4096)
        self.assertEqual(metrics.value("agent_sample_bytes"), 512 * 1024)

    def test_the_memory_cap_sheds_the_largest_process(self):
        agent = self.agent(*EXACT, "--max-memory", "64M", "--probes", "auto,libc", "--stacks=none")
        modest = self.member(agent)
        modest.alloc(4096)
        hoarder = self.program("python3", "-uc", HOARDER, DRIVER)
        agent.adopt(hoarder.pid)
        while not agent.metrics().value("agent_shed_total", what="process"):
            hoard(agent, hoarder, until="process")
        metrics = agent.wait_for("agent_lost_total", 1, cause="memory_cap")
        self.assertEqual(metrics.pids(), {modest.pid})
        self.assertEqual(metrics.value("live_bytes", type="HAL"), 4096)
        self.assertLess(metrics.value("agent_resident_bytes"), 64 * abi.MIB)

    def test_the_memory_cap_starts_afresh_when_no_process_stands_out(self):
        agent = self.agent(
            *EXACT, "--max-memory=64M", "--ring-size=16M", "--probes=auto,libc", "--stacks=none"
        )
        hoarders = [self.program("python3", "-Suc", HOARDER, DRIVER) for _ in range(12)]
        for hoarder in hoarders:
            join(agent.cgroup, hoarder.pid)
        agent.wait_for("agent_processes", len(hoarders))
        for hoarder in hoarders * 2:
            hoard(agent, hoarder, until="everything")
        agent.wait_for("agent_shed_total", 1, what="everything")
        self.member(agent).alloc(4096)
        agent.wait_for("live_bytes", 4096, type="HAL")
        agent.stop()


PYTHON_SERVER = """
from ctypes import CDLL, byref, c_uint64
import sys
driver = CDLL(sys.argv[1])
def grow_the_cache():
    return driver.halMemAlloc(byref(c_uint64()), c_uint64(4096), c_uint64(int(sys.argv[2])))
print("ready")
for _ in sys.stdin:
    print(grow_the_cache())
"""
HOARDER = """
import ctypes, sys
ctypes.CDLL(sys.argv[1])
malloc = ctypes.CDLL(None).malloc
print("ready")
for _ in sys.stdin:
    for _ in range(10000):
        malloc(8)
    print(10000)
"""


class Serving(AgentTest):
    def connect(self, agent, data=b""):
        client = self.enterContext(socket.create_connection(("127.0.0.1", agent.port), TIMEOUT))
        client.sendall(data)
        return client

    def test_bad_and_slow_clients(self):
        agent = self.agent(*EXACT)
        puppet = self.member(agent)
        self.assertEqual(agent.request("/healthz"), (200, b"ok\n"))
        self.assertEqual(agent.request("/metrics", "HEAD"), (200, b""))
        self.assertEqual(agent.request("/../etc/passwd")[0], 404)
        for method in ("POST", "PUT", "DELETE"):
            self.assertEqual(agent.request("/metrics", method)[0], 501)
        for junk in (b"\xff\x00 junk\r\n\r\n", b"GET /metrics HTTP/1.1\r\nA: " + b"a" * 9000):
            self.assertRegex(self.connect(agent, junk).recv(99), rb"^HTTP/1\.\d 4")

        stalled = [self.connect(agent, b"GET /metr") for _ in range(100)]
        self.connect(agent, b"GET /metrics HTTP/1.1\r\n\r\n" * 2000)
        puppet.alloc(4096)
        agent.wait_for("live_bytes", 4096)
        for client in stalled[:60]:
            with contextlib.suppress(ConnectionResetError):
                self.assertEqual(client.recv(1), b"")
        agent.stop()

    def test_tls_token_and_capabilities(self):
        certificate, key = self.certificate()
        (token := self.directory / "token").write_text("sesame\n")
        agent = self.agent("--tls-cert", certificate, "--tls-key", key, "--token-file", token)
        with self.assertRaises(OSError):
            agent.request("/metrics")
        agent.tls = ssl.create_default_context(cafile=certificate)
        self.assertEqual(agent.request("/healthz")[0], 200)
        for value in ("", "Bearer", "Bearer sesam", "Bearer sesame1", "Basic sesame"):
            agent.headers = {"Authorization": value} if value else {}
            for path in ("/metrics", "/debug/pprof/heap"):
                self.assertEqual(agent.request(path)[0], 401)
        agent.headers = {"Authorization": "Bearer sesame"}
        for _ in range(40):
            self.connect(agent, b"\x16\x03")

        # With what is left, it can still trace another user's process.
        nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
        self.directory.chmod(0o755)
        puppet = self.puppet(self.private_copy("v2") / "puppet", prefix=nobody)
        agent.adopt(puppet.pid)
        puppet.alloc(abi.MIB)
        agent.wait_for("live_bytes", abi.MIB)
        kept = f"{1 << 2 | 1 << 19 | 1 << 21 | 1 << 28:016x}"
        for task in Path(f"/proc/{agent.process.pid}/task").iterdir():
            status = (task / "status").read_text()
            for line in (f"CapEff:\t{kept}", f"CapPrm:\t{kept}", "NoNewPrivs:\t1"):
                self.assertIn(line, status)
        agent.stop()

    def test_refusals(self):
        group, (certificate, key) = self.cgroup(), self.certificate()
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        (empty := self.directory / "empty").touch()
        (foreign := self.directory / "foreign").mkdir()
        shutil.chown(foreign, 65534)
        for status, pattern, *arguments in (
            (2, "--listen", "--listen", "127.0.0.1"),
            (2, "--listen", "--listen", "127.0.0.1:65536"),
            (2, "--match", "--match", "("),
            (2, "64M", "--max-memory", "1M"),
            (2, "16M", "--record-size", "lots"),
            (2, "both", "--tls-cert", certificate),
            (2, "--record", "-o", empty),
            (1, "in use", "--listen", f"127.0.0.1:{taken}"),
            (1, "one word", "--token-file", empty),
            (1, "--tls-cert", "--tls-cert", empty, "--tls-key", key),
            (1, "--tls-key", "--tls-cert", certificate, "--tls-key", certificate),
            (1, "--record.*Not a directory", "--record", empty),
            (1, "another user owns it", "--record", foreign),
            (1, "make that directory first, as root", "--record", foreign / "new"),
        ):
            with self.subTest(arguments=arguments):
                run = self.run_tracer("agent", "--cgroup", group, "--listen", ":0", *arguments)
                self.assert_refused(run, status, pattern)


def read_part(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


class Recording(AgentTest):
    def test_a_full_disk_costs_only_the_recording(self):
        disk = self.directory / "disk"
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k,mode=700", "x", disk], check=True)
        self.addCleanup(subprocess.check_call, ["umount", "--lazy", disk])
        agent = self.agent(*EXACT, "--record", disk)
        puppet = self.member(agent)
        # Until its stack has been learnt, each call sends whole pages of it.
        puppet.churn(1, 64)
        agent.wait_for("allocations_total", 1)
        puppet.churn(5000, 64)
        agent.wait_for("recorder_up", 0)
        puppet.alloc(4096)
        metrics = agent.wait_for("live_bytes", 4096)
        self.assertEqual(metrics.value("agent_lost_total"), 0)
        agent.stop()
        self.assertEqual(agent.log.count("No space left on device"), 1, agent.log)

    def test_an_oom_sets_history_aside_and_the_next_part_stands_alone(self):
        record = self.directory / "record"
        agent = self.agent(*EXACT, "--record", record)
        puppet = self.member(agent)
        kept = puppet.alloc(4096)
        puppet.free(puppet.alloc(8192))
        self.assertNotEqual(puppet.status("halMemAlloc", OUT, 1 << 50, abi.flag()), 0)
        agent.wait_for("recorder_saves_total", 1)
        puppet.alloc(512)
        self.assertEqual(agent.wait_for("live_bytes", 4608).value("node_ooms_total"), 1)
        agent.stop()

        first, second = sorted(record.iterdir())
        self.assertEqual(first.suffixes, [".oom", ".jsonl", ".gz"])
        self.assertEqual(first.stat().st_mode & 0o777, 0o600)
        self.assertIn("OOM_TRIGGER", [line.get("event_type") for line in read_part(first)])
        restated = [line["ptr"] for line in read_part(second) if line.get("name") == "restated"]
        self.assertEqual(restated, [hex(kept)])
        for parts, blocks, live in (
            ([first], 2, 4096),
            ([second], 2, 4608),
            ([first, second], 3, 4608),
        ):
            run = self.run_tracer("report", "--json", *parts)
            (pool,) = json.loads(run.stdout)["pools"]
            self.assertEqual((pool["blocks"], pool["live_bytes"]), (blocks, live))
