"""Seeded workloads: a mix of harmless habits, with or without a planted leak.

A habit yields (start, end, size), in seconds; an end of None is never.
"""

import math
import random

from answers import SECOND
from scripted import BASE, MIB, Script, native


def arrivals(rng, rate, start, end):
    while (start := start + rng.expovariate(rate)) < end:
        yield start


def ticks(count, start, end):
    return (start + (end - start) * (i + 0.5) / count for i in range(count))


def weights(rng, length, size):
    for time in ticks(rng.randint(5, 60), 0, length * rng.uniform(0.01, 0.12)):
        yield time, None, size * 64


def requests(rng, length, size):
    life = length * rng.uniform(0.002, 0.08)
    for time in arrivals(rng, rng.randint(100, 400) / length, 0, length):
        yield time, time + rng.expovariate(1 / life), rng.randint(1, 2 * size)


def sessions(rng, length, size):
    """Long lives, from a cold start."""
    for time in arrivals(rng, 200 / length, 0, length):
        yield time, time + rng.expovariate(5 / length), size


def filling_cache(rng, length, size):
    for time in ticks(rng.randint(10, 200), 0, length * rng.uniform(0.3, 0.8)):
        yield time, None, size


def evicting_cache(rng, length, size):
    times = list(arrivals(rng, 300 / length, 0, length))
    ends = times[rng.randint(20, 150) :] + [None] * len(times)
    for time, end in zip(times, ends, strict=False):
        yield time, end, size


def memo(rng, length, size):
    """Random keys are computed once, so new ones get ever rarer."""
    keys, seen = rng.randint(50, 300), set()
    for time in arrivals(rng, keys * rng.uniform(4, 8) / length, 0, length):
        if (key := rng.randrange(keys)) not in seen:
            seen.add(key)
            yield time, None, size


def collected(rng, length, size):
    period = length / rng.uniform(1.5, 9)
    for time in arrivals(rng, 300 / length, 0, length):
        yield time, math.ceil(time / period) * period, size


def training(rng, length, size):
    period = length / rng.uniform(6, 30)
    for number in range(math.ceil(length / period)):
        for layer in range(8):
            yield (number + layer / 18) * period, (number + 0.95 - layer / 18) * period, size * 16


def lazy_start(rng, length, size):
    start = length * rng.uniform(0.2, 0.99)
    for time in ticks(rng.randint(1, 40), start, start + 0.05):
        yield time, None, size * 32


def largest_batch(rng, length, size):
    """A buffer that is replaced whenever a larger batch comes."""
    start, largest = 0.0, 1
    for time in arrivals(rng, 500 / length, 0, length):
        if (wanted := rng.randint(1, 100 * size)) > largest:
            yield start, time + 1e-6, largest
            start, largest = time, wanted
    yield start, None, largest


def steady_leak(rng, length, size):
    for time in ticks(rng.randint(12, 300), 0, length):
        yield time, None, size


def random_leak(rng, length, size):
    for time in arrivals(rng, rng.randint(50, 300) / length, 0, length):
        yield time, None, rng.randint(size // 2, size)


def some_requests_leak(rng, length, size):
    for time in arrivals(rng, 600 / length, 0, length):
        yield time, None if rng.random() < 0.2 else time + rng.uniform(0, length / 100), size


def leak_in_training(rng, length, size):
    period = length / rng.randint(16, 30)
    for time in ticks(round(length / period), 0, length):
        yield time, None, size
        yield time, time + 0.6 * period, 50 * size


def late_leak(rng, length, size):
    yield 0, None, size * 100
    for time in ticks(100, max(0, min(length * rng.uniform(0.3, 0.7), length - 10)), length):
        yield time, None, size


def leak_after_warm_up(rng, length, size):
    yield from weights(rng, length, size)
    yield from steady_leak(rng, length, size)


def growing_buffer(rng, length, size):
    count = rng.randint(30, 200)
    for i, time in enumerate(ticks(count, 0, length), 1):
        yield time, time + length / count + 1e-6, i * size


HARMLESS = (
    *(weights, requests, filling_cache, evicting_cache, memo),
    *(collected, training, lazy_start, largest_batch, sessions),
)
LEAKS = (
    *(steady_leak, random_leak, some_requests_leak, leak_in_training),
    *(late_leak, leak_after_warm_up, growing_buffer),
)


def play(habits, length, rng=None, script=None, pool="PTA"):
    """Each habit has a stack of its own, named after it. Blocks from before 0 are only freed."""
    rng, script, moves = rng or random.Random(0), script or Script(emit=["event"]), []
    for habit in habits:
        stack = script.stack([native(habit.__name__, offset=script.stacks)])
        for start, end, size in habit(rng, length, 1 << rng.randint(9, 20)):
            block = {"id": None, "size": None, "ptr": BASE, "pool": pool, "where": {}}
            moves += [(start, block, size, stack), (math.inf if end is None else end, block, 0, 0)]
    for time, block, size, stack in sorted(moves, key=lambda move: move[0]):
        if 0 <= time < length and size:
            address = BASE + script.blocks * 512
            block |= script.malloc(int(time * SECOND), address, size, pool, stack=stack)
        elif 0 <= time < length:
            script.free(int(time * SECOND), block)
    script.at(int(length * SECOND))
    return script


def growing_pool(used_per_tick):
    """The pool takes another segment from the driver every half second."""
    script = Script(emit=["event"])
    segments, tensors = script.stack([native("segment")]), script.stack([native("tensor")])
    used = 0
    for i in range(1, 41):
        time, total = i * SECOND // 2, i * MIB
        script.malloc(time, BASE + total, MIB, stack=segments)
        brief = script.malloc(time + 1, BASE, 64, "PTA", total=total, used=used + 64)
        script.free(time + 2, brief)
        if used_per_tick:
            used += used_per_tick
            attr = {"total": total, "used": used}
            script.malloc(time + 3, BASE + total, used_per_tick, "PTA", stack=tensors, **attr)
    return script


def workload(seed, leak=None):
    rng = random.Random(seed)
    habits = [requests, *rng.sample(HARMLESS, rng.randint(3, 6))]
    return play([*habits, leak] if leak else habits, rng.choice([10, 12, 30, 120, 3600]), rng)
