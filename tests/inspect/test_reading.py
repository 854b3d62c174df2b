"""What an inspection needs, what it leaves as it was, and what it declines."""

import os
import resource
import shutil
import subprocess
from functools import partial
from pathlib import Path

from holder_case import HolderCase, bytes_under, home, python, rows_of
from inspector import inspect, saved_readings
from processes import stat_of
from settings import TRACER, eventually

NOBODY = 65534
KEEPS = "kept = [bytearray(100_000)]"


def memory_figures(pid):
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    wanted = ("Rss", "VmPTE", "Private_Dirty")
    lines = [line.split() for line in status + rollup if line.startswith(wanted)]
    return {name: int(kib) for name, kib, _ in lines}


class Reading(HolderCase):
    def test_a_forked_worker_gains_no_page_and_goes_on_sharing_its_parents(self):
        source = """
            import mmap, os, sys
            kept = [[str(number)] for number in range(100_000)]
            untouched = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
            sys.stdout.write("ready\\n"), sys.stdout.flush(), sys.stdin.readline()
            if os.fork():
                os.wait()
                os._exit(0)
            os.write(1, b"%d\\n" % os.getpid())
            os.read(0, 1)
            os._exit(0)
        """
        target = self.run_source(python(12), source)
        worker = int(target.ask())
        self.wait_until_asleep(worker)
        self.wait_until_asleep(target.pid)
        before = memory_figures(worker)
        inspection = inspect(worker, "-o", self.directory / "trace.jsonl")
        # The kernel may reclaim or write back file pages at any time, so a figure may fall.
        for name, kib in memory_figures(worker).items():
            self.assertLessEqual(kib, before[name], name)
        self.assertGreater(rows_of(inspection, "python")["__main__.kept[*]"]["blocks"], 199_000)
        self.assertLess(self.saved_figure("scanned_bytes"), 64 << 20)

    def test_the_insides_of_large_buffers_are_not_read(self):
        source = "import numpy\nkept = [numpy.ones(1 << 24), b'x' * (1 << 27)]"
        target = self.run_source(home("real") / "bin/python", source)
        inspection = inspect(target.pid, "-o", self.directory / "trace.jsonl")
        self.assertEqual(bytes_under(inspection, "__main__.kept") >> 20, 256)
        self.assertLess(self.saved_figure("scanned_bytes"), 100 << 20)

    def test_more_processes_than_the_soft_limit_on_files(self):
        script = "exec 3<&0; for i in $(seq 60); do cat <&3 & done; echo ready; wait"
        target = self.start("sh", "-c", script)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (32, hard))
        inspection = inspect(target.pid, "--top", 0, preexec_fn=limit)
        self.assertEqual(inspection["declined"], {})
        self.assertEqual(len(inspection["growth"]), 61)

    def test_a_user_can_inspect_their_own_process_and_no_other(self):
        if os.geteuid():
            self.skipTest("changing users needs root")
        self.directory.chmod(0o755)
        program = shutil.copy(TRACER, self.directory)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        # Yama lets only a process's ancestors read it, unless it says otherwise.
        allow = "import ctypes\nctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)\n"
        own = self.run_source("/usr/bin/python3", allow + KEEPS, **user)
        inspection = inspect(own.pid, executable=program, **user)
        self.assertIn("__main__.kept[*]", rows_of(inspection, "python"))
        with self.assertRaisesRegex(RuntimeError, "(?i)permission|right|root"):
            inspect(self.run_source(python(12), KEEPS).pid, executable=program, **user)

    def test_an_interpreter_that_was_upgraded_while_it_ran(self):
        program = Path(shutil.copy(python(11), self.directory))
        environment = os.environ | {"PYTHONHOME": str(home("python-3.11"))}
        target = self.run_source(program, KEEPS, env=environment)
        program.unlink()
        shutil.copy(python(13), program)
        self.assertIn("__main__.kept[*]", rows_of(inspect(target.pid), "python"))

    def test_a_free_threaded_build_is_declined(self):
        inspection = inspect(self.run_source(home("python-3.13t") / "bin/python", KEEPS).pid)
        self.assertEqual(inspection["retained"], [])
        self.assertEqual(
            inspection["declined"], {"python": "the interpreter is a free-threaded build"}
        )

    def test_a_process_without_python_has_no_rows(self):
        inspection = inspect(self.start("sh", "-c", "echo ready; read line").pid)
        self.assertEqual((inspection["retained"], inspection["declined"]), ([], {}))

    def test_a_process_that_has_ended_is_an_error(self):
        with subprocess.Popen(["true"]) as process:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            with self.assertRaisesRegex(RuntimeError, "status 1: .*(pid|process)"):
                inspect(process.pid)

    def saved_figure(self, key):
        (inspection,) = saved_readings(self.directory / "trace.jsonl", "inspection")
        return inspection[key]

    def wait_until_asleep(self, pid):
        eventually(lambda: stat_of(pid)[0] == "S", "it to wait")
