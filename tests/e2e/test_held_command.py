"""A launched command is stopped while its probes are placed. It must never be left so."""

import ctypes
import os
import signal
from functools import partial

from harness import BARE_PUPPET, DRIVER, TraceTest, representative
from processes import is_stopped, keeper_of, stop
from settings import TIMEOUT, eventually

SYS_PIDFD_GETFD = 438  # on both CPUs
AS_ANOTHER_GROUP = ("setpriv", "--regid=65534", "--clear-groups")
LINKS = ("anon_inode:bpf_link", "anon_inode:[perf_event]")


class KilledTracer(TraceTest):
    def launch(self, *prefix):
        # As a shell's job: the kernel hangs up a group that is orphaned with a stopped member.
        tracer = self.tracer("--no-inspect", "--", *prefix, BARE_PUPPET, process_group=0)
        return tracer.process, self.stage.accept()

    def keep_links_of(self, pid):
        """Links outlast a killed tracer by some milliseconds. This makes that last."""
        libc = ctypes.CDLL(None, use_errno=True)
        pidfd = os.pidfd_open(pid)
        self.addCleanup(os.close, pidfd)
        kept = 0
        for entry in os.scandir(f"/proc/{pid}/fd"):
            try:
                is_link = os.readlink(entry) in LINKS
            except FileNotFoundError:
                continue
            if is_link:
                copy = libc.syscall(SYS_PIDFD_GETFD, pidfd, int(entry.name), 0)
                self.assertGreaterEqual(copy, 0, os.strerror(ctypes.get_errno()))
                self.addCleanup(os.close, copy)
                kept += 1
        self.assertGreater(kept, 0)

    def kill_but_keep_links(self, tracer):
        keeper = keeper_of(tracer)
        self.keep_links_of(tracer.pid)
        self.keep_links_of(keeper)
        stop(tracer)
        os.kill(keeper, signal.SIGKILL)
        tracer.kill()
        tracer.wait(TIMEOUT)

    @representative
    def test_a_library_loaded_before_the_probes_have_gone(self):
        tracer, puppet = self.launch()
        self.kill_but_keep_links(tracer)
        puppet.do("load", DRIVER)
        puppet.churn(10, 64)

    def test_an_exec_before_the_probes_have_gone(self):
        tracer, puppet = self.launch()
        self.kill_but_keep_links(tracer)
        self.assertEqual(puppet.exec(BARE_PUPPET).pid, puppet.pid)

    def test_during_a_hold(self):
        self.need("setpriv")
        for prefix in (), (*AS_ANOTHER_GROUP, "--pdeathsig", "keep"):
            tracer, puppet = self.launch(*prefix)
            stop(tracer)
            puppet.send("load", DRIVER)
            eventually(partial(is_stopped, puppet.pid), "the hold")
            tracer.kill()
            self.assertEqual(puppet.answer(), "ok")
            puppet.churn(10, 64)

    def test_a_command_that_the_kernel_would_not_continue_is_probed_without_a_hold(self):
        self.need("setpriv")
        tracer = self.tracer("--", *AS_ANOTHER_GROUP, BARE_PUPPET)
        puppet = self.stage.accept()
        stop(tracer.process)
        puppet.do("load", DRIVER)
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for_probes(puppet.pid, "ascend")
        tracer.wait_for_malloc(puppet.alloc(1024))
