"""usage: random_graph.py SEED. Builds holders, and prints their bytes as seen from inside."""

import array
import collections
import functools
import gc
import json
import random
import sys

HOLDERS = 12
# From 3.14 every partial points to this, and the first to reach it would get it.
PLACEHOLDER = getattr(functools, "Placeholder", None)
ATTRIBUTES = ("left", "right", "extra")
dice = random.Random(int(sys.argv[1]))


class Node:
    def __init__(self, left, right):
        self.left, self.right = left, right


class Slotted:
    __slots__ = ("left", "right")

    def __init__(self, left, right):
        self.left, self.right = left, right


class Items(list):
    pass


def leaf():
    size = dice.choice([2, 5, 40, 700, 70_000 if dice.random() < 0.05 else 9])
    return dice.choice(
        [
            lambda: dice.getrandbits(size % 900 + 9) + 1000,
            lambda: -dice.getrandbits(40) - 1000,
            dice.random,
            lambda: complex(dice.random(), 1),
            lambda: dice.choice("xé語😀") * size,
            lambda: bytes(size),
        ]
    )()


def with_dict(left, right):
    node = Node(left, right)
    vars(node)
    node.extra = leaf()  # type: ignore[attr-defined]
    return node


def with_holes(members):
    table = {leaf(): member for member in members * 2}
    for key in list(table)[::3]:
        del table[key]
    return table


def shrunk_set(members):
    keys = [Node(member, None) for member in members]
    result = {*keys, leaf()}
    result.difference_update(keys[::4])
    return result


def rotated(members):
    ring = collections.deque(members * dice.choice([1, 50]))
    ring.rotate(dice.randrange(100))
    return ring


def build(depth, made):
    if made and dice.random() < 0.1:
        return dice.choice(made)
    if depth == 0 or dice.random() < 0.15:
        return dice.choice([leaf(), leaf(), bytearray(90), array.array("d", range(9)), None, 7])
    members = [build(depth - 1, made) for _ in range(dice.choice([2, 2, 3, 9]))]
    made.append(
        dice.choice(
            [
                lambda: members,
                lambda: tuple(members),
                lambda: Items(members),
                lambda: with_holes(members),
                lambda: collections.OrderedDict((leaf(), member) for member in members),
                lambda: shrunk_set(members),
                lambda: frozenset(Slotted(member, None) for member in members),
                lambda: rotated(members),
                lambda: Node(*members[:2]),
                lambda: with_dict(*members[:2]),
                lambda: Slotted(*members[:2]),
                lambda: functools.partial(Node, *members),
            ]
        )()
    )
    return made[-1]


def holder(earlier):
    """It has cycles, and refers to other holders, which keep what is theirs."""
    made: list = []
    top = [bytes(2000), *(build(4, made) for _ in range(4))]
    for each in made:
        if isinstance(each, list) and dice.random() < 0.3:
            each.append(dice.choice(made + earlier))
    return top


def is_everybodys(thing):
    return (
        isinstance(thing, (type, type(None)))
        or (isinstance(thing, int) and -5 <= thing <= 256)
        or (isinstance(thing, str) and thing in ATTRIBUTES)
    )


def measure(top, others):
    seen, total, waiting = {id(other) for other in others if other is not top}, 0, [top]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or is_everybodys(thing):
            continue
        seen.add(id(thing))
        total += sys.getsizeof(thing)
        inside = gc.get_referents(thing)
        if isinstance(thing, dict):
            inside += list(thing)
        if type(thing) is Node and sys.version_info >= (3, 11):
            inside = attributes(thing)
            total += 8 * len(inside) * (len(inside) > 1)
        waiting += inside
    return total


def attributes(node):
    """Its dict if it has one, and else the values, which asking for the dict would move."""
    return [vars(node)] if hasattr(node, "extra") else [node.left, node.right]


def main():
    holders: list = []
    for number in range(HOLDERS):
        holders.append(holder(holders))
        globals()[sys.intern(f"holder{number}")] = holders[-1]
    gc.collect()
    return {f"__main__.holder{n}": measure(top, holders) for n, top in enumerate(holders)}


answer = json.dumps(main())
print("ready", flush=True)
sys.stdin.readline()
print(answer, flush=True)
sys.stdin.readline()
