"""Options, exit statuses, output files, error messages and doctor."""

import gzip
import json
import os
import pty
import re
import select
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import abi
from harness import BARE_PUPPET, DRIVER, TraceTest, error_lines, live, representative
from puppet import OUT
from settings import STANDIN, TIMEOUT, TRACER, eventually
from traces import Trace

NOBODY = 65534
PUPPET = STANDIN / "v2/puppet"
LEAK = f"call halMemAlloc out 4096 {abi.flag()}"
LEAKY_COMMAND = ("--", PUPPET, LEAK)


def unused_pid():
    return int(Path("/proc/sys/kernel/pid_max").read_text())


def sizes(trace):
    return [(block.size, block.state) for block in trace.blocks()]


class Usage(TraceTest):
    """tests/unit/test_options.c has each refusal, and tests/package the list of options."""

    def test_each_command_has_its_own_help(self):
        for command in "doctor", "agent", "report", "diff", "export":
            run = self.run_tracer(command, "--help")
            self.assertEqual((run.returncode, run.stderr), (0, ""))
            self.assertEqual(run.stdout.split()[:3], ["Usage:", "memscope-bpf", command])
            self.assertIn(f" memscope-bpf {command} ", self.run_tracer("--help").stdout)

    def test_version(self):
        run = self.run_tracer("--version")
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        self.assertRegex(run.stdout, r"\Amemscope-bpf \d+\.\d+\.\d+\n\Z")

    def test_bad_usage_exits_2(self):
        self.assert_refused(self.run_tracer(), 2, "nothing to trace")
        self.assert_refused(self.run_tracer("-p", "twelve"), 2, "twelve")


class Stopping(TraceTest):
    def setUp(self):
        super().setUp()
        self.target = self.puppet_with(DRIVER)

    def test_sigterm(self):
        tracer = self.attach(self.target)
        ptr = self.target.alloc(64)
        self.assertEqual(tracer.stop(signal.SIGTERM).blocks(), [live(ptr, 64)])

    def test_duration(self):
        trace = self.attach(self.target, "-d", 0.2).finish()
        self.assertEqual([p["state"] for p in trace.of_type("process")], ["attached"])
        self.target.alloc(64)

    def test_when_the_last_target_exits(self):
        other = self.puppet_with(DRIVER)
        tracer = self.tracer("-p", f"{self.target.pid},{other.pid}")
        self.target.exit(3)
        tracer.wait_for("process", pid=self.target.pid, state="exited")
        ptr = other.alloc(64)
        other.exit()

        trace = tracer.finish()
        self.assertEqual(trace.blocks(), [live(ptr, 64)])
        self.assertEqual(
            [p["pid"] for p in trace.of_type("process", state="exited")],
            [self.target.pid, other.pid],
        )


class Command(TraceTest):
    @representative
    def test_misses_nothing_and_passes_the_status_on(self):
        run = self.run_tracer("--", PUPPET, "call aclrtMalloc out 1000 0", f"exit 7 {LEAK}")
        self.assertEqual(run.returncode, 7, run.stderr)
        trace = Trace(run.stdout.splitlines()).check()
        self.assertEqual(
            [(call.name, call.size) for call in trace.calls()],
            [("aclrtMalloc", 1056), ("halMemAlloc", 4096)],
        )
        self.assertEqual(
            re.findall(r"^0 (\d+)$", run.stderr, re.MULTILINE),
            [str(block.addr) for block in trace.blocks()],
        )
        for block in trace.block_records():
            self.assertIn("main", trace.functions(block))

    def test_through_a_wrapper_that_execs(self):
        run = self.run_tracer("--", "env", PUPPET, LEAK)
        self.assertEqual(sizes(Trace(run.stdout.splitlines()).check()), [(4096, "live")])

    def test_killed_by_a_signal(self):
        run = self.run_tracer(*LEAKY_COMMAND, f"call raise {signal.SIGKILL.value}")
        self.assertEqual(run.returncode, 128 + signal.SIGKILL)
        self.assertEqual(sizes(Trace(run.stdout.splitlines()).check()), [(4096, "live")])

    def test_not_found(self):
        self.assert_refused(self.run_tracer("--", self.directory / "absent"), 127, "absent.*PATH")

    def test_not_executable(self):
        run = self.run_tracer("--", self.directory)
        self.assert_refused(run, 126, "Permission denied.*give an executable file")

    def test_inherits_no_descriptor_or_signal_mask(self):
        script = "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status"
        traced = self.run_tracer("-o", self.directory / "trace", "--", "sh", "-c", script)
        self.assertEqual(traced.stdout, self.run_tracer("-c", script, tracer="sh").stdout)


