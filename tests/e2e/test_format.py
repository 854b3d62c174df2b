"""The lines of format 1, and the accounting of lost records."""

import os
import signal
import time
from pathlib import Path

import abi
from harness import DRIVER, TraceTest, freed, live
from settings import eventually
from traces import Block, pick

SMALL_RING = 64 * 1024


def accounted_for(trace):
    """Events delivered plus records dropped. An allocation is one record; a free may be two."""
    dropped = sum(line["count"] for line in trace.of_type("lost", cause="ring_full"))
    return len(trace.events()) + dropped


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
        self.assertEqual(set(trace.header["options"]), {"probes", "stacks", "emit", "ring_size"})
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


class Loss(TraceTest):
    def freeze(self, tracer):
        tasks = Path(f"/proc/{tracer.process.pid}/task")
        tracer.process.send_signal(signal.SIGSTOP)
        eventually(
            lambda: all("\nState:\tT" in (task / "status").read_text() for task in tasks.iterdir()),
            "the tracer to stop",
        )

    def test_a_lost_free_is_never_a_leak(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", SMALL_RING)
        doubtful = puppet.alloc(1 << 20)
        tracer.wait_for_malloc(doubtful)
        self.freeze(tracer)
        puppet.churn(5000, 64)
        puppet.free(doubtful)
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for("lost", cause="ring_full")
        tracer.snapshot(puppet.pid)
        leaked = puppet.alloc(2 << 20)

        trace = tracer.stop(lossy=True)
        self.assertEqual(
            trace.blocks(size=1 << 20), [Block("HAL", 0, doubtful, 1 << 20, "unknown")]
        )
        self.assertEqual(trace.blocks(state="live"), [live(leaked, 2 << 20)])
        self.assertEqual({line["pid"] for line in trace.of_type("lost")}, {puppet.pid})
        self.assertGreaterEqual(accounted_for(trace), 2 * 5000 + 3)
        unknown = trace.blocks(state="unknown")
        self.assertEqual(
            pick(trace.summary["pools"][0], "live_bytes", "unknown_blocks", "unknown_bytes"),
            (2 << 20, len(unknown), sum(block.size for block in unknown)),
        )

    def test_a_loss_just_before_the_exit_is_counted(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", SMALL_RING)
        self.freeze(tracer)
        self.assertEqual(puppet.ask("churn", 5000, abi.TOO_BIG), "0")
        puppet.exit()
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.finish(lossy=True)
        self.assertEqual({line["pid"] for line in trace.of_type("lost")}, {puppet.pid})
        self.assertEqual(accounted_for(trace), 5000)

    def test_a_flood_of_new_stacks_costs_no_event(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        self.freeze(tracer)
        # A stopped tracer learns no unwind rule, so every one of these sends its raw stack.
        puppet.churn(5000, 64)
        kept = puppet.alloc(8192)
        tracer.process.send_signal(signal.SIGCONT)

        trace = tracer.stop(lossy=True)
        self.assertEqual({line["cause"] for line in trace.of_type("lost")}, {"stack_overflow"})
        self.assertEqual(trace.pools(), {("HAL", 0): (5001, 8192, 1, 8192)})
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
        self.assertGreaterEqual(accounted_for(trace), 2 * 30000)
