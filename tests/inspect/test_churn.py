"""A heap that changes while it is read."""

import os

from holder_case import MINORS, TARGETS, HolderCase, bytes_under, home, python, rows_of
from inspector import inspect, saved_readings

STEADY = ("__main__.engine", "__main__.steady")
# What each changing holder may have. To 3.10, an instance has a dict.
TYPES = {
    "__main__.ring": {"collections.deque", "InRing", "dict", "tuple", "float"},
    "__main__.cache": {"dict", "int", "InCache", "list", "bytes"},
    "__main__.growing": {"list", "complex"},
}
# Objects that only the evaluator's stack holds for a moment have no path.
IN_FLIGHT_BYTES = 16384


def steady_figures(inspection):
    pinned = rows_of(inspection, "python")["__main__.mixed[*].data"]
    return [bytes_under(inspection, holder) for holder in STEADY], pinned["bytes"]


class Churn(HolderCase):
    def churning(self, minor):
        """The target, and its inspection from before it began."""
        target = self.start(python(minor), "-S", TARGETS / "churn.py")
        calm = inspect(target.pid)
        os.setpriority(os.PRIO_PROCESS, target.pid, 5)
        self.assertEqual(target.ask(), "churning")
        return target, calm

    def check(self, minor, count):
        target, calm = self.churning(minor)
        for _ in range(count):
            inspection = inspect(target.pid)
            self.assertEqual(inspection["declined"], {})
            self.assertEqual(steady_figures(inspection), steady_figures(calm))
            for root in ("<garbage>", "<native>"):
                limit = bytes_under(calm, root) + IN_FLIGHT_BYTES
                rows = [row for row in inspection["retained"] if row["path"].startswith(root)]
                self.assertLess(bytes_under(inspection, root), limit, rows)
            for row in inspection["retained"]:
                for holder, types in TYPES.items():
                    if row["path"].startswith(holder):
                        self.assertLessEqual(set(row["types"]), types, row)
        target.process.kill()

    def test_a_thousand_inspections(self):
        self.check(12, 1000)

    def test_a_busy_caches_members_are_not_given_to_native_code(self):
        """To 3.10, its instances and their lists come back to the same addresses in new pairs."""
        target, calm = self.churning(10)
        limit = bytes_under(calm, "<native>") + IN_FLIGHT_BYTES // 2
        over = [bytes_under(inspect(target.pid), "<native>") > limit for _ in range(100)]
        self.assertLessEqual(sum(over), 2)

    def test_a_full_cache_is_off_only_by_about_what_left_it(self):
        source = """
            import collections, itertools, threading, time, numpy, torch
            tensors, arrays, texts = (collections.OrderedDict() for _ in range(3))

            def put(key):
                tensors[key], arrays[key] = torch.ones(4096), numpy.ones(2048)
                texts[key] = bytes(16384)

            def turn():
                for key in itertools.count(4096):
                    put(key)
                    for cache in tensors, arrays, texts:
                        cache.popitem(last=False)
                    time.sleep(0.01)

            for key in range(4096):
                put(key)
            threading.Thread(target=turn, daemon=True).start()
        """
        target = self.run_source(home("real") / "bin/python", source)
        trace = self.directory / "trace.jsonl"
        inspect(target.pid, "-o", trace)
        rows = saved_readings(trace, "holder")
        for name in "tensors", "arrays", "texts":
            path = f"__main__.{name}[*]"
            row = max((row for row in rows if row["path"] == path), key=lambda row: row["bytes"])
            # One member may be on its way in or out.
            self.assertLessEqual(abs(row["blocks"] - 4096), 1 + 2 * row.get("left_blocks", 0), row)

    def test_every_version(self):
        for minor in MINORS:
            with self.subTest(minor=minor):
                self.check(minor, 20)
