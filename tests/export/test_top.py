"""`top` over a saved trace, in tmux."""

import os
import re
from contextlib import closing

from answers import AnswerTest
from scripted import HOSTILE
from served import SESSIONS, server
from settings import TRACER
from terminal import Terminal


def rows(screen):
    return [line for line in screen.partition("HOLDER AND LINE\n")[2].splitlines()[:-1] if line]


class Top(AnswerTest):
    def open(self, script, *settings, **size):
        self.need("tmux")
        terminal = self.enterContext(closing(Terminal(self.directory, os.environ, **size)))
        terminal.type("stty -g > before; ")
        terminal.run("env", *settings, TRACER, "top", self.saved(script))
        terminal.wait_for("HOLDER AND LINE", "q quit")
        return terminal

    def test_the_first_screen_has_the_answer_at_80_by_24(self):
        screen = self.open(server()).read()
        self.assertRegex(
            rows(screen)[0],
            r"^>leak +\+1\.0\d MiB +60\.00 MiB server\.SESSIONS\[\*\]\.past  serve\.py:41$",
        )
        self.assertRegex(
            rows(screen)[1], r" - +14\.00 GiB \.\.\..*\.layers\[\*\]\.weight  serve\.py:3$"
        )
        self.assertRegex(screen, r"100 worker +0 +14\.06 GiB +\+59\.00 MiB +\+1\.00 MiB [▁-█]{12}")
        conclusion = self.report(server())["conclusion"]["text"]
        self.assertEqual(" ".join(screen.splitlines()[1:3]).split()[:12], conclusion.split()[:12])

    def test_enter_gives_the_whole_stack_and_escape_goes_back(self):
        terminal = self.open(server())
        terminal.press("Enter")
        terminal.wait_for(f"Held by: {SESSIONS}", "generate  /srv/serve.py:41")
        terminal.press("End")
        terminal.wait_for("_call_impl39", "main  /srv/serve.py:9")
        terminal.press("Escape")
        terminal.wait_for("HOLDER AND LINE")

    def test_ordering_and_filtering(self):
        terminal = self.open(server())
        terminal.type("oo")
        self.assertIn("14.00 GiB", rows(terminal.wait_for("NOW*", "q quit"))[0])
        terminal.type("/GENERATE\r")
        self.assertEqual(
            [SESSIONS in row for row in rows(terminal.wait_for('Only "GENERATE"'))], [True]
        )
        terminal.press("Escape")
        self.assertEqual(len(rows(terminal.wait_for("/ filter"))), 2)

    def test_a_long_list_scrolls_to_the_selection(self):
        terminal = self.open(server(others=[f"cache{i:02}" for i in range(50)]))
        terminal.press("End")
        terminal.wait_until(lambda screen: re.search(r"^> .* cache49$", screen, re.M))
        terminal.press("Up", "Enter")
        terminal.wait_for("Held by: cache48")

    def test_it_follows_a_resize(self):
        terminal = self.open(server())
        for columns, lines in (3, 2), (1, 1), (20, 6):
            terminal.resize(columns, lines)
        terminal.wait_until(lambda screen: screen.splitlines()[-1] == "Enter details  o ord")
        terminal.resize(140, 40)
        screen = terminal.wait_for("GROWN", SESSIONS, "q quit")
        self.assertEqual([len(screen.splitlines()), screen.splitlines()[-1][:5]], [40, "Enter"])

    def test_colour_is_not_needed(self):
        colour = re.compile(r"\x1b\[[0-9;]*3[0-7]m")
        self.assertRegex(self.open(server()).read("-e"), colour)
        self.doCleanups()
        for settings in ("NO_COLOR=1",), ("TERM=vt100", "LC_ALL=C"):
            self.setUp()
            screen = self.open(server(), *settings).read("-e")
            self.assertNotRegex(screen, colour)
            self.assertIn(">leak", screen)

    def test_a_targets_text_stays_text(self):
        steering = "\x1b]2;owned\x07\x1b[2J%s%n"
        terminal = self.open(server(steering, HOSTILE), columns=160)
        terminal.wait_for(r"line\x0abreak \x1b[31m", "显存 🙂")
        terminal.press("Enter")
        terminal.wait_for(r"\x1b]2;owned\x07\x1b[2J%s%n")
        self.assertNotEqual(terminal.fact("pane_title"), "owned")

    def test_it_leaves_the_terminal_as_it_found_it(self):
        for key in "q", "C-c":
            self.setUp()
            terminal = self.open(server())
            terminal.press(key)
            terminal.wait_until(lambda screen: screen.count("ready$") == 2)
            terminal.type('echo "status $?, $(stty -g | cmp - before && echo same)"\r')
            self.assertNotIn("HOLDER", terminal.wait_for("status 0, same"))
            self.assertEqual(
                [terminal.fact("alternate_on"), terminal.fact("cursor_flag")], ["0", "1"]
            )

    def test_it_needs_a_terminal_that_can_draw(self):
        run = self.run_tool("top", self.saved(server()))
        self.assertEqual((run.returncode, run.stdout), (1, ""))
        self.assertIn("needs a terminal", run.stderr)
        terminal = self.enterContext(closing(Terminal(self.directory, os.environ, columns=200)))
        for name in "dumb", "no-such-terminal":
            terminal.run("env", f"TERM={name}", TRACER, "top", self.saved(server()))
            terminal.wait_for(f"cannot draw on a terminal of type '{name}'")
