"""A probed file that is written in place. The kernel would put the old probes into its new code."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import abi
from fleet import Agent, cgroup
from harness import BARE_PUPPET, DRIVER, TraceTest, freed, live, representative, unknown
from processes import keeper_of, stop
from settings import STANDIN, eventually
from test_agent import EXACT, PYTHON_SERVER
from traces import pick

ARITHMETIC = STANDIN / "rewrite/libarithmetic.so"
V3_DRIVER = STANDIN / "v3/libascend_hal.so"
ONE_AFTER_4096_STEPS = (3**4097 - 1) // 2 % 2**64


def is_leased(path):
    status = path.stat()
    name = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino} "
    return any("LEASE" in line and name in line for line in Path("/proc/locks").open())


def has_breakpoints(pid, path):
    content, differences = path.read_bytes(), []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, offset, *_, name = line.split()
            if "x" in permissions and name == str(path):
                start, end = (int(bound, 16) for bound in span.split("-"))
                code = content[int(offset, 16) :][: end - start]
                differences.append(os.pread(memory.fileno(), len(code), start) != code)
    assert differences, f"pid {pid} does not map {path}"
    return any(differences)


def system_loader():
    maps = Path("/proc/self/maps").read_text()
    return Path(re.findall(r"/\S+/ld-linux\S+", maps)[0])


def causes(trace):
    return [line["cause"] for line in trace.of_type("lost")]


class RewriteTest(TraceTest):
    def library(self, source=DRIVER, directory=None):
        return Path(shutil.copy(source, directory or self.directory))

    def mount(self, name, *arguments):
        (point := self.directory / name).mkdir()
        subprocess.run(["mount", *arguments, point], check=True)
        self.addCleanup(subprocess.check_call, ["umount", "-l", point])
        return point

    def check_survives(self, puppet, library):
        # Some kernels leave out a breakpoint whose instruction has changed. So the file first
        # keeps its code, which shows on every kernel whether the old probes had gone.
        puppet.do("unload")
        library.write_bytes(library.read_bytes())
        puppet.do("load", library)
        self.assertFalse(has_breakpoints(puppet.pid, library))
        self.check_runs_new_code(puppet, library)

    def check_runs_new_code(self, puppet, library):
        puppet.do("unload")
        shutil.copyfile(ARITHMETIC, library)
        puppet.do("load", library)
        self.assertEqual(puppet.result("arithmetic", 1), ONE_AFTER_4096_STEPS)
        self.assertFalse(has_breakpoints(puppet.pid, library))

    def check_is_probed_afresh(self, puppet, library, tracer):
        """The tracer is stopped meanwhile, so that only the keeper can act in time."""
        old = puppet.alloc(1024)
        tracer.wait_for_malloc(old)
        stop(tracer.process)
        self.check_survives(puppet, library)
        puppet.do("unload")
        shutil.copyfile(V3_DRIVER, library)
        puppet.do("load", library)
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        kept, released = puppet.alloc(4096), puppet.alloc(8192)
        puppet.free(released)

        trace = tracer.stop(lossy=True)
        self.assertEqual(
            trace.blocks(), [unknown(old, 1024), live(kept, 4096), freed(released, 8192)]
        )
        self.assertEqual(causes(trace), ["library_reloaded"])


class Overwriting(RewriteTest):
    @representative
    def test_at_once_after_the_unload(self):
        library = self.library()
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        self.check_runs_new_code(puppet, library)
        tracer.stop()

    @representative
    def test_while_the_tracer_is_stopped(self):
        library = self.library()
        puppet = self.puppet_with(library)
        self.check_is_probed_afresh(puppet, library, self.attach(puppet))

    def test_without_multi_uprobe_links(self):
        """A process whose main thread has gone gets perf events on every kernel."""
        library = self.library()
        puppet = self.puppet_with(library)
        tid = int(puppet.ask("retire"))
        tracer = self.attach(puppet)
        self.assertTrue(has_breakpoints(tid, library))
        stop(tracer.process)
        puppet.pid = tid
        self.check_survives(puppet, library)

    def test_while_the_links_are_closing(self):
        for how in signal.SIGINT, signal.SIGKILL:
            with self.subTest(how):
                library = self.library()
                puppet = self.puppet_with(library)
                puppet.pid, pid = int(puppet.ask("retire")), puppet.pid
                self.tracer("-p", pid).process.send_signal(how)
                self.check_survives(puppet, library)

    def test_with_the_same_size_and_time(self):
        """As `cp -p` leaves it, between two reproducible builds."""
        library = self.library()
        os.truncate(library, 1 << 20)
        before = library.stat()
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        stop(tracer.process)
        puppet.do("unload")
        shutil.copyfile(ARITHMETIC, library)
        os.truncate(library, before.st_size)
        os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
        puppet.do("load", library)
        tracer.process.send_signal(signal.SIGCONT)
        puppet.do("load", DRIVER)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        self.assertFalse(has_breakpoints(puppet.pid, library))
        self.assertEqual(puppet.result("arithmetic", 1), ONE_AFTER_4096_STEPS)

    def test_under_the_agent_in_another_users_file(self):
        library = self.library()
        shutil.chown(library, 65534)
        puppet = self.puppet_with(library)
        with cgroup() as group, Agent(group, *EXACT) as agent:
            try:
                agent.adopt(puppet.pid)
                stop(agent.process)
                self.check_survives(puppet, library)
            finally:
                os.kill(puppet.pid, signal.SIGKILL)


class Writers(RewriteTest):
    def test_a_library_in_use_has_no_probes_while_it_is_open_for_writing(self):
        library = self.library()
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        before = puppet.alloc(1024)
        with library.open("r+b"):
            self.assertFalse(has_breakpoints(puppet.pid, library))
            puppet.free(before)
            tracer.wait_for_probes(puppet.pid)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        after = puppet.alloc(4096)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(), [unknown(before, 1024), live(after, 4096)])
        self.assertEqual(causes(trace), ["library_written"])

    def test_a_free_is_no_leak_if_the_process_exits_before_the_tracer_looks(self):
        library = self.library()
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        stop(tracer.process)
        library.open("r+b").close()
        puppet.free(ptr)
        puppet.exit()
        tracer.process.send_signal(signal.SIGCONT)
        self.assertEqual(tracer.finish(lossy=True).blocks(), [unknown(ptr, 1024)])

    def test_a_file_that_is_already_open_for_writing_is_probed_once_it_is_closed(self):
        directory = self.private_copy("v2")
        puppet = self.puppet(directory / "puppet")
        with (directory / DRIVER.name).open("r+b"):
            tracer = self.attach(puppet)
            self.assertFalse(has_breakpoints(puppet.pid, directory / DRIVER.name))
            puppet.call("aclrtMalloc", "out", 1000, 0)
        tracer.wait_for_probes(puppet.pid, "ascend")
        ptr = puppet.alloc(4096)
        self.assertEqual(tracer.stop().blocks(), [live(ptr, 4096)])
        self.assertEqual(tracer.stderr.count("until it is no longer open for writing"), 1)

    def test_readers_renames_and_deletion_cost_nothing(self):
        library = self.library()
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        shutil.copy(library, self.directory / "upgrade")
        library.chmod(0o700)
        (self.directory / "upgrade").replace(library)
        puppet.free(ptr)
        self.assertEqual(tracer.stop().blocks(), [freed(ptr, 1024)])

    def test_a_writer_that_will_not_wait_gets_in_at_a_later_try(self):
        library = self.library()
        self.attach(self.puppet_with(library))

        def opens():
            with contextlib.suppress(BlockingIOError):
                self.addCleanup(os.close, os.open(library, os.O_WRONLY | os.O_NONBLOCK))
                return True

        eventually(opens, "the lease to go")

    def test_the_lease_goes_with_the_last_probe(self):
        library = self.library()
        puppet = self.puppet_with(library)
        self.attach(puppet)
        self.assertTrue(is_leased(library))
        puppet.do("unload")
        eventually(lambda: not is_leased(library), "the lease to go")

    def test_the_dynamic_loader(self):
        """The copy is mounted over the system's, for this one process."""
        loader = system_loader()
        copy = self.library(loader)
        script = 'mount --bind "$0" "$1" && exec "$2"'
        puppet = self.puppet(
            BARE_PUPPET, prefix=("unshare", "-m", "sh", "-c", script, copy, loader)
        )
        tracer = self.attach(puppet)
        self.assertTrue(has_breakpoints(puppet.pid, loader))
        try:
            writer = copy.open("r+b")
        except OSError as error:
            # Before Linux 5.15 the kernel lets nobody write to a loader that is in use.
            self.assertEqual(error.errno, errno.ETXTBSY)
            return
        with writer:
            self.assertFalse(has_breakpoints(puppet.pid, loader))
            puppet.do("load", DRIVER)
            tracer.wait_for_probes(puppet.pid, "ascend")
        eventually(lambda: has_breakpoints(puppet.pid, loader), "the loader's probe")

    def test_python(self):
        """Started through the loader, the program is a file that may be opened for writing."""
        loader, python = system_loader(), self.library("/usr/bin/python3")
        self.environment["PYTHONHOME"] = "/usr"
        server = self.program(loader, python, "-Suc", PYTHON_SERVER, DRIVER, abi.flag())
        tracer = self.attach(server)
        self.assertTrue(has_breakpoints(server.pid, python))
        with python.open("r+b"):
            self.assertFalse(has_breakpoints(server.pid, python))
            tracer.wait_for("lost", cause="library_written")
        eventually(lambda: has_breakpoints(server.pid, python), "the interpreter's probe")
        tracer.snapshot(server.pid)
        self.assertEqual(server.ask(), "0")

        trace = tracer.stop(lossy=True)
        (block,) = trace.block_records()
        self.assertEqual(trace.stack(block)["python"][0]["function"], "grow_the_cache")

    def test_a_killed_keeper_is_a_loss_and_is_replaced(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        before = puppet.alloc(1024)
        os.kill(keeper_of(tracer.process), signal.SIGKILL)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        after = puppet.alloc(4096)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(), [unknown(before, 1024), live(after, 4096)])
        self.assertEqual(causes(trace), ["probes_killed"])

    def test_without_a_lease_it_traces_and_says_so(self):
        library = self.library()
        shutil.chown(library, 65534)
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet, prefix=("setpriv", "--bounding-set=-lease"))
        ptr = puppet.alloc(1024)
        self.assertEqual(tracer.stop().blocks(), [live(ptr, 1024)])
        self.assertIn(f"writers of {library} (that takes CAP_LEASE)", tracer.stderr)


