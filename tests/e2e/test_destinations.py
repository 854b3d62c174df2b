"""Where a long trace goes: a recording, a disk that fills, a terminal; and its stacks' size."""

import gzip
import json
import os
import signal
import subprocess

import abi
from harness import C10, DRIVER, TraceTest, error_lines, live
from python_checks import DEBIAN_PYTHON
from settings import TIMEOUT, TRACER, eventually
from traces import Trace

# Each call has a Python stack of its own, over some 100 native frames that they all share.
MANY_STACKS = """
import ctypes, sys
allocate = ctypes.CDLL(sys.argv[1])[sys.argv[2]]
def descend(depth):
    if depth:
        return list(map(descend, [depth - 1]))
    print("ready", flush=True)
    for line in sys.stdin:
        exec(compile("\\n" * int(line) + "allocate(64)\\n" * 100, "many.py", "exec"))
        print("done", flush=True)
descend(20)
"""


class Recording(TraceTest):
    def test_an_attach_records_parts_that_report_reads(self):
        puppet = self.puppet_with(DRIVER)
        directory = self.directory / "recording"
        pipe = subprocess.PIPE
        tracer = self.start(
            TRACER, "-p", puppet.pid, "--record", directory, stdout=pipe, stderr=pipe
        )
        eventually(lambda: any(part.stat().st_size for part in directory.glob("*.gz")), "a part")
        address = puppet.alloc(4096)
        tracer.send_signal(signal.SIGINT)
        stdout, stderr = tracer.communicate(timeout=TIMEOUT)

        self.assertEqual((tracer.returncode, stdout), (0, b""), stderr)
        (part,) = directory.iterdir()
        trace = Trace(gzip.decompress(part.read_bytes()).splitlines()).check()
        self.assertEqual((trace.header["part"], trace.blocks()), (0, [live(address, 4096)]))
        report = json.loads(self.run_tracer("report", "--json", part).stdout)
        self.assertEqual([row["pid"] for row in report["processes"]], [puppet.pid])

    def test_a_file_and_a_recording_exclude_each_other(self):
        run = self.run_tracer("-p", 1, "-o", self.directory / "a", "--record", self.directory / "b")
        self.assert_refused(run, 2, "either -o FILE .* or --record DIR")


class Disk(TraceTest):
    def test_a_warning_comes_before_the_disk_is_full(self):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "x", self.directory], check=True)
        self.addCleanup(subprocess.check_call, ["umount", "--lazy", self.directory])
        puppet, path, log = self.puppet_with(DRIVER), self.directory / "t", self.directory / "log"
        with log.open("w") as stderr:
            tracer = self.start(TRACER, "-p", puppet.pid, "-o", path, stderr=stderr)
        eventually(lambda: path.exists() and path.stat().st_size, "the header")
        puppet.churn(1, 64)
        eventually(lambda: b'"MALLOC"' in path.read_bytes(), "the first call")
        puppet.churn(6000, 64)
        eventually(log.read_text, "the warning")
        tracer.send_signal(signal.SIGINT)

        self.assertEqual(tracer.wait(TIMEOUT), 0)
        self.assertRegex(error_lines(log.read_text())[0], "will be full within .* --record DIR")


class Terminal(TraceTest):
    def shown(self, *arguments):
        ours, theirs = os.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        run = self.run_tracer(*arguments, "--", "echo", "its own", stdout=theirs)
        self.assertEqual(run.returncode, 0, run.stderr)
        os.write(theirs, b"\0")
        text = b""
        while not text.endswith(b"\0"):
            text += os.read(ours, 65536)
        return text[:-1].decode(), run.stderr

    def test_it_gets_no_json_and_the_command_keeps_it(self):
        stdout, stderr = self.shown()
        self.assertEqual(stdout, "its own\r\n")
        self.assertIn("-o FILE", stderr.splitlines()[0])
        self.assertIn("-o FILE", stderr.splitlines()[-1])

    def test_it_gets_json_on_request(self):
        stdout, _ = self.shown("--no-inspect", "-o", "-")
        Trace(stdout.splitlines()).check()


class Stacks(TraceTest):
    def test_native_frames_are_not_repeated_without_end(self):
        target = self.program(DEBIAN_PYTHON, "-c", MANY_STACKS, C10, abi.ALLOC_CPU)
        tracer = self.attach(target, "--no-inspect")
        for batch in range(40):
            target.ask(100 * batch)
            tracer.wait_for("event", event="MALLOC", count=100 * batch + 100)
        trace = tracer.stop()

        first, *_, last = stacks = trace.of_type("stack")
        self.assertEqual(len(stacks), 4000)
        self.assertEqual((first["truncated"], "whole" in first), (False, False))
        self.assertEqual(last["whole"], {"native_of": first["id"], "truncated": False})
        self.assertEqual((last["native"], last["truncated"]), (first["native"][:2], True))
        self.assertEqual((last["python"][0]["file"], last["python"][0]["line"]), ("many.py", 4000))

        path = self.directory / "trace.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in trace.records))
        report = json.loads(self.run_tracer("report", "--json", path).stdout)
        read = [suspect["stack"] for suspect in report["suspects"] if suspect["stack"]]
        self.assertEqual(len(read), 4000)
        for stack in read:
            self.assertEqual((stack["native"], stack["truncated"]), (first["native"], False))
