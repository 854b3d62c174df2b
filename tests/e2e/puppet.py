"""Drives tests/standin/targets/puppet, one command and one answer at a time."""

import contextlib
import os
import select
import signal
import socket
import struct
import uuid

import abi
from settings import TIMEOUT

OUT = "out"


class Puppet:
    def __init__(self, connection, stage):
        connection.settimeout(TIMEOUT)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid = struct.unpack("3i", credentials)[0]
        # Tests reuse process ids, so signals go through a descriptor.
        self._pidfd = os.pidfd_open(self.pid)
        self._stage = stage
        self._connection = connection
        self._answers = connection.makefile("r")
        assert self.answer() == "ready"

    def send(self, *words):
        self._connection.sendall(("\t".join(map(str, words)) + "\n").encode())

    def answer(self):
        line = self._answers.readline()
        assert line, f"the target, pid {self.pid}, died"
        return line.rstrip("\n")

    def ask(self, *words):
        self.send(*words)
        return self.answer()

    def do(self, *words):
        answer = self.ask(*words)
        assert answer == "ok", f"{words}: {answer}"

    def keep(self, data):
        """Copies bytes into the target and returns their address."""
        return int(self.ask("bytes", data.hex()))

    def config(self, attribute, value):
        return self.keep(abi.words(self.keep(abi.words(attribute, value)), 1))

    def invoke(self, function, *arguments, under=()):
        """Returns the raw result and what was stored through OUT. Bytes are passed by address."""
        values = [self.keep(a) if isinstance(a, bytes) else a for a in arguments]
        answer = self.ask(*under, "call", function, *values)
        assert answer[0].isdigit(), f"{function}: {answer}"
        result, out = answer.split()[-2:]
        return int(result), int(out)

    def result(self, function, *arguments):
        return self.invoke(function, *arguments)[0]

    def status(self, function, *arguments):
        return self.result(function, *arguments) & 0xFFFFFFFF

    def call(self, function, *arguments, under=()):
        """Calls an Ascend function, which must succeed, and returns what it stored through OUT."""
        result, out = self.invoke(function, *arguments, under=under)
        assert result & 0xFFFFFFFF == 0, f"{function} returned {result & 0xFFFFFFFF}"
        return out

    def alloc(self, size, *, under=(), **flag):
        return self.call("halMemAlloc", OUT, size, abi.flag(**flag), under=under)

    def free(self, address):
        self.call("halMemFree", address)

    def churn(self, count, size):
        assert self.ask("churn", count, size) == str(count)

    def pause_in(self, point, function, *arguments):
        """Leaves a call waiting at a point inside the libraries. Other commands run meanwhile."""
        self.do("arm", point, "pause")
        assert self.ask("call", function, *arguments) == "paused"

    def resume(self):
        result, out = map(int, self.ask("resume").split())
        assert result & 0xFFFFFFFF == 0, f"the paused call returned {result & 0xFFFFFFFF}"
        return out

    def fork(self, *pid):
        answer = self.ask("fork", *pid)
        assert answer.isdigit(), answer
        return self._stage.accept()

    def spawn(self, *command):
        answer = self.ask("spawn", *command)
        assert answer.isdigit(), answer
        return self._stage.accept()

    def exec(self, *command):
        self.send("exec", *command)
        return self._stage.accept()

    def exit(self, status=0, *last_command):
        answer = self.ask("exit", status, *last_command)
        assert self._has_exited(), f"pid {self.pid} did not exit"
        return answer

    def _has_exited(self):
        return bool(select.select([self._pidfd], [], [], TIMEOUT)[0])

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        self._has_exited()
        os.close(self._pidfd)
        self._answers.close()
        self._connection.close()


class Stage:
    """The socket that a test's puppets connect to, however they were started."""

    def __init__(self):
        name = f"memscope-test-{uuid.uuid4()}"
        self.environment = {"PUPPET_SOCKET": name}
        self._puppets = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(TIMEOUT)
        self._listener.bind("\0" + name)
        self._listener.listen()

    def accept(self):
        self._puppets.append(Puppet(self._listener.accept()[0], self))
        return self._puppets[-1]

    def close(self):
        self._listener.close()
        for puppet in reversed(self._puppets):
            puppet.close()
