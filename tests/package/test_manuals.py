"""--help, the man page and the bash completion describe the same command line."""

import os
import re
import shlex
import subprocess
import unittest

from settings import ROOT, TIMEOUT, TRACER

OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z-]*|-[A-Za-z])\b")
CHOICES = ("--probes", "--emit", "--stacks")


def entries(pattern, text):
    """Map each option to its description. The pattern matches an entry's head and body."""
    return {
        option: head + body
        for head, body in re.findall(pattern, text, re.MULTILINE)
        for option in OPTION.findall(head)
    }


def help_entries(*command):
    text = subprocess.check_output([TRACER, *command, "--help"], text=True)
    return entries(r"^ +((?:-\w, )?--[a-z-]+)(.*(?:\n {8,}[^- ].*)*)", text)


def man_entries(section="OPTIONS"):
    text = (ROOT / "docs/memscope-bpf.8").read_text().replace("\\-", "-")
    text = text.split(f"\n.SH {section}\n")[1].split("\n.SH ")[0]
    return entries(r"^\.TP\n(.*)((?:\n(?!\.TP|\.S[HS]).*)*)", text)


def complete(*words):
    script = f"""
        source user/cli/memscope-bpf.bash
        COMP_WORDS=(memscope-bpf {shlex.join(words)}) COMP_CWORD={len(words)}
        _memscope_bpf
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return set(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).split())


class Agreement(unittest.TestCase):
    def test_the_man_page_has_the_options_of_help(self):
        self.assertIn("--pid", help_entries())
        self.assertEqual(set(man_entries()), set(help_entries()))

    def test_completion_has_the_options_of_help(self):
        self.assertEqual(complete("-"), set(help_entries()))

    def test_the_commands_for_saved_traces_agree_too(self):
        everything = set()
        for command in "report", "diff", "export":
            self.assertEqual(complete(command, "-"), set(help_entries(command)))
            everything |= set(help_entries(command))
        self.assertEqual(set(man_entries("READING SAVED TRACES")), everything)

    def test_the_agent_agrees_too(self):
        self.assertEqual(complete("agent", "-"), set(help_entries("agent")))
        self.assertEqual(set(man_entries("THE AGENT")), set(help_entries("agent")))

    def test_doctor_takes_some_of_the_options_of_tracing(self):
        self.assertEqual(complete("doctor", "-"), set(help_entries("doctor")))
        self.assertLess(set(help_entries("doctor")), set(help_entries()))

    def test_completed_values_are_documented(self):
        for option in CHOICES:
            values = complete(option, "")
            self.assertTrue(values)
            for entry in (help_entries()[option], man_entries()[option]):
                self.assertLessEqual(values, set(re.findall(r"[\w-]+", entry)))

    def test_completed_values_are_accepted(self):
        for option in CHOICES:
            for value in complete(option, ""):
                with self.subTest(option=option, value=value):
                    command = [TRACER, option, value, "--", "true"]
                    result = subprocess.run(
                        command, capture_output=True, text=True, timeout=TIMEOUT
                    )
                    self.assertEqual(result.returncode, 0, result.stderr)


class Completion(unittest.TestCase):
    def test_a_list_keeps_its_earlier_items(self):
        self.assertEqual(complete("--probes", "ascend,g"), {"ascend,ggml"})

    def test_a_value_follows_an_equals_sign(self):
        self.assertEqual(complete("--stacks", "=", "na"), {"native"})

    def test_running_processes_are_offered(self):
        self.assertIn(str(os.getpid()), complete("doctor", "-p", ""))

    def test_doctor_comes_only_first(self):
        self.assertEqual(complete("doc"), {"doctor"})
        self.assertEqual(complete("--no-children", "doc"), set())

    def test_a_command_follows_two_dashes(self):
        self.assertIn("bash", complete("--", "bas"))
