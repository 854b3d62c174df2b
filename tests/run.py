#!/usr/bin/env python3
"""Runs the Python test suites.

Each argument is a directory, a test file, or part of a test's name, such as `test_stacks`,
`Ledger` or `test_exec`. Names select among the directories and files given, by default tests/e2e.

  MEMSCOPE_BUILD    where the binaries are (default: build)
  MEMSCOPE_TRACER   the tracer to test (default: $MEMSCOPE_BUILD/memscope-bpf)
  MEMSCOPE_GUEST=1  run only the tests marked @representative, with smaller counts
  CI                a skipped test fails the run
"""

import argparse
import importlib
import os
import sys
import time
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

E2E = Path(__file__).resolve().parent / "e2e"


class Reporter(unittest.TestResult):
    """Prints a line per test. A test with several failed subtests counts once."""

    def __init__(self, skips_fail: bool) -> None:
        super().__init__()
        self.skips_fail = skips_fail
        self.totals: Counter[str] = Counter()
        self.failed_names: list[str] = []
        self.started = time.monotonic()

    def startTest(self, test: unittest.TestCase) -> None:
        self.report_fixtures()
        super().startTest(test)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.report(test.id())

    def report_fixtures(self) -> None:
        """A class or module fixture fails or skips outside any test."""
        if outcomes := self.errors + self.skipped:
            self.report(str(outcomes[0][0]))
        self.started = time.monotonic()

    def report(self, name: str) -> None:
        problems = self.errors + self.failures
        if problems or self.unexpectedSuccesses or (self.skipped and self.skips_fail):
            verdict = "FAIL"
            self.failed_names.append(name)
        else:
            verdict = "SKIP" if self.skipped else "ok"
        self.totals[verdict] += 1
        print(f"{verdict:4} {time.monotonic() - self.started:6.1f} s  {name}")
        for _, reason in self.skipped:
            print(f"     *** NOT TESTED: {reason} ***")
        for test, traceback in problems:
            print(f"--- {test}\n{traceback}")
        sys.stdout.flush()
        self.errors, self.failures, self.skipped, self.unexpectedSuccesses = [], [], [], []


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from flatten(item)
        else:
            yield item


def load(path: Path) -> Iterator[unittest.TestCase]:
    for file in sorted(path.glob("test_*.py")) if path.is_dir() else [path]:
        sys.path.insert(0, str(file.resolve().parent))
        module = importlib.import_module(file.stem)
        yield from flatten(unittest.defaultTestLoader.loadTestsFromModule(module))


def is_representative(test: unittest.TestCase) -> bool:
    return hasattr(getattr(test, test.id().rpartition(".")[2]), "representative")


def select(arguments: Sequence[str]) -> list[unittest.TestCase]:
    paths = [Path(argument) for argument in arguments if Path(argument).exists()]
    names = [argument for argument in arguments if not Path(argument).exists()]
    tests = [test for path in paths or [E2E] for test in load(path)]
    for name in names:
        if not any(name in test.id() for test in tests):
            sys.exit(f"run.py: no file, directory or test matches {name}")
    if names:
        return [test for test in tests if any(name in test.id() for name in names)]
    if os.environ.get("MEMSCOPE_GUEST") == "1":
        return [test for test in tests if is_representative(test)]
    return tests


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", nargs="*", metavar="DIRECTORY|FILE|NAME")
    # Under sudo, cached bytecode would leave root's files in the checkout.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(E2E))
    tests = select(parser.parse_args().what)
    if not tests:
        sys.exit("run.py: no tests found")

    reporter = Reporter(skips_fail=bool(os.environ.get("CI")))
    unittest.TestSuite(tests).run(reporter)
    reporter.report_fixtures()

    for name in reporter.failed_names:
        print(f"failed: {name}")
    if reporter.totals["SKIP"]:
        print(f"*** {reporter.totals['SKIP']} SKIPPED: see NOT TESTED above ***")
    print(f"{reporter.totals['ok']} passed, {reporter.totals['FAIL']} failed")
    return 1 if reporter.totals["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
