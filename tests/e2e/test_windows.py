"""The default budget: what it pauses, what it charges, and what is left of a window's blocks."""

import itertools
import signal
from pathlib import Path

from harness import C10, DRIVER, GGML, TraceTest, live
from pools import peek
from python_checks import DEBIAN_PYTHON
from settings import STANDIN, eventually

TARGET = Path(__file__).with_name("busy_target.py")


def wait_for_reading(tracer, kind, condition):
    for count in itertools.count(1):
        reading = tracer.wait_for("reading", reading=kind, count=count)
        if condition(reading["attr"]):
            return reading
    raise AssertionError


def last_survivors(trace):
    return {r["stack"]: r["attr"] for r in trace.of_type("reading", reading="survivors")}


def coverage(trace):
    return {r["attr"]["probes"]: r["attr"] for r in trace.of_type("reading", reading="coverage")}


class Defaults(TraceTest):
    def test_a_busy_driver_stays_exact_and_its_cost_is_told(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--emit", "block", exact=False)
        address = puppet.alloc(4096)
        puppet.churn(1, 64)
        tracer.wait_for("block", size=64)
        puppet.churn(30_000, 64)
        trace = tracer.stop()

        self.assertEqual(trace.blocks(state="live"), [live(address, 4096)])
        self.assertEqual(trace.summary["covered_ns"], trace.summary["traced_ns"])
        self.assertGreater(coverage(trace)["ascend"]["overhead_ns"], 30_000 * 200)

    def test_a_command_has_no_budget(self):
        tracer = self.tracer("--", STANDIN / "v2/puppet")
        self.stage.accept().exit()
        self.assertEqual(coverage(tracer.finish()), {})


class Losses(TraceTest):
    def test_what_was_held_before_a_loss_still_counts_until_it_is_freed(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet, "--ring-size", "16K")
        addresses = []
        for _ in range(10):
            addresses.append(puppet.alloc(4096))
            stack = tracer.wait_for_malloc(addresses[-1])["stack"]
        tracer.process.send_signal(signal.SIGSTOP)
        puppet.churn(2000, 64)
        tracer.process.send_signal(signal.SIGCONT)
        tracer.wait_for("lost", cause="ring_full")
        tracer.snapshot(puppet.pid)
        for address in addresses[:3]:
            puppet.free(address)
        trace = tracer.stop(lossy=True)

        sums = [
            r["attr"]["bytes"] for r in trace.of_type("reading", reading="survivors", stack=stack)
        ]
        self.assertEqual((sums[0], sums[-1]), (10 * 4096, 7 * 4096))


class BusyTarget(TraceTest):
    def target(self):
        return self.program(DEBIAN_PYTHON, "-B", TARGET, C10, "libresolv.so.2", GGML)

    def test_a_leak_outlives_the_pauses_and_its_temporaries_do_not(self):
        target = self.target()
        tracer = self.attach(target, "--emit", "event", "--no-inspect", exact=False)
        target.ask("tensors")
        leak = wait_for_reading(tracer, "survivors", lambda attr: attr["windows"] >= 3)
        leaked = int(target.ask("rest"))
        trace = tracer.stop(lossy=True)

        self.assertEqual({loss["cause"] for loss in trace.of_type("lost")}, {"overhead_budget"})
        line = TARGET.read_text().splitlines()[trace.stack(leak)["python"][0]["line"] - 1]
        self.assertEqual(line.strip(), "kept.append(alloc_cpu(256))")
        survivors = last_survivors(trace)
        self.assertEqual([s for s in survivors if survivors[s]["windows"] > 1], [leak["stack"]])
        found = survivors[leak["stack"]]
        self.assertEqual(found["seen_bytes"], 256 * found["seen_blocks"])
        self.assertTrue(found["seen_blocks"] < min(found["blocks"], leaked), (found, leaked))
        times = coverage(trace)["torch-cpu"]
        self.assertLess(times["covered_ns"], times["traced_ns"])

    def test_windows_with_a_link_for_each_probe(self):
        """As on any kernel without multi-uprobe links."""
        target = self.target()
        target.ask("leave_main")
        eventually(lambda: "Z (" in Path(f"/proc/{target.pid}/status").read_text(), "its exit")
        tracer = self.attach(target, "--emit", "allocation", "--no-inspect", exact=False)
        target.ask("tensors")
        wait_for_reading(tracer, "survivors", lambda attr: attr["windows"] >= 2)
        times = coverage(tracer.stop(lossy=True))
        self.assertLess(times["torch-cpu"]["covered_ns"], times["torch-cpu"]["traced_ns"])

    def test_chunks_are_read_back_from_the_heap(self):
        target = self.target()
        options = ("--probes", "libc", "--emit", "allocation", "--stacks", "python")
        tracer = self.attach(target, *options, exact=False)
        target.ask("chunks")
        leak = wait_for_reading(tracer, "survivors", lambda a: a["confirmed_bytes"] >= 5 * 3000)
        target.ask("free_chunks")
        target.ask("rest")
        left = last_survivors(tracer.stop(lossy=True))[leak["stack"]]
        self.assertLess(left["seen_blocks"], leak["attr"]["seen_blocks"] / 2)

    def text_of(self, target, name):
        """The code of a mapped file, with any breakpoints."""
        for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines():
            span, permissions, *_, path = line.split()
            if name in Path(path).name and "x" in permissions:
                start, end = (int(address, 16) for address in span.split("-"))
                return peek(target, start, f"{end - start}s")
        raise AssertionError(f"{name} is not mapped")

    def check_charged_and_paused(self, work, name):
        target = self.target()
        unprobed = self.text_of(target, name)
        tracer = self.attach(target, "--no-inspect", exact=False)
        self.assertNotEqual(self.text_of(target, name), unprobed)
        target.ask(work)
        eventually(lambda: self.text_of(target, name) == unprobed, "the probe to be paused")
        # More than half of the bucket, and none of it in an allocator.
        self.assertGreater(tracer.snapshot(target.pid)["attr"]["overhead_ns"], 50_000_000)
        return target, tracer

    def test_the_probe_on_code_objects(self):
        _, tracer = self.check_charged_and_paused("code", "python3")
        tracer.stop()

    def test_the_probe_on_the_dynamic_loader(self):
        target, tracer = self.check_charged_and_paused("libraries", "ld-linux")
        target.ask("load")
        eventually(
            lambda: any("ggml" in p["probes"] for p in tracer.trace.of_type("process")),
            "a library that was loaded meanwhile to be probed",
        )
        tracer.stop(lossy=True)
