"""--sample-bytes and --max-overhead."""

import random

import abi
from harness import C10, DRIVER, TraceTest
from pools import DEBUG, TORCH_NPU, delete_tensor, new_tensor, peek
from puppet import OUT

STRIDE = 65536
SAMPLED = ("--sample-bytes", STRIDE)


def allocated(trace):
    return {row["allocator"]: (row["blocks"], row["bytes"]) for row in trace.summary["allocated"]}


class Sampling(TraceTest):
    def check_workload(self, tracer, allocate, free, event_type, count):
        """Runs a seeded workload. Returns the trace and every size that it asked for."""
        rng = random.Random(count)
        sizes, held = [], {}
        for _ in range(count):
            sizes.append(512 * rng.choice((1, 3, 8, 20, 64, 200)))
            held[allocate(sizes[-1])] = sizes[-1]
            if rng.random() < 0.6:
                address = rng.choice(list(held))
                free(address)
                del held[address]
        trace = tracer.stop()

        records = trace.block_records(event_type=event_type)
        kept = {int(b["addr"], 16): b for b in records if b["state"] == "live"}
        self.assertEqual({b["state"] for b in records}, {"live", "freed"})
        # No free of a kept block is missed, and no block of the stride or more is left out.
        self.assertLessEqual(kept.keys(), held.keys())
        self.assertLessEqual({a for a, size in held.items() if size >= STRIDE}, kept.keys())
        self.assertEqual(
            len(trace.events(event="FREE", event_type=event_type)), len(records) - len(kept)
        )
        for block in records:
            self.assertEqual(block["attr"]["weight"], max(block["size"], STRIDE))
        self.assertLess(len(records), count / 2)

        (pool,) = [p for p in trace.summary["pools"] if p["event_type"] == event_type]
        self.assertEqual(pool["live_bytes"], sum(b["attr"]["weight"] for b in kept.values()))
        # The error is that of a 95% interval; three times it fails once in 200 million runs.
        self.assertLess(abs(pool["live_bytes"] - sum(held.values())), 3 * pool["live_bytes_error"])
        return trace, sizes

    def test_the_driver(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, *SAMPLED)
        count = 4000
        trace, sizes = self.check_workload(tracer, puppet.alloc, puppet.free, "HAL", count)
        self.assertEqual(allocated(trace), {"ascend": (count, sum(sizes))})

    def test_through_every_layer(self):
        puppet = self.puppet()
        trace, sizes = self.check_workload(
            self.attach(puppet, *SAMPLED),
            lambda size: puppet.call("aclrtMallocAlign32", OUT, size, 0),
            lambda address: puppet.call("aclrtFree", address),
            "HAL",
            2000,
        )
        self.assertEqual(allocated(trace), {"ascend": (2000, sum(sizes))})

    def test_both_torch_npu_routes(self):
        for padding, options in (0, ()), (32, DEBUG):
            with self.subTest(options=options):
                puppet = self.puppet_with(DRIVER, TORCH_NPU)
                trace, sizes = self.check_workload(
                    self.attach(puppet, "--probes", "torch-npu", *SAMPLED, *options),
                    lambda size, p=puppet, less=padding: new_tensor(p, size - less),
                    lambda tensor, p=puppet: delete_tensor(p, tensor),
                    "PTA",
                    2000,
                )
                self.assertEqual(allocated(trace)["torch-npu"][0], len(sizes))

    def test_a_failed_free_keeps_its_block_in_the_sample(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, *SAMPLED)
        address = puppet.alloc(STRIDE)
        puppet.result("standin_fail_frees", 1)
        self.assertEqual(puppet.status("halMemFree", address), abi.DRV_BUSY)
        puppet.free(address)
        events = [call.event for call in tracer.stop().calls()]
        self.assertEqual(events, ["MALLOC", "FREE_FAILED", "FREE"])

    def test_realloc_moves_blocks_into_and_out_of_the_sample(self):
        puppet = self.puppet_with()
        tracer = self.attach(puppet, "--probes", "libc", "--sample-bytes", "1G")
        grown = puppet.result("realloc", puppet.result("malloc", 1), 1 << 30)
        self.assertEqual(puppet.result("realloc", grown, 1 << 60), 0)
        puppet.result("realloc", grown, 1)
        blocks = tracer.stop().blocks(event_type="LIBC", size=1 << 30)
        self.assertEqual([(block.addr, block.state) for block in blocks], [(grown, "freed")])


class Budget(TraceTest):
    def test_busy_probes_pause_and_rare_ones_stay(self):
        puppet = self.puppet_with(DRIVER, C10)
        tracer = self.attach(puppet, "--probes", "ascend,torch-cpu", "--max-overhead", "0.2")
        tensor = puppet.result(abi.ALLOC_CPU, 4096)
        # Until its stack has been learnt, each call sends whole pages of it.
        puppet.churn(1, 64)
        spanning = puppet.alloc(4096)
        tracer.wait_for_malloc(spanning)
        # The bucket holds 40 ms, and no machine traces a pair of calls in under two microseconds.
        puppet.churn(30_000, 64)
        tracer.wait_for_probes(puppet.pid, "torch-cpu")
        puppet.free(spanning)
        during = puppet.result(abi.ALLOC_CPU, 8192)
        trace = tracer.stop(lossy=True)

        self.assertEqual({loss["cause"] for loss in trace.of_type("lost")}, {"overhead_budget"})
        self.assertEqual(
            [b.state for b in trace.blocks(addr=hex(spanning), size=4096)], ["unknown"]
        )
        self.assertEqual(
            [(b.addr, b.state) for b in trace.blocks(event_type="TORCH_CPU")],
            [(tensor, "live"), (during, "live")],
        )

    def test_a_call_that_was_open_at_a_pause_lends_nothing_to_one_at_the_resume(self):
        """The first call's return goes unseen, and so does the second's entry on that frame."""
        puppets = {point: self.puppet() for point in (abi.RUNTIME_ALLOC, abi.RUNTIME_ALLOCATED)}
        code = {p: (p.result("dlsym", 0, b"rtMalloc"), "512B") for p in puppets.values()}
        unprobed = {puppet: peek(puppet, *place) for puppet, place in code.items()}
        pids = ",".join(str(puppet.pid) for puppet in puppets.values())
        # Sampling keeps the two large blocks, and spares this test the parsing of the small ones.
        options = ("--probes", "ascend", "--max-overhead", "5", "--sample-bytes", "1024")
        tracer = self.tracer("-p", pids, *options)
        for puppet in puppets.values():
            puppet.pause_in(abi.RUNTIME_ALLOC, "rtMalloc", OUT, 1111, 0, abi.APP)
        probed = dict(puppets)
        while probed:
            for point, puppet in list(probed.items()):
                puppet.ask("thread", "churn", 5000, 1)
                if peek(puppet, *code[puppet]) == unprobed[puppet]:
                    del probed[point]
                    puppet.resume()
                    puppet.pause_in(point, "rtMalloc", OUT, 2222, 0, abi.APP)
        for puppet in puppets.values():
            tracer.wait_for_probes(puppet.pid, "ascend", count=2)
            # The line is written just before the probes go live.
            tracer.snapshot(puppet.pid)
            puppet.resume()

        calls = [
            e for e in tracer.stop(lossy=True).events(event="MALLOC") if e["attr"]["size"] > 1024
        ]
        self.assertEqual(
            [(e["pid"], e["name"], e["attr"]["requested_size"]) for e in calls],
            [(puppets[abi.RUNTIME_ALLOC].pid, "halMemAlloc", 2240)],
        )
