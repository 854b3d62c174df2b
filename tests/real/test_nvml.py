"""A GPU's totals, from a stand-in NVML that is built against NVIDIA's header."""

import os
import shutil
from unittest import mock

from abi import GIB, MIB, TOO_BIG
from device_books import BASELINE, TRACED, UNEXPLAINED, device_users, last_books, make
from harness import TraceTest
from pools import POOLS
from puppet import OUT
from settings import BUILD

LIBRARY, STATIC = BUILD / "nvml/libnvidia-ml.so.1", BUILD / "nvml/memscope-static"
NEIGHBOUR, ELSEWHERE = 4_000_001, 4_000_002
CAPACITY = 80 * GIB


class Nvml(TraceTest):
    @classmethod
    def setUpClass(cls):
        make(f"$(BUILD)/nvml/{LIBRARY.name}", f"$(BUILD)/nvml/{STATIC.name}")

    def setUp(self):
        super().setUp()
        shutil.copy(LIBRARY, self.directory)
        # The process calls the host's second GPU its first.
        self.environment["CUDA_VISIBLE_DEVICES"] = "1"
        self.target = self.puppet_with(POOLS / "cuda/libcuda.so.1")
        self.environment["LD_LIBRARY_PATH"] = str(self.directory)
        self.charge(GIB)

    def charge(self, size):
        draft = self.directory / "draft"
        draft.write_text(
            f"gpu GPU-a {40 * GIB} {GIB}\nprocess {ELSEWHERE} {GIB}\n"
            f"gpu GPU-b {CAPACITY} {60 * GIB}\n"
            f"process {NEIGHBOUR} {50 * GIB}\nprocess {self.target.pid} {size}\n"
        )
        draft.rename(self.directory / "gpus")

    def wait_for_total(self, tracer, size):
        total = {"bytes": size, "limit": CAPACITY, "used": 60 * GIB}
        tracer.wait_for("reading", reading="total", device=0, attr=total)

    def check_books(self):
        tracer = self.attach(self.target)
        self.wait_for_total(tracer, GIB)
        self.charge(GIB + 10 * MIB)
        self.target.call("cuMemAlloc_v2", OUT, 2 * MIB)
        tracer.wait_for_malloc(self.target.call("cuMemAllocManaged", OUT, 64 * MIB, 1))
        self.charge(GIB + 12 * MIB)
        self.wait_for_total(tracer, GIB + 12 * MIB)
        self.assertEqual(
            last_books(tracer.stop())[1],
            {(None, BASELINE): GIB, (None, TRACED): 2 * MIB, (None, UNEXPLAINED): 10 * MIB},
        )

    def test_totals(self):
        self.check_books()

    def test_totals_from_a_static_tracer(self):
        with mock.patch("tracer.TRACER", STATIC):
            self.check_books()

    def test_who_had_the_gpu_when_it_ran_out(self):
        tracer = self.attach(self.target)
        self.wait_for_total(tracer, GIB)
        self.assertNotEqual(self.target.status("cuMemAlloc_v2", OUT, TOO_BIG), 0)
        self.assertEqual(
            device_users(tracer.stop()), [(0, self.target.pid, GIB), (0, NEIGHBOUR, 50 * GIB)]
        )

    def test_a_library_that_hangs_holds_nothing_up(self):
        hang = self.directory / "hang"
        os.mkfifo(hang)
        tracer = self.attach(self.target)
        tracer.wait_for("event", name="attach")
        tracer.wait_for_malloc(self.target.call("cuMemAlloc_v2", OUT, MIB))
        self.assertIsNone(last_books(tracer.trace))
        with hang.open("w"):
            hang.unlink()
        self.wait_for_total(tracer, GIB)
        tracer.stop()

    def test_a_total_that_is_not_available_is_said(self):
        self.charge(2**64 - 1)
        tracer = self.attach(self.target)
        warning = tracer.wait_for("reading", reading="warning")
        self.assertRegex(warning["attr"]["text"], "total cannot be read.*libnvidia-ml")
        self.assertIsNone(last_books(tracer.stop()))
