"""`top` over running processes, in tmux."""

import gzip
import os
import re
import signal
import sys
from contextlib import closing
from pathlib import Path

from harness import DRIVER, TraceTest, live
from settings import TRACER
from terminal import Terminal
from traces import Trace

HOARDER = Path(__file__).with_name("hoarder.py")


def kept(size):
    return lambda screen: re.search(rf" {size}\.00 MiB .*__main__\.kept\[\*\]", screen)


class LiveTop(TraceTest):
    def top(self, target, *arguments):
        self.need("tmux")
        terminal = self.enterContext(closing(Terminal(self.directory, self.environment)))
        terminal.type("stty -g > before; ")
        terminal.run(TRACER, "top", "-p", target.pid, *arguments)
        terminal.wait_for("HOLDER AND LINE")
        return terminal

    def assert_has_left(self, terminal):
        terminal.wait_until(lambda screen: screen.rstrip().endswith("\nready$"))
        terminal.type('echo "status $?, $(stty -g | cmp - before && echo same)"\r')
        terminal.wait_for("status 0, same")
        self.assertEqual([terminal.fact("alternate_on"), terminal.fact("cursor_flag")], ["0", "1"])

    def saved(self):
        (path,) = self.directory.glob("memscope-*.jsonl.gz")
        return Trace(gzip.decompress(path.read_bytes()).splitlines()).check()

    def test_it_follows_a_holder_and_inspects_on_request(self):
        target = self.program(sys.executable, HOARDER)
        terminal = self.top(target)
        terminal.wait_until(kept(6))
        terminal.press("p")
        terminal.wait_for("PAUSED")
        target.ask("a")
        terminal.press("s")
        terminal.wait_for("the trace will be in")
        terminal.press("i")
        terminal.wait_for("inspecting")
        self.assertTrue(kept(6)(terminal.read()))
        terminal.press("p")
        terminal.wait_until(kept(7))
        terminal.press("q")
        self.assert_has_left(terminal)
        causes = {r["attr"]["cause"] for r in self.saved().of_type("reading", reading="inspection")}
        self.assertEqual(causes - {"interval"}, {"attach", "request", "stop"})

    def test_it_shows_its_cost_and_saves_the_trace_from_its_start(self):
        puppet = self.puppet_with(DRIVER)
        terminal = self.top(puppet)
        terminal.wait_until(lambda screen: re.search(r"costs about \d+\.\d% of a core", screen))
        pointer = puppet.alloc(4096)
        terminal.press("s")
        terminal.wait_for("the trace will be in memscope-")
        terminal.press("C-c")
        self.assert_has_left(terminal)
        self.assertEqual(self.saved().blocks(), [live(pointer, 4096)])

    def test_it_leaves_no_file_unasked_and_ends_with_its_target(self):
        puppet = self.puppet_with(DRIVER)
        terminal = self.top(puppet)
        puppet.exit()
        self.assert_has_left(terminal)
        self.assertEqual(list(self.directory.glob("memscope-*")), [])

    def test_a_signal_restores_the_terminal(self):
        terminal = self.top(self.puppet_with(DRIVER))
        shell = terminal.fact("pane_pid")
        os.kill(int(Path(f"/proc/{shell}/task/{shell}/children").read_text()), signal.SIGTERM)
        self.assert_has_left(terminal)
