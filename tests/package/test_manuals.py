"""--help, the man page and the bash completion describe the same command line."""

import os
import re
import shlex
import subprocess
import unittest

from settings import BUILD, ROOT, TIMEOUT, TRACER

OPTION = re.compile(r"(?<![\w-])(--[a-z][a-z-]*|-[A-Za-z])\b")
CHOICES = ("--probes", "--emit", "--stacks")
# What the manuals of version 0.1.0 gave to each command. Programs rely on these.
FILTERS = "-p --pid --device --type --from --to --min-size --max-size -h --help"
LIVE = "--cgroup --probes --debug-dir --btf -h --help"
CAPTURE = f"""{LIVE} -d --duration --stacks --owners --snapshot-interval --sample-bytes
    --max-overhead --ring-size --proc-root"""
RELEASED = {
    "tracing": f"{CAPTURE} -p --pid --no-children -o --output --emit --whole-stacks -V --version",
    "doctor": f"{LIVE} -p --pid --no-children",
    "agent": f"""{CAPTURE} --match --listen --tls-cert --tls-key --token-file --record
        --record-size --max-memory""",
    "report": f"""{FILTERS} --json --top --html --fail-on-leak --whole-stacks --at --watch --task
        --mark --mark-index --idle-ticks""",
    "diff": f"{FILTERS} --json --top --steps --align",
    "export": f"{FILTERS} --format -o --output",
}
COMMANDS = [*RELEASED, "inspect", "top"]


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


def man_entries(command="tracing"):
    text = (BUILD / "memscope-bpf.8").read_text().replace("\\-", "-")
    section = re.split(r"\n\.S[HS] ", re.split(rf"(?i)\n\.SS {command}\n", text)[1])[0]
    return entries(r"^\.TP\n(.*)((?:\n(?!\.TP).*)*)", section)


def words_of(command):
    return [] if command == "tracing" else [command]


def complete(*words):
    script = f"""
        source user/cli/memscope-bpf.bash
        COMP_WORDS=({shlex.join([str(TRACER), *words])}) COMP_CWORD={len(words)}
        _memscope_bpf
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return set(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).split())


class Agreement(unittest.TestCase):
    def test_each_lists_the_same_options_and_none_has_gone(self):
        for command in COMMANDS:
            with self.subTest(command):
                options = set(help_entries(*words_of(command)))
                self.assertLessEqual(set(RELEASED.get(command, "").split()), options)
                self.assertEqual(set(man_entries(command)), options)
                self.assertEqual(complete(*words_of(command), "-"), options)

    def test_a_command_refuses_just_the_options_that_it_does_not_list(self):
        everything = set(" ".join(RELEASED.values()).split())
        for command in COMMANDS:
            listed = help_entries(*words_of(command))
            for option in everything:
                # With no value for it, or else with --help, nothing starts.
                arguments = [TRACER, *words_of(command), "--help", option]
                run = subprocess.run(arguments, capture_output=True, text=True, timeout=TIMEOUT)
                is_refused = f", not of {command};" in run.stderr
                self.assertEqual(is_refused, option not in listed, (arguments, run.stderr))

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

    def test_files_and_formats_for_saved_traces(self):
        self.assertEqual(complete("report", "--json", "READ"), {"README.md"})
        self.assertEqual(complete("export", "--format", "p"), {"pprof", "perfetto"})
        self.assertEqual(complete("report", "--top", ""), set())

    def test_a_command_follows_two_dashes(self):
        self.assertIn("bash", complete("--", "bas"))
