"""An unmodified llama-server, which frees its model when idle and reloads it for a request."""

import contextlib
import http.client
import json
import re
import select
import subprocess

import tiny_model
from harness import TraceTest
from programs import program
from settings import TIMEOUT

CONTEXT = 512
KV_CACHE_BYTES = 524_288
ASLEEP = "server is entering sleeping state"


def mebibytes(size):
    """A size as the server logs it."""
    return f"{size / 2**20:.2f}"


class Server:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid
        self.port = int(self.logged(r"listening on http://127\.0\.0\.1:(\d+)", self.run_idle()))

    def run_idle(self):
        """Returns what the server logs from now until it falls asleep."""
        log = ""
        while ASLEEP not in log:
            assert select.select([self.process.stderr], [], [], TIMEOUT)[0], f"silent after {log}"
            more = self.process.stderr.read(65536)
            assert more, f"the server exited after {log}"
            log += more.decode(errors="replace")
        return log

    @staticmethod
    def logged(pattern, log):
        """The last match: a dry run that fits the model to memory logs the same lines first."""
        found = re.findall(pattern, log)
        assert found, f"no {pattern} in {log}"
        return found[-1]

    def complete(self):
        # Random weights emit random bytes, which the server could not return as JSON.
        request = {"prompt": "memory", "n_predict": 4, "grammar": "root ::= [a-z]{8}"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request("POST", "/completion", json.dumps(request))
            return json.load(connection.getresponse())["content"]


class LlamaServer(TraceTest):
    def setUp(self):
        super().setUp()
        model = self.directory / "tiny.gguf"
        tiny_model.write(model)
        process = self.start(
            *(program("llama-server"), "-m", model, "-c", CONTEXT, "--sleep-idle-seconds", 1),
            *("--host", "127.0.0.1", "--port", 0, "--offline", "--verbosity", 4),
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self.server = Server(process)

    def only_block(self, trace, event_type, caller):
        """The one block of this type that was allocated under this function."""
        blocks = trace.block_records(event_type=event_type)
        found = [block for block in blocks if caller in trace.functions(block)]
        self.assertEqual(len(found), 1, [(b["size"], trace.functions(b)) for b in blocks])
        return found[0]

    def test_a_request_wakes_it_and_it_frees_everything_again(self):
        tracer = self.attach(self.server)
        self.assertRegex(self.server.complete(), r"\A[a-z]{4}\Z")
        log = self.server.run_idle()
        # The server logs that it sleeps before it frees, and the weights go last.
        tracer.wait_for("block", event_type="GGML_MAPPED", state="freed")
        trace = tracer.stop()

        kv_cache = self.only_block(trace, "GGML", "llama_kv_cache::llama_kv_cache")
        compute = self.only_block(trace, "GGML", "ggml_backend_sched_reserve")
        weights = self.only_block(trace, "GGML_MAPPED", "llama_model_load_from_file")
        self.assertEqual(kv_cache["size"], KV_CACHE_BYTES)
        for block, label in ((kv_cache, "CPU KV"), (compute, "CPU compute"), (weights, "model")):
            size = self.server.logged(rf"{label} buffer size = +([\d.]+) MiB", log)
            self.assertEqual(mebibytes(block["size"]), size, label)
        for block in (kv_cache, compute):
            self.assertIn("llama_init_from_model", trace.functions(block))

        for block in trace.block_records():
            self.assertEqual((block["state"], block["pid"]), ("freed", self.server.pid))
            self.assertFalse(trace.stack(block)["truncated"])
            self.assertIn("__libc_start_main", trace.functions(block))
        (release,) = (
            event
            for event in trace.events(event="FREE")
            if event["attr"].get("allocation_id") == kv_cache["id"]
        )
        self.assertEqual(release["attr"]["size"], KV_CACHE_BYTES)

        self.assertRegex(self.server.complete(), r"\A[a-z]{4}\Z")