class Overlay(RewriteTest):
    """The lease is on the overlay's inode, and the probes on that of the layer."""

    def setUp(self):
        super().setUp()
        layers = self.mount("layers", "-t", "tmpfs", "tmpfs")
        self.lower, upper, work = (layers / name for name in ("lower", "upper", "work"))
        for layer in self.lower, upper, work:
            layer.mkdir()
        self.library(directory=self.lower)
        options = f"lowerdir={self.lower},upperdir={upper},workdir={work}"
        self.root = self.mount("root", "-t", "overlay", "-o", options, "overlay")

    @representative
    def test_a_file_of_the_upper_layer(self):
        library = Path(shutil.copy(DRIVER, self.root / "libnew.so"))
        puppet = self.puppet_with(library)
        self.check_is_probed_afresh(puppet, library, self.attach(puppet))

    def test_a_file_of_the_lower_layer(self):
        library = self.root / DRIVER.name
        puppet = self.puppet_with(library)
        self.check_is_probed_afresh(puppet, library, self.attach(puppet))

    def test_a_file_that_is_copied_up_while_in_use_is_not_taken_for_probed(self):
        library = self.root / DRIVER.name
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        library.open("r+b").close()
        eventually(lambda: "overlayfs has replaced it" in tracer.stderr, "the reason")
        puppet.do("unload")
        puppet.do("load", library)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        ptr = puppet.alloc(1024)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(), [live(ptr, 1024)])
        self.assertEqual(
            [pick(line, "probes") for line in trace.of_type("process")],
            [(["ascend"],), ([],), (["ascend"],)],
        )
