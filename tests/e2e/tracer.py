"""A running memscope-bpf, whose trace is read from a pipe as it is written."""

import json
import signal
import subprocess
import tempfile
import threading

from settings import TIMEOUT, TRACER
from traces import Trace, matches


class Tracer:
    def __init__(self, arguments, *, prefix=(), **options):
        self.trace = Trace()
        self._changed = threading.Condition()
        self._reading = threading.Event()
        self._reading.set()
        self._ended = False
        self._bad_line = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        options = {"stdin": subprocess.DEVNULL, "stderr": self._stderr, **options}
        self.process = subprocess.Popen(
            [str(word) for word in (*prefix, TRACER, *arguments)], stdout=subprocess.PIPE, **options
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        assert self.process.stdout
        for line in self.process.stdout:
            try:
                record = json.loads(line.decode())
            except ValueError:
                self._bad_line = line
                continue
            with self._changed:
                self.trace.records.append(record)
                self._changed.notify_all()
            self._reading.wait()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    @property
    def stderr(self):
        with open(f"/proc/self/fd/{self._stderr.fileno()}", errors="replace") as file:
            return file.read()

    def pause_reading(self):
        self._reading.clear()

    def resume_reading(self):
        self._reading.set()

    def wait_for(self, kind, *, count=1, **fields):
        """Returns the count-th line of this type with these fields, once it has arrived."""
        found: list[dict] = []
        scanned = 0

        def has_arrived():
            nonlocal scanned
            fresh = self.trace.records[scanned:]
            scanned += len(fresh)
            found.extend(r for r in fresh if r["type"] == kind and matches(r, fields))
            return len(found) >= count

        with self._changed:
            self._changed.wait_for(lambda: has_arrived() or self._ended, TIMEOUT)
        assert len(found) >= count, (
            f"{len(found)} of {count} {kind} lines with {fields} arrived\n"
            f"last lines: {self.trace.records[-3:]}\nstderr: {self.stderr}"
        )
        return found[count - 1]

    def wait_for_probes(self, pid, *probes, count=1):
        return self.wait_for("process", pid=pid, state="attached", probes=[*probes], count=count)

    def wait_for_malloc(self, address, count=1):
        return self.wait_for("event", event="MALLOC", ptr=hex(address), count=count)

    def snapshot(self, pid):
        """Asks for a snapshot and returns the line for the process as a whole."""
        fields = {"name": "signal", "pid": pid, "device": None}
        count = len(self.trace.snapshots(**fields)) + 1
        self.process.send_signal(signal.SIGUSR1)
        return self.wait_for("event", event="SNAPSHOT", count=count, **fields)

    def finish(self, *, status=0, lossy=False):
        """Waits for the tracer to exit by itself, and returns the complete trace."""
        self.resume_reading()
        actual = self.process.wait(TIMEOUT)
        self._reader.join(TIMEOUT)
        assert actual == status, f"exit status {actual}, not {status}\nstderr: {self.stderr}"
        assert self._bad_line is None, f"not JSON in UTF-8: {self._bad_line!r}"
        return self.trace.check(lossy=lossy)

    def stop(self, how=signal.SIGINT, *, lossy=False):
        self.process.send_signal(how)
        return self.finish(lossy=lossy)

    def close(self):
        self.resume_reading()
        self.process.kill()
        self.process.wait(TIMEOUT)
        self._reader.join(TIMEOUT)
        if self._ended and self.process.stdout:
            self.process.stdout.close()
        self._stderr.close()
