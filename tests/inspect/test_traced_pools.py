"""Pools in the traces of the real tracer, against PyTorch's own accounts."""

import json
import pickle

from harness import DRIVER
from test_cuda_pool import WORKLOAD, essence
from torch_case import TorchCase

MIB = 1 << 20


class TracedPools(TorchCase):
    def attach_and_inspect(self):
        # An empty directory, so that the devices of a machine that has some play no part.
        tracer = self.attach(self.target, "--proc-root", self.directory)
        tracer.wait_for("reading", reading="inspection")
        return tracer

    def save(self, trace):
        path = self.directory / "trace.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in trace.records))
        return path

    def export(self, trace):
        out = self.directory / "exported.pickle"
        run = self.run_tracer("export", "--format", "torch-snapshot", trace, "-o", out)
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        return out

    def last_snapshot(self, trace, pool, device):
        lines = [line["attr"] for line in trace.snapshots(name="stop", device=device)]
        (figures,) = (line for line in lines if line.get("pool") == pool)
        return figures["basis"], figures["allocated"], figures["reserved"]

    def test_cuda_after_empty_cache_and_in_pytorchs_viewer(self):
        self.start_cuda("expandable_segments:True")
        self.do(WORKLOAD + "    crowd = [new(100) for _ in range(5000)]")
        tracer = self.attach_and_inspect()
        late = self.do("""
            late = new(7777)
            new(300 << 20)
            torch.cuda.empty_cache()
            result = late.data_ptr()
        """)
        trace = tracer.stop()
        for device in 0, 1:
            own = self.value(
                f"[torch.cuda.memory_allocated({device}), torch.cuda.memory_reserved({device})]"
            )
            self.assertEqual(self.last_snapshot(trace, "TORCH_CUDA", device), ("allocator", *own))

        out = self.export(self.save(trace))
        segments = pickle.loads(out.read_bytes())["segments"]
        summaries, flames = self.do(f"""
            import pickle
            from torch.cuda import _memory_viz as viz
            ours, own = pickle.load(open("{out}", "rb")), torch.cuda.memory._snapshot()
            result = [viz.segsum(ours), viz.segsum(own)], viz.memory(ours, lambda lines: lines)
        """)
        self.assertEqual(*summaries)
        self.assertCountEqual(map(essence, segments), map(essence, self.value("own['segments']")))
        blocks = [block for segment in segments for block in segment["blocks"]]
        self.assertEqual([block["address"] for block in blocks if block["frames"]], [late])
        self.assertRegex(flames, r"active_allocated;.*<string>:\d+:new;.*empty_cuda.* 7777\n")

    def start_two_npus(self):
        self.environment["ASCEND_RT_VISIBLE_DEVICES"] = "6,4"
        self.start_npu(26)
        self.do(f"ctypes.CDLL('{DRIVER}')")
        self.do("kept = [empty(1, 4), empty(3, 1 << 19, device=1)]")

    def test_npus_have_the_drivers_numbers_without_probes(self):
        self.start_two_npus()
        trace = self.directory / "inspection.jsonl"
        run = self.run_tracer("inspect", "-p", self.target.pid, "--json", "-o", trace)
        report = json.loads(run.stdout)
        keys = "device", "event_type", "allocated_bytes", "requested_bytes", "reserved_bytes"
        self.assertCountEqual(
            [[pool[key] for key in keys] for pool in report["caching_pools"]],
            [[6, "PTA", 512, 8, 2 * MIB], [4, "PTA", 3 * MIB + 512, 3 * MIB, 20 * MIB]],
        )
        self.assertCountEqual(
            [
                (row["device"], row["bytes"])
                for row in report["retained"]
                if row["kind"] == "tensor"
            ],
            [(6, 8), (4, 3 * MIB)],
        )
        segments = pickle.loads(self.export(trace).read_bytes())["segments"]
        self.assertCountEqual([segment["device"] for segment in segments], [6, 4])

    def test_the_vtable_route_gets_rounded_totals_and_reserved_bytes(self):
        self.start_two_npus()
        tracer = self.attach_and_inspect()
        self.do("kept += [empty(1, 4) for _ in range(100)]")
        trace = tracer.stop()
        self.assertEqual(trace.pools()["PTA", 6][3], 800)
        self.assertEqual(self.last_snapshot(trace, "PTA", 6), ("allocator", 101 * 512, 2 * MIB))
        self.assertEqual(
            self.last_snapshot(trace, "PTA", 4), ("allocator", 3 * MIB + 512, 20 * MIB)
        )
