"""SNAPSHOT events: the driver's totals against what was traced."""

import os
import re
from pathlib import Path

import abi
from abi import KIB, MIB
from harness import DRIVER, TraceTest
from settings import STANDIN
from traces import pick

FIGURES = ("driver_total", "baseline", "traced", "unexplained")


def books(trace, name):
    return {
        snapshot["device"]: pick(snapshot["attr"], *FIGURES)
        for snapshot in trace.snapshots(name=name)
        if snapshot["device"] is not None
    }


def resident_bytes(pid):
    (kib,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * KIB


class Snapshots(TraceTest):
    def setUp(self):
        super().setUp()
        self.environment["STANDIN_PROC_ROOT"] = str(self.directory)

    def attach_with_proc(self, puppet):
        return self.attach(puppet, "--proc-root", self.directory, "--snapshot-interval", 3600)

    def write_uda(self, *nodes):
        (self.directory / "uda").mkdir()
        with (self.directory / "uda/namespace_node").open("w") as file:
            for index, (root_tgid, udevids) in enumerate(nodes):
                print(
                    f"ns_id {index} identify 0 root_tgid {root_tgid} dev_num {len(udevids)}",
                    "namespace 0000000000000000, udev list:\nlogic_devid udevid",
                    *(f"\n{logical:8} {udevid:8}" for logical, udevid in enumerate(udevids)),
                    end="\n\n\n",
                    file=file,
                )

    def check_books(self, puppet):
        old = puppet.alloc(4 * MIB, bits=abi.HUGE)
        puppet.alloc(8 * KIB, module=abi.HCCL)
        puppet.alloc(16 * KIB, device=1)
        puppet.alloc(64 * KIB, space=abi.HOST)
        tracer = self.attach_with_proc(puppet)
        tracer.wait_for("event", name="attach", device=1)
        # The driver charges a whole page for it.
        tracer.wait_for_malloc(puppet.alloc(1000))
        tracer.snapshot(puppet.pid)
        tracer.wait_for("event", name="signal", device=1)
        puppet.alloc(32 * KIB, device=1)
        puppet.free(old)

        trace = tracer.stop()
        base = 4 * MIB + 8 * KIB
        untouched = (16 * KIB, 16 * KIB, 0, 0)
        self.assertEqual(books(trace, "attach"), {0: (base, base, 0, 0), 1: untouched})
        self.assertEqual(books(trace, "signal"), {0: (base + 4096, base, 1000, 3096), 1: untouched})
        self.assertEqual(
            books(trace, "stop"),
            {0: (12 * KIB, base, 1000, 3096 - 4 * MIB), 1: (48 * KIB, 16 * KIB, 32 * KIB, 0)},
        )
        return trace

    def test_books_balance_v2(self):
        trace = self.check_books(self.puppet_with(DRIVER))
        self.assertEqual([e for e in trace.events() if "host_device" in e["attr"]], [])

    def test_books_balance_v3(self):
        self.check_books(self.puppet_with(STANDIN / "v3/libascend_hal.so"))
        # The host's memory was on offer as a device, and was not taken for one.
        self.assertTrue((self.directory / "svm/dev-65_inst-0").is_dir())

    def test_v3_files_name_devices_by_host_wide_id(self):
        self.environment["STANDIN_FIRST_UDEVID"] = "4"
        puppet = self.puppet_with(STANDIN / "v3/libascend_hal.so")
        self.write_uda((puppet.pid, [4, 5]))
        self.check_books(puppet)

    def test_host_wide_device_ids(self):
        self.need("unshare")
        prefix = ("unshare", "--mount")
        puppet, neighbour = self.puppet(prefix=prefix), self.puppet(prefix=prefix)
        self.write_uda((1, [0, 1, 2, 3]), (neighbour.pid, [2, 3]), (puppet.pid, [6, 7]))
        tracer = self.attach_with_proc(puppet)
        puppet.alloc(4096, device=1)
        puppet.alloc(4096, space=abi.HOST)

        trace = tracer.stop()
        for records in trace.events(), trace.block_records():
            self.assertEqual(
                [(r["device"], r["attr"].get("host_device")) for r in records],
                [(1, 7), (None, None)],
            )

    def test_without_driver_files(self):
        del self.environment["STANDIN_PROC_ROOT"]
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach_with_proc(puppet)
        puppet.alloc(1000, device=2)
        self.assertEqual(books(tracer.stop(), "stop"), {2: (None, None, 1000, None)})

    def test_rss_shows_a_host_leak(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach_with_proc(puppet)
        before = tracer.snapshot(puppet.pid)["attr"]["rss"]
        puppet.do("touch", 64 * MIB)
        after = tracer.snapshot(puppet.pid)["attr"]["rss"]
        # The kernel batches this counter per CPU, so its files differ by up to a batch on each.
        slack = 64 * os.sysconf("SC_PAGESIZE") * (os.cpu_count() or 1)
        self.assertAlmostEqual(after, resident_bytes(puppet.pid), delta=slack)
        self.assertAlmostEqual(after - before, 64 * MIB, delta=2 * slack)
        self.assertEqual(
            [pick(s, "event_type", "name", "device") for s in tracer.stop().snapshots()],
            [("SNAPSHOT", name, None) for name in ("attach", "signal", "signal", "stop")],
        )

    def test_at_intervals_for_processes_with_probes(self):
        launcher = self.puppet_with()
        worker = launcher.fork()
        worker.do("load", DRIVER)
        tracer = self.attach(launcher, "--snapshot-interval", 1)
        tracer.wait_for("event", name="interval", count=2)
        self.assertEqual({s["pid"] for s in tracer.stop().snapshots()}, {worker.pid})
