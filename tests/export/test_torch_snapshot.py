"""The pools that a trace has from its inspections, as PyTorch's snapshot and in the report."""

import pickle

from answers import AnswerTest, columns
from scripted import BASE, HOSTILE, MIB, ORIGIN, Script, native, python

REST = 2 * MIB - 3072


def reading(script, time, kind, pid, device, **attr):
    where = {"pid": pid, "event_type": "PTA", "device": device}
    script.add("reading", reading=kind, time_ns=script.at(time), attr=attr, stack=None, **where)


def inspected(script, time, *lines, pid=100, device=1, read=None, largest_free=REST, **attr):
    """A pool of one segment, whose blocks take a line each."""
    for blocks in lines:
        segment = {"address": hex(BASE), "bytes": 2 * MIB, "size_class": "small", **attr}
        reading(script, time, "segment", pid, device, blocks=blocks, **segment)
    figures = {"allocated": 2048, "requested": 1500, "reserved": 2 * MIB, "waiting": 0}
    times = {"read_ns": ORIGIN + (read or time)}
    reading(script, time, "pool", pid, device, largest_free=largest_free, **figures, **times)
    return script


class TorchSnapshot(AnswerTest):
    def snapshot(self, script, *arguments):
        return pickle.loads(self.export("torch-snapshot", script, "out", *arguments).read_bytes())

    def refused(self, pattern, script):
        out = self.directory / "refused"
        self.assert_refused(pattern, "--format=torch-snapshot", script, "-o", out, command="export")
        self.assertFalse(out.exists())

    def test_blocks_have_the_stacks_that_allocated_them(self):
        script = Script()
        frames = [native("at::empty", file="empty.cpp", line=9), native(None, 0xBEEF)]
        stack = script.stack(frames, [python(HOSTILE[-1], 12)])
        script.malloc(10, BASE, 1024, "PTA", device=1, stack=stack)
        script.malloc(11, BASE + 2048, 1024, "HAL", device=1, stack=stack)
        script.malloc(30, BASE + 1024, 512, "PTA", device=1, stack=stack)  # after the reading
        more = {"stream": "0xffff00001000", "private_pool": "0 7", "expandable": 1}
        inspected(script, 40, "a1024/1000 a1024/500", f"w1024/600 f{REST}", read=20, **more)

        snapshot = self.snapshot(script)
        (segment,) = snapshot["segments"]
        blocks = segment.pop("blocks")
        self.assertEqual((snapshot["device_traces"], self.stderr), ([[], []], ""))
        self.assertEqual(
            segment,
            {
                "device": 1,
                "address": BASE,
                "total_size": 2 * MIB,
                "allocated_size": 2048,
                "active_size": 3072,
                "requested_size": 2100,
                "stream": 0xFFFF00001000,
                "segment_type": "small",
                "segment_pool_id": (0, 7),
                "is_expandable": True,
                "frames": [],
            },
        )
        self.assertEqual(
            [(b["address"] - BASE, b["size"], b["state"], len(b["frames"])) for b in blocks],
            [
                (0, 1024, "active_allocated", 3),
                (1024, 1024, "active_allocated", 0),
                (2048, 1024, "active_pending_free", 0),
                (3072, REST, "inactive", 0),
            ],
        )
        self.assertCountEqual(
            columns(blocks[0]["frames"], "name", "filename", "line"),
            [
                ("at::empty", "empty.cpp", 9),
                ("libmodel.so+0xbeef", "/opt/libmodel.so", 0),
                (HOSTILE[-1], "/srv/serve.py", 12),
            ],
        )

    def test_the_last_inspection_counts(self):
        script = inspected(Script(), 10**9, f"f{2 * MIB}")
        inspected(script, 3 * 10**9, f"a3072/3000 f{REST}")
        reading(script, 4 * 10**9, "segment", 100, 1, address=hex(BASE), blocks="f512")  # cut short
        for arguments, allocated in ((), 3072), (("--to", "2s"), 0):
            (segment,) = self.snapshot(script, *arguments)["segments"]
            self.assertEqual(
                (segment["total_size"], segment["allocated_size"]), (2 * MIB, allocated)
            )

    def test_a_snapshot_is_of_one_process(self):
        script = inspected(Script(100, 200), 10, f"f{2 * MIB}")
        inspected(script, 20, f"a{2 * MIB}/5", pid=200)
        self.refused("pids 100 and 200 both have a pool; choose one with --pid", script)
        (segment,) = self.snapshot(script, "--pid", "200")["segments"]
        self.assertEqual(segment["requested_size"], 5)

    def test_no_pool_or_a_damaged_one_is_refused(self):
        self.refused("no inspection of PyTorch's pool.*memscope-bpf inspect", Script())
        for blocks in "x512", "a", "a512/513", "a512,f512", f"f{2**64 - 1}", None:
            self.refused("damaged segment for pid 100", inspected(Script(), 10, blocks))

    def test_missing_segments_are_told(self):
        self.snapshot(inspected(Script(), 10, "f512", largest_free=None))
        self.assertRegex(self.stderr, "device 1 .* some of its segments are missing")

    def test_the_report_has_each_pools_last_figures(self):
        script = inspected(Script(), 10, largest_free=5)
        inspected(inspected(script, 20), 30, device=2, largest_free=None)
        keys = "pid", "device", "event_type", "reserved_bytes", "largest_free_bytes"
        self.assertEqual(
            columns(self.report(script)["caching_pools"], *keys, "requested_bytes"),
            [(100, 1, "PTA", 2 * MIB, REST, 1500), (100, 2, "PTA", 2 * MIB, None, 1500)],
        )
