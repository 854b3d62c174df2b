"""What the kernel says of the processes that a test has started."""

import os
import signal
from pathlib import Path


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


def stat_of(pid):
    """The fields after the name, which may itself hold spaces. The first is the state."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_stopped(pid):
    return stat_of(pid)[0] == "T"


def keeper_of(process):
    for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        if Path(f"/proc/{pid}/comm").read_text() == "memscope-keeper\n":
            return int(pid)
    raise AssertionError(f"pid {process.pid} has no keeper")
