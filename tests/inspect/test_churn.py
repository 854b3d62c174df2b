"""A heap that changes while it is read."""

import os

from holder_case import MINORS, TARGETS, HolderCase, bytes_under, python, rows_of
from inspector import inspect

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

    def test_every_version(self):
        for minor in MINORS:
            with self.subTest(minor=minor):
                self.check(minor, 20)
