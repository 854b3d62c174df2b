"""The base class of the end-to-end tests. Whatever a test starts through it ends with the test."""

import os
import select
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from puppet import Stage
from settings import STANDIN, TIMEOUT, TRACER
from tracer import Tracer
from traces import Block

DRIVER = STANDIN / "v2/libascend_hal.so"
GGML = STANDIN / "host/libggml-base.so"
C10 = STANDIN / "host/libc10.so"
BARE_PUPPET = STANDIN / "host/puppet"


def representative(test):
    """Marks a test that also runs in the emulated guests, where a tracer run takes many seconds."""
    test.representative = True
    return test


def live(address, size, device=0):
    return Block("HAL", device, address, size, "live")


def freed(address, size, device=0):
    return Block("HAL", device, address, size, "freed")


def unknown(address, size, device=0):
    return Block("HAL", device, address, size, "unknown")


def exactly(arguments):
    attaches = "-p" in arguments or "--cgroup" in arguments
    if attaches and str(arguments[0]).startswith("-") and "--" not in arguments:
        return ("--max-overhead", 0, *arguments)  # a later one takes its place
    return arguments


def error_lines(stderr):
    return [line for line in stderr.splitlines() if line.startswith("memscope-bpf: ")]


class Program:
    """A target that talks in lines over stdin and stdout, and begins with "ready"."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        assert self.answer() == "ready"

    def send(self, line=""):
        self.process.stdin.write(f"{line}\n".encode())

    def answer(self, timeout=TIMEOUT):
        assert select.select([self.process.stdout], [], [], timeout)[0], "the target is silent"
        return self.process.stdout.readline().decode().rstrip("\n")

    def ask(self, line="", timeout=TIMEOUT):
        self.send(line)
        return self.answer(timeout)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(TIMEOUT)


class TraceTest(unittest.TestCase):
    maxDiff = 6000

    def setUp(self):
        if os.geteuid() != 0:
            self.skipTest("tracing needs root")
        self.directory = Path(tempfile.mkdtemp(prefix="memscope-test-")).resolve()
        self.addCleanup(shutil.rmtree, self.directory)
        self.stage = Stage()
        self.addCleanup(self.stage.close)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SUDO_", "ASCEND_", "STANDIN_"))
        }
        self.environment = inherited | self.stage.environment

    def need(self, *programs):
        for program in programs:
            if not shutil.which(program):
                self.skipTest(f"{program} is missing")

    def private_copy(self, variant):
        """Probes belong to a file, so this keeps out those of any other run on the machine."""
        return shutil.copytree(STANDIN / variant, self.directory / variant)

    def start(self, *command, **options):
        options = {"stdin": subprocess.DEVNULL, "env": self.environment, **options}
        process = self.enterContext(subprocess.Popen([str(word) for word in command], **options))
        self.addCleanup(process.kill)
        return process

    def program(self, *command):
        pipe = subprocess.PIPE
        return Program(self.start(*command, stdin=pipe, stdout=pipe, bufsize=0))

    def puppet(self, path=STANDIN / "v2/puppet", *, prefix=()):
        self.start(*prefix, path)
        return self.stage.accept()

    def puppet_with(self, *libraries):
        """A puppet that maps only these. Fewer probes make for a faster test."""
        puppet = self.puppet(BARE_PUPPET)
        for library in libraries:
            puppet.do("load", library)
        return puppet

    def launch_tracer(self, *arguments, exact=True, **options):
        """Unless exact is false or a budget is given, no probe is ever paused."""
        tracer = Tracer(exactly(arguments) if exact else arguments, env=self.environment, **options)
        self.addCleanup(tracer.close)
        return tracer

    def tracer(self, *arguments, **options):
        """Returns once the probes are live."""
        tracer = self.launch_tracer(*arguments, **options)
        tracer.wait_for("header")
        return tracer

    def attach(self, target, *arguments, **options):
        return self.tracer("-p", target.pid, *arguments, **options)

    def run_tracer(self, *arguments, prefix=(), tracer=TRACER, stdout=subprocess.PIPE, **options):
        """Runs the tracer to its end. A puppet under it obeys its arguments and exits."""
        environment = {k: v for k, v in self.environment.items() if k not in self.stage.environment}
        return subprocess.run(
            [str(word) for word in (*prefix, tracer, *arguments)],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=environment,
            timeout=TIMEOUT,
            text=True,
            stdout=stdout,
            **options,
        )

    def assert_refused(self, run, status, pattern):
        """The run printed one line, which matches, and no trace."""
        self.assertEqual((run.returncode, run.stdout or ""), (status, ""), run.stderr)
        self.assertRegex(run.stderr, r"\Amemscope-bpf: [^\n]+\n\Z")
        self.assertRegex(run.stderr, pattern)
