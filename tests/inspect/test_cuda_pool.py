"""Tensors and the pool of real PyTorch for CUDA, with no GPU, against its own accounts."""

import pickle

from torch_case import TorchCase

MIB = 1 << 20
WORKLOAD = """
    import random
    choice = random.Random(1)
    def new(size, device=0):
        return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")
    sizes = [1, 700, 4096, 12345, 1 << 20, 3 << 20]
    kept = [new(choice.choice(sizes), i % 2) for i in range(300)]
    kept += [new(50 << 20) for _ in range(5)]
    del kept[-4:-1]
    kept = choice.sample(kept[:-2], 180) + kept[-2:]
"""
SEGMENT_KEYS = ("address", "total_size", "stream", "segment_type", "is_expandable")


def essence(segment):
    """What both a snapshot and torch-json have. A free block's request means nothing."""
    blocks = [
        (b["address"], b["size"], b["state"], b["state"] != "inactive" and b["requested_size"])
        for b in segment["blocks"]
    ]
    return [segment[key] for key in SEGMENT_KEYS], list(segment["segment_pool_id"]), blocks


class CudaPool(TorchCase):
    def check(self):
        """Returns the first device's pool."""
        found = self.read()
        segments = self.value("torch.cuda.memory._snapshot()['segments']")
        self.assertEqual(list(found.pools), ["cuda:0", "cuda:1"])
        for device, pool in enumerate(found.pools.values()):
            stats = self.value(f"torch.cuda.memory_stats({device})")
            own = [segment for segment in segments if segment["device"] == device]
            self.assertEqual(list(map(essence, pool["segments"])), list(map(essence, own)))
            self.assertTrue(pool["is_complete"])
            pool["active"] = pool["allocated"] + pool["waiting"]
            for name in ("allocated", "reserved", "requested", "active"):
                self.assertEqual(pool[name], stats[f"{name}_bytes.all.current"], name)
            shared = [s for s in own if s["segment_pool_id"] == [0, 0]]
            free = [b["size"] for s in shared for b in s["blocks"] if b["state"] == "inactive"]
            self.assertEqual(pool["largest_free"], max(free))
        self.assertEqual(found.storages, sorted(self.value("list(map(storage_of, kept))")))
        for address, device in self.value("[(t.data_ptr(), str(t.device)) for t in kept]"):
            self.assertEqual(found.at(address, "device"), (device,))
        return found.pools["cuda:0"]

    def check_through_empty_cache(self, settings):
        self.start_cuda(settings)
        self.assertEqual(self.read().pools, {})
        self.do(WORKLOAD)
        before = self.check()
        self.do("torch.cuda.empty_cache()")
        after = self.check()
        self.assertLess(after["reserved"], before["reserved"])
        return {segment["is_expandable"] for segment in after["segments"]}

    def test_default_segments(self):
        self.assertEqual(self.check_through_empty_cache(""), {False})

    def test_expandable_segments(self):
        self.assertEqual(self.check_through_empty_cache("expandable_segments:True"), {True})

    def test_private_pools_and_blocks_that_wait_for_a_stream(self):
        self.start_cuda()
        self.do(WORKLOAD)
        self.do("""
            for pool_id in (0, 7), (3, 0):
                torch._C._cuda_beginAllocateCurrentThreadToPool(0, pool_id)
                kept.append(new(1000))
                new(200 << 20)
                torch._C._cuda_endAllocateToPool(0, pool_id)
            side = torch.cuda.ExternalStream(0x7000)
            with torch.cuda.stream(side):
                kept.append(new(5000))
            borrowed = [new(3000), new(2000)]
            for i in range(2):
                borrowed[i].record_stream(side)
            del borrowed
        """)
        pool = self.check()
        self.assertEqual((pool["waiting"], pool["waiting_blocks"]), (3072 + 2048, 2))
        self.assertEqual((pool["private_reserved"], pool["private_allocated"]), (404 * MIB, 2048))
        self.assertLess(pool["largest_free"], 200 * MIB)

    def test_pinned_tensors_are_on_the_host(self):
        self.start_cuda("pinned_use_cuda_host_register:True")
        address = self.do("pinned = torch.empty(1000, pin_memory=True); result = pinned.data_ptr()")
        self.assertEqual(
            self.read().at(address, "device", "backing", "bytes"), ("cpu:-1", "pinned", 4000)
        )

    def test_another_allocator_is_declined_and_its_tensors_are_found(self):
        self.start_cuda("backend:cudaMallocAsync")
        kept = self.do("kept = torch.empty(100, device='cuda'); result = storage_of(kept)")
        problem = "PyTorch's CUDA allocator is not the usual caching one, so its pool is left out"
        found = self.read(problems=[problem])
        self.assertEqual((found.pools, found.storages), ({}, [kept]))

    def test_a_busy_pool_gives_its_steady_blocks_and_segments_without_gaps(self):
        self.start_cuda("expandable_segments:True")
        self.do(WORKLOAD)
        steady = set(
            self.do("""
            import threading
            def churn(seed):
                choice = random.Random(seed)
                while True:
                    batch = [new(choice.randrange(1, 90000)) for _ in range(choice.randrange(40))]
            for seed in range(2):
                threading.Thread(target=churn, args=[seed], daemon=True).start()
            result = [t.data_ptr() for t in kept if t.device.index == 0]
        """)
        )
        for _ in range(2):
            pool = self.read().pools["cuda:0"]
            blocks = [block for segment in pool["segments"] for block in segment["blocks"]]
            for segment in pool["segments"]:
                ends = [block["address"] + block["size"] for block in segment["blocks"]]
                starts = [block["address"] for block in segment["blocks"]]
                self.assertEqual([segment["address"], *ends[:-1]], starts)
            self.assertEqual(sum(block["size"] for block in blocks), pool["reserved"])
            allocated = {b["address"] for b in blocks if b["state"] == "active_allocated"}
            self.assertLessEqual(steady, allocated)

    def test_the_snapshot_reads_as_pytorchs_own(self):
        self.start_cuda()
        self.do(WORKLOAD)
        self.do("late = new(3000); late.record_stream(torch.cuda.ExternalStream(0x7000)); del late")
        self.read()
        ours, own = self.do(f"""
            import pickle
            from torch.cuda import _memory_viz as viz
            ours = pickle.load(open("{self.snapshot}", "rb"))
            own = torch.cuda.memory._snapshot()
            keys = "device", "address", "allocated_size", "active_size", "requested_size"
            def sizes(snapshot):
                return sorted([segment[key] for key in keys] for segment in snapshot["segments"])
            result = [(viz.segsum(each), viz.trace(each), sizes(each)) for each in (ours, own)]
        """)
        self.assertEqual(ours, own)
        snapshot = pickle.loads(self.snapshot.read_bytes())
        self.assertEqual(snapshot["device_traces"], [[], []])
        self.assertCountEqual(
            map(essence, snapshot["segments"]), map(essence, self.value("own['segments']"))
        )
        stack = "main.py:3000000000:??;??:0:bad\ufffd;mod\xe8le.py:12:forward"
        self.assertIn(
            f"stream_0;active_allocated;{stack} 4096\n", self.value("viz.memory(ours, lambda x: x)")
        )
        self.assertIn("<html>", self.value("viz.segment_plot(ours)"))
