"""Steady holders among threads that allocate and free without pause, from the same size classes.

The first line on standard input starts the threads.
"""

import collections
import itertools
import sys
import threading


class Session:
    def __init__(self, number):
        self.history = [f"turn {number} {turn}" for turn in range(5)]


class InRing:
    def __init__(self, number):
        self.pair = (float(number), 1)


class InCache:
    def __init__(self, number):
        self.texts = [b"%d bytes" % number]


class Pinned:
    def __init__(self):
        self.data = bytearray(1000)


class Engine:
    def __init__(self):
        self.sessions = {f"user {number}": Session(number) for number in range(200)}


engine = Engine()
steady = collections.deque((10**9 + number, number / 3) for number in range(500))
# Its table is replaced again and again, but these members stay.
mixed: dict = {number: Pinned() for number in range(100)}
ring: collections.deque = collections.deque(maxlen=400)
cache: dict = {}
growing: list = []


def fill_ring():
    for number in itertools.count():
        ring.append(InRing(number))


def fill_cache():
    for number in itertools.count():
        cache[number] = InCache(number)
        cache.pop(number - 400, None)
        mixed[-1000 - number] = None
        del mixed[-1000 - number]


def borrow():
    """Uses the steady objects, and makes short-lived containers that look like theirs."""
    while True:
        for session in engine.sessions.values():
            copies = {turn: [turn, session] for turn in session.history}
            growing.append(complex(len(copies)))
            if len(growing) > 1000:
                growing.clear()


sys.setswitchinterval(1e-4)
print("ready", flush=True)
sys.stdin.readline()
for work in (fill_ring, fill_cache, borrow):
    threading.Thread(target=work, daemon=True).start()
print("churning", flush=True)
sys.stdin.readline()
