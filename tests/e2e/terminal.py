"""A shell in a tmux of the test's own, to type at and read from."""

import shlex
import subprocess
import time
from pathlib import Path

from settings import TIMEOUT


class Terminal:
    def __init__(self, directory, environment, columns=80, lines=24):
        self.directory = Path(directory)
        self.environment = {k: v for k, v in environment.items() if k != "TMUX"} | {
            "LC_ALL": "C.UTF-8"
        }
        shell = "env PS1='ready$ ' bash --norc --noprofile"
        self.tmux(
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            columns,
            "-y",
            lines,
            "-c",
            directory,
            shell,
        )
        self.wait_for("ready$")

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-S", *map(str, (self.directory / "tmux", *arguments))]
        return subprocess.run(
            command,
            env=self.environment,
            capture_output=True,
            text=True,
            check=True,
            timeout=TIMEOUT,
        ).stdout

    def run(self, *words):
        self.type(shlex.join(map(str, words)))
        self.press("Enter")

    def type(self, text):
        self.tmux("send-keys", "-l", text)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, lines):
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def read(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def fact(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def wait_until(self, holds):
        """Returns the screen once it is as wanted. tmux has no way to be told of that."""
        deadline = time.monotonic() + TIMEOUT
        while not holds(screen := self.read()):
            assert time.monotonic() < deadline, f"the screen stays at:\n{screen}"
        return screen

    def wait_for(self, *texts):
        return self.wait_until(lambda screen: all(text in screen for text in texts))

    def close(self):
        self.tmux("kill-server")
