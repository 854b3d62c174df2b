"""Nobody reads stderr: a terminal after Ctrl-S, or the pipe or socket of a hung ssh."""

import contextlib
import os
import pty
import select
import signal
import socket

from fleet import cgroup, join
from harness import DRIVER, TraceTest, freed, live
from settings import TIMEOUT, TRACER, eventually
from traces import Trace

CTRL_S, CTRL_Q = b"\x13", b"\x11"


def has_room(fd):
    return bool(select.select([], [fd], [], 0)[1])


def fill(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, b"." * 4096)
    os.set_blocking(fd, True)
    return fd


class StalledStderr(TraceTest):
    def setUp(self):
        super().setUp()
        self.environment["TERM"] = "xterm"
        self.path = self.directory / "trace.jsonl"

    def closing(self, ends):
        for end in ends:
            self.addCleanup(os.close, end)
        return ends

    def terminal(self):
        self.keyboard, device = self.closing(pty.openpty())
        os.write(self.keyboard, CTRL_S)
        eventually(lambda: not has_room(device), "a stopped terminal")
        return device

    def pipe(self):
        return fill(self.closing(os.pipe())[1])

    def socket(self):
        return fill(self.closing([end.detach() for end in socket.socketpair()])[1])

    def wait_for(self, text):
        eventually(lambda: self.path.exists() and text in self.path.read_text(), text)

    def test_the_capture_goes_on_and_sigterm_ends_it(self):
        for stalled in self.terminal, self.pipe, self.socket:
            with self.subTest(stalled.__name__):
                self.path.unlink(missing_ok=True)
                # With no driver yet, the tracer says at once that it has nothing to probe.
                puppet, stderr = self.puppet_with(), stalled()
                tracer = self.start(TRACER, "-p", puppet.pid, "-o", self.path, stderr=stderr)
                self.wait_for('"header"')
                puppet.do("load", DRIVER)
                self.wait_for('["ascend"]')
                gone, kept = puppet.alloc(64), puppet.alloc(128)
                puppet.free(gone)
                self.wait_for('"FREE"')
                self.assertTrue(os.get_blocking(stderr))

                tracer.terminate()
                self.assertEqual(tracer.wait(TIMEOUT), 0)
                trace = Trace(self.path.read_text().splitlines()).check()
                self.assertCountEqual(trace.blocks(), [freed(gone, 64), live(kept, 128)])

    def test_the_duration_holds(self):
        arguments = "-p", self.puppet_with(DRIVER).pid, "-d", 0.5, "-o", self.path
        self.assertEqual(self.start(TRACER, *arguments, stderr=self.terminal()).wait(TIMEOUT), 0)
        Trace(self.path.read_text().splitlines()).check()

    def test_ctrl_q_brings_what_was_held_back(self):
        tracer = self.attach(self.puppet_with(), stderr=self.terminal())
        os.write(self.keyboard, CTRL_Q)
        tracer.stop()
        shown = b""
        while b" lost\r\n" not in shown:
            self.assertTrue(select.select([self.keyboard], [], [], TIMEOUT)[0], shown)
            shown += os.read(self.keyboard, 4096)
        self.assertIn(b"nothing to probe yet", shown)

    def test_the_agent_samples_and_stops(self):
        group, record = self.enterContext(cgroup()), self.directory / "record"
        puppet = self.puppet_with(DRIVER)
        join(group, puppet.pid)
        arguments = "--cgroup", group, "--listen", "127.0.0.1:0", "--record", record
        agent = self.start(TRACER, "agent", *arguments, stderr=self.terminal())
        # The first part is begun after the line that gives the port.
        eventually(lambda: any(p.stat().st_size for p in record.glob("*.gz")), "a recording")

        (part,) = record.iterdir()
        self.assert_refused(self.run_tracer("-o", part, "--", "true"), 1, "another tracer")
        agent.send_signal(signal.SIGTERM)
        self.assertEqual(agent.wait(TIMEOUT), 0)
