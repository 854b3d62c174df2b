"""The lines of format 1, and the accounting of lost records."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import abi
from harness import C10, DRIVER, TraceTest, freed, live, unknown
from puppet import OUT
from settings import ROOT, STANDIN, TIMEOUT, eventually
from traces import pick

SMALL_RING = 64 * 1024
# Debian's command, since the python3 that runs the tests need not see Debian's modules.
VALIDATOR = "/usr/bin/jsonschema"


def accounted_for(trace):
    """Events delivered plus records dropped. Each call counts as one or the other."""
    dropped = sum(line["count"] for line in trace.of_type("lost", cause="ring_full"))
    return len(trace.events()) + dropped


def freeze(tracer):
    tasks = Path(f"/proc/{tracer.process.pid}/task")
    tracer.process.send_signal(signal.SIGSTOP)
    eventually(
        lambda: all("\nState:\tT" in (task / "status").read_text() for task in tasks.iterdir()),
        "the tracer to stop",
    )


class Lines(TraceTest):
    def exercise(self, *arguments):
        self.target = self.puppet_with(DRIVER)
        tracer = self.attach(self.target, *arguments)
        self.first, self.second = self.target.alloc(1000), self.target.alloc(2000)
        self.other = self.target.alloc(500, device=1)
        self.target.free(self.first)
        return tracer.stop()

    def test_header_and_process(self):
        trace = self.exercise("--ring-size", 1 << 20)
        system = os.uname()
        self.assertEqual(
            pick(trace.header, "format", "host", "arch", "kernel"),
            (1, system.nodename, system.machine, system.release),
        )
        self.assertEqual(self.run_tracer("--version").stdout.split()[-1], trace.header["version"])
        self.assertEqual(
            set(trace.header["options"]), {"probes", "stacks", "emit", "ring_size", "sample_bytes"}
        )
        self.assertEqual(trace.header["options"]["ring_size"], 1 << 20)
        self.assertEqual(
            pick(trace.records[1], "type", "pid", "ns_pid", "comm", "state", "probes"),
            ("process", self.target.pid, self.target.pid, "puppet", "attached", ["ascend"]),
        )

    def test_events_blocks_and_summary_agree(self):
        before = time.time_ns()
        trace = self.exercise()
        after = time.time_ns()

        events, blocks = trace.events(), trace.block_records()
        ids = [block["id"] for block in blocks]
        self.assertEqual(
            [(e["event"], *pick(e["attr"], "size", "used", "allocation_id")) for e in events],
            [
                ("MALLOC", 1000, 1000, ids[0]),
                ("MALLOC", 2000, 3000, ids[1]),
                ("MALLOC", 500, 500, ids[2]),
                ("FREE", 1000, 2000, ids[0]),
            ],
        )
        self.assertEqual(
            trace.blocks(),
            [freed(self.first, 1000), live(self.second, 2000), live(self.other, 500, 1)],
        )
        times = [event["time_ns"] for event in events]
        self.assertEqual(
            [pick(block, "start_ns", "end_ns") for block in blocks],
            [(times[0], times[3]), (times[1], None), (times[2], None)],
        )
        epoch = [before, trace.records[1]["time_ns"], *times, after]
        self.assertEqual(epoch, sorted(epoch))
        self.assertEqual({pick(r, "pid", "tid") for r in events + blocks}, {(self.target.pid,) * 2})
        self.assertIsNone(events[3]["stack"])
        self.assertEqual(
            blocks[0]["attr"],
            {
                key: value
                for key, value in events[0]["attr"].items()
                if key not in ("size", "used", "allocation_id")
            },
        )
        self.assertEqual(trace.summary["events"], len(trace.of_type("event")))
        self.assertEqual(
            trace.pools(), {("HAL", 0): (2, 3000, 1, 2000), ("HAL", 1): (1, 500, 1, 500)}
        )
        self.assertEqual(trace.of_type("allocation"), [])

    def test_emit_only_the_usage_curve(self):
        trace = self.exercise("--emit", "allocation")
        self.assertEqual(
            [pick(r, "event_type", "device", "total_size") for r in trace.of_type("allocation")],
            [("HAL", 0, 1000), ("HAL", 0, 3000), ("HAL", 1, 500), ("HAL", 0, 2000)],
        )
        self.assertEqual((trace.events(), trace.blocks()), ([], []))

    def test_emit_only_events(self):
        trace = self.exercise("--emit", "event")
        self.assertEqual((len(trace.events()), trace.blocks()), (4, []))

    def test_a_lone_event_reaches_the_pipe_unprompted(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--snapshot-interval", 3600)
        ptr = puppet.alloc(64)
        tracer.wait_for_malloc(ptr)
        puppet.free(ptr)
        tracer.wait_for("block", addr=hex(ptr), state="freed")
        tracer.stop()

    def test_a_name_that_is_not_utf8(self):
        puppet = self.puppet_with(DRIVER)
        set_name = 15
        puppet.call("prctl", set_name, b'a"\\\n) \xff')
        (process,) = self.attach(puppet).stop().of_type("process")
        self.assertEqual(process["comm"], 'a"\\\n) \ufffd')


class Schema(TraceTest):
    def faults(self, records):
        """The schema keyword behind each complaint."""
        self.need(VALIDATOR)
        command = [VALIDATOR, f"{ROOT}/docs/trace.schema.json", "-F", "{error.validator}\n"]
        for index, record in enumerate(records):
            path = self.directory / f"{index}.json"
            path.write_text(json.dumps(record))
            command += ["-i", str(path)]
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        self.assertEqual(run.returncode, int(bool(run.stderr)))
        return run.stderr.splitlines()

    def test_every_kind_of_line_is_valid(self):
        self.environment["STANDIN_PROC_ROOT"] = str(self.directory)
        puppet = self.puppet()
        puppet.do("load", C10)
        puppet.do("load", STANDIN / "events/libmbuf.so")
        old = puppet.alloc(4096)
        tracer = self.attach(
            puppet,
            *("--emit", "event,block,allocation", "--probes", "ascend,torch-cpu,mbuf"),
            *("--proc-root", self.directory, "--ring-size", "4K"),
        )
        puppet.call("aclInit", 0)
        puppet.free(old)
        puppet.free(puppet.call("aclrtMallocHost", OUT, 64))
        puppet.alloc(1000)
        puppet.call("halMbufAlloc", 100, OUT)
        puppet.status("halMemAlloc", OUT, abi.TOO_BIG, abi.flag())
        puppet.status("halMemFree", 1)
        puppet.status("halMemUnmap", 1)
        tracer.wait_for_malloc(puppet.result(abi.ALLOC_CPU, 64))
        tracer.wait_for("event", name="attach", device=0)
        freeze(tracer)
        puppet.ask("churn", 1000, abi.TOO_BIG)
        puppet.exit()
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.finish(lossy=True)
        self.assertEqual(
            {record.get("event", record["type"]) for record in trace.records},
            {"header", "process", "stack", "block", "allocation", "lost", "summary", "SNAPSHOT"}
            | {"SYSTEM", "MALLOC", "FREE", "MALLOC_FAILED", "FREE_FAILED", "CALL_FAILED"}
            | {"OOM_DETAIL", "QUEUE", "reading"},
        )
        self.assertEqual(self.faults(trace.records), [])

        block = trace.block_records()[0]
        changes = [{"later": 1}, {"type": "later"}, {"size": "1"}, {"addr": "1"}, {"state": "ill"}]
        self.assertEqual(
            self.faults([*(block | change for change in changes), trace.events()[0] | {"id": -1}]),
            ["type", "pattern", "enum", "minimum"],
        )


class Loss(TraceTest):
    def test_a_lost_free_is_never_a_leak(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", SMALL_RING)
        doubtful = puppet.alloc(1 << 20)
        tracer.wait_for_malloc(doubtful)
        freeze(tracer)
        puppet.churn(5000, 64)
        puppet.free(doubtful)
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for("lost", cause="ring_full")
        tracer.snapshot(puppet.pid)
        leaked = puppet.alloc(2 << 20)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(size=1 << 20), [unknown(doubtful, 1 << 20)])
        self.assertEqual(trace.blocks(state="live"), [live(leaked, 2 << 20)])
        self.assertEqual({line["pid"] for line in trace.of_type("lost")}, {puppet.pid})
        self.assertEqual(accounted_for(trace), 2 * 5000 + 3)
        in_doubt = trace.blocks(state="unknown")
        self.assertEqual(
            pick(trace.summary["pools"][0], "live_bytes", "unknown_blocks", "unknown_bytes"),
            (2 << 20, len(in_doubt), sum(block.size for block in in_doubt)),
        )

    def test_a_loss_just_before_the_exit_is_counted(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", SMALL_RING)
        freeze(tracer)
        self.assertEqual(puppet.ask("churn", 5000, abi.TOO_BIG), "0")
        puppet.exit()
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.finish(lossy=True)
        self.assertEqual({line["pid"] for line in trace.of_type("lost")}, {puppet.pid})
        self.assertEqual(accounted_for(trace), 5000)

    def test_a_flood_of_new_stacks_costs_no_event(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        freeze(tracer)
        # A stopped tracer learns no unwind rule, so every one of these sends its raw stack.
        puppet.churn(20000, 64)
        kept = puppet.alloc(8192)
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.stop(lossy=True)
        self.assertEqual({line["cause"] for line in trace.of_type("lost")}, {"stack_overflow"})
        self.assertEqual(trace.pools(), {("HAL", 0): (20001, 8192, 1, 8192)})
        self.assertEqual(trace.blocks(state="live"), [live(kept, 8192)])

    def test_a_stalled_reader_does_not_stall_the_target(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        puppet.churn(1, 64)
        tracer.wait_for("event", event="FREE")
        tracer.pause_reading()
        puppet.churn(9999, 64)
        kept = puppet.alloc(8192)

        trace = tracer.stop()
        self.assertEqual(len(trace.blocks(state="freed")), 10000)
        self.assertEqual(trace.blocks(state="live"), [live(kept, 8192)])

    def test_a_stalled_reader_and_a_small_ring(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", SMALL_RING)
        tracer.pause_reading()
        puppet.churn(30000, 64)

        trace = tracer.stop(lossy=True)
        self.assertEqual(trace.blocks(state="live"), [])
        self.assertEqual(accounted_for(trace), 2 * 30000)