class OutputFile(TraceTest):
    def test_private_and_owned_by_the_sudo_user(self):
        self.environment |= {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
        path = self.directory / "trace.jsonl"
        run = self.run_tracer("-o", path, *LEAKY_COMMAND, umask=0)
        self.assertEqual(run.returncode, 0, run.stderr)
        status = path.stat()
        self.assertEqual(
            (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid), (0o600, NOBODY, NOBODY)
        )
        (block,) = Trace(path.read_text().splitlines()).check().blocks()
        self.assertEqual(run.stdout, f"0 {block.addr}\nready\n")

    def test_gz_replaces_an_older_file(self):
        path = self.directory / "trace.jsonl.gz"
        path.write_text("older and longer\n" * 10000)
        path.chmod(0o644)
        self.assertEqual(self.run_tracer("-o", path, *LEAKY_COMMAND).returncode, 0)
        trace = Trace(gzip.decompress(path.read_bytes()).splitlines()).check()
        self.assertEqual(sizes(trace), [(4096, "live")])
        self.assertEqual(stat.S_IMODE(path.stat().st_mode), 0o600)

    def test_an_earlier_trace_is_kept_and_a_failed_run_loses_nothing(self):
        path, old = self.directory / "trace", self.directory / "trace.old"
        traces = []
        for _ in range(3):
            self.assertEqual(self.run_tracer("-o", path, *LEAKY_COMMAND).returncode, 0)
            traces.append(path.read_bytes())
        junk = self.directory / "junk"
        junk.write_text("neither BTF nor a program")
        for failing in ("-p", unused_pid()), ("--", junk), ("--btf", junk, *LEAKY_COMMAND):
            self.assertNotEqual(self.run_tracer("-o", path, *failing).returncode, 0)
        self.assertEqual([old.read_bytes(), path.read_bytes()], traces[1:])

    def test_not_while_another_tracer_writes_it(self):
        path, puppet = self.directory / "trace.old", self.puppet_with(DRIVER)
        path.write_text("earlier")
        first = self.start(TRACER, "-p", puppet.pid, "-o", path, stderr=subprocess.DEVNULL)
        eventually(path.with_name("trace.old.old").exists, "the earlier file's move")
        eventually(lambda: path.exists() and path.stat().st_size, "the header")
        self.assert_refused(self.run_tracer("-o", path, *LEAKY_COMMAND), 1, "another tracer")
        (beside := self.directory / "trace").write_text("earlier")
        self.assert_refused(self.run_tracer("-o", beside, *LEAKY_COMMAND), 1, "a tracer is writing")
        ptr = puppet.alloc(64)
        first.terminate()
        self.assertEqual(first.wait(TIMEOUT), 0)
        self.assertEqual(Trace(path.read_text().splitlines()).check().blocks(), [live(ptr, 64)])

    def test_gets_no_message_when_stderr_is_closed(self):
        path, detached = self.directory / "trace", ("sh", "-c", 'exec "$@" <&- 2>&-', "sh")
        self.assertEqual(self.run_tracer("-o", path, "--", "true", prefix=detached).returncode, 0)
        lines = path.read_text().splitlines()
        self.assertEqual([json.loads(line)["type"] for line in lines], ["header", "summary"])

    def test_not_through_a_symlink(self):
        precious, link = self.directory / "precious", self.directory / "link"
        precious.write_text("keep")
        link.symlink_to(precious)
        self.assert_refused(self.run_tracer("-o", link, *LEAKY_COMMAND), 1, re.escape(str(link)))
        self.assertEqual(precious.read_text(), "keep")


class Errors(TraceTest):
    def test_missing_pid(self):
        self.assert_refused(self.run_tracer("-p", unused_pid()), 1, str(unused_pid()))

    def test_no_privilege(self):
        self.directory.chmod(0o755)
        tracer = shutil.copy(TRACER, self.directory)
        self.start(shutil.copy(BARE_PUPPET, self.directory), user=NOBODY)
        pid = self.stage.accept().pid
        run = self.run_tracer("-p", pid, "--no-inspect", tracer=tracer, user=NOBODY)
        self.assert_refused(run, 1, "sudo|root")
        run = self.run_tracer("-p", self.puppet_with().pid, tracer=tracer, user=NOBODY)
        self.assertEqual((run.returncode, run.stdout), (1, ""))
        self.assertRegex(run.stderr, "needs root.*\n.*may not read the memory")

    def test_a_shifted_clock(self):
        shifted = ("unshare", "--time", "--monotonic", "1000", "--fork")
        run = self.run_tracer("-p", self.puppet_with().pid, "--no-inspect", prefix=shifted)
        self.assert_refused(run, 1, "time namespace")

    def test_no_room_for_the_header(self):
        with open("/dev/full", "w") as full:
            run = self.run_tracer("-p", self.puppet_with(DRIVER).pid, stdout=full)
        self.assertEqual(run.returncode, 1)
        self.assert_one_error(run.stderr, "(?i)space|full")

    def test_the_disk_fills_up(self):
        self.need("unshare")
        script = 'mount -t tmpfs -o size=64k tmpfs "$0" && exec "$@"'
        run = self.run_tracer(
            *("-o", self.directory / "trace", "--", PUPPET, "churn 2000 64"),
            prefix=("unshare", "--mount", "sh", "-c", script, self.directory),
        )
        self.assertEqual((run.returncode, run.stdout), (1, "2000\nready\n"))
        self.assert_one_error(run.stderr, "(?i)space|full")

    def test_closed_pipe(self):
        puppet = self.puppet_with(DRIVER)
        pipe = subprocess.PIPE
        tracer = self.start(TRACER, "-p", puppet.pid, stdout=pipe, stderr=pipe, text=True)
        tracer.stdout.readline()
        tracer.stdout.close()
        puppet.churn(100, 64)
        self.assertEqual(tracer.wait(TIMEOUT), 1)
        self.assert_one_error(tracer.stderr.read(), "(?i)pipe|closed")
        puppet.churn(100, 64)

    def test_missing_cgroup(self):
        self.assert_refused(self.run_tracer("--cgroup", self.directory / "absent"), 1, "absent")

    def assert_one_error(self, stderr, pattern):
        errors = error_lines(stderr)
        self.assertEqual(len(errors), 1, stderr)
        self.assertRegex(errors[0], pattern)


class KernelTypes(TraceTest):
    def test_from_a_file_where_the_kernel_shows_none(self):
        self.need("unshare")
        copy = shutil.copy("/sys/kernel/btf/vmlinux", self.directory)
        script = 'mount -t tmpfs tmpfs /sys/kernel/btf && exec "$@"'
        hidden = ("unshare", "--mount", "sh", "-c", script, "sh")
        self.assert_refused(self.run_tracer(*LEAKY_COMMAND, prefix=hidden), 1, "no BTF.*--btf FILE")

        run = self.run_tracer("--btf", copy, *LEAKY_COMMAND, prefix=hidden)
        self.assertEqual(run.returncode, 0, run.stderr)
        trace = Trace(run.stdout.splitlines()).check()
        self.assertEqual(sizes(trace), [(4096, "live")])
        self.assertEqual(trace.functions(trace.events()[0])[-1], "_start")

    def test_a_file_that_is_not_btf(self):
        junk = self.directory / "junk"
        junk.write_text("not BTF")
        self.assert_refused(self.run_tracer("--btf", junk, *LEAKY_COMMAND), 1, "junk")


class Status(TraceTest):
    def test_closing_table(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        puppet.alloc(3 * abi.MIB, device=5)
        puppet.call("aclrtFree", puppet.alloc(4 * abi.MIB, device=5))
        puppet.call("aclrtMallocHost", OUT, 9 * abi.KIB)
        tracer.stop()
        self.assertRegex(tracer.stderr, r"HAL.* 3(\.0+)? MiB.* 7(\.0+)? MiB")
        self.assertRegex(tracer.stderr, r"HOST_PINNED.* 9(\.0+)? KiB")
        self.assertIn("puppet::invoke", tracer.stderr)
        self.assertNotIn("\x1b", tracer.stderr)

    def test_live_line_on_a_terminal(self):
        terminal, device = pty.openpty()
        self.addCleanup(os.close, terminal)
        self.addCleanup(os.close, device)
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, stderr=device)
        puppet.alloc(3 * abi.MIB)
        shown = b""
        for _ in range(int(TIMEOUT) * 10):
            if re.search(rb"\r[^\n]*3(\.0+)? MiB", shown):
                break
            self.assertTrue(select.select([terminal], [], [], TIMEOUT)[0], shown)
            shown += os.read(terminal, 4096)
        else:
            self.fail(shown)
        tracer.stop()


class Doctor(TraceTest):
    def test_kernel_and_privileges(self):
        run = self.run_tracer("doctor")
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        for topic in re.escape(os.uname().release), "ring buffer", "BTF", "uprobe", "privilege":
            self.assertRegex(run.stdout, f"(?i){topic}")

    def test_lists_probes_placed_and_skipped(self):
        run = self.run_tracer("doctor", "-p", self.puppet().pid)
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        for symbol in "halMemAllocInner", "halMemFreeInner", "rtMalloc", "aclrtMalloc":
            self.assertRegex(run.stdout, rf"\b{symbol}\b")
        self.assertRegex(run.stdout, r"skip +halMemAlloc\b.*Inner")
        self.assertIn(str(DRIVER), run.stdout)

    def test_lists_what_every_process_has_only_if_it_is_probed(self):
        def headings(puppet, *arguments):
            run = self.run_tracer("doctor", "-p", puppet.pid, *arguments)
            lines = re.findall(r"^  (\S.*)", run.stdout.partition("\npid ")[2], re.MULTILINE)
            return [re.sub(r" in /[^:]*", "", line) for line in lines]

        puppet = self.puppet_with()
        (nothing,) = headings(puppet)
        self.assertRegex(nothing, "maps no Ascend.*--probes libc")
        puppet.do("load", DRIVER)
        self.assertEqual(sorted(headings(puppet, "--probes", "auto,libc")), ["ascend", "libc"])
        self.assertEqual(
            headings(puppet, "--probes", "cuda"),
            [
                "ascend: skipped (not in --probes)",
                "nothing to probe yet: name one of these in --probes",
            ],
        )

    def test_missing_pid(self):
        run = self.run_tracer("doctor", "-p", unused_pid())
        self.assertEqual(run.returncode, 1)
        self.assertIn(str(unused_pid()), run.stderr)
