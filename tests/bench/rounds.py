"""Comparing runs on a machine whose speed drifts."""

import random
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

Result = TypeVar("Result")


def interleave(runs: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    names = list(runs)
    results: dict[str, list[Result]] = {name: [] for name in names}
    order = random.Random(1)
    for _ in range(rounds):
        # Neither the drift nor what ran just before may favour anyone.
        for name in order.sample(names, len(names)):
            results[name].append(runs[name]())
    return results


def median_ratio(figures: list[float], baseline: list[float]) -> float:
    """Compares within each round, where the two saw the most similar machine."""
    return median(a / b for a, b in zip(figures, baseline, strict=True))
