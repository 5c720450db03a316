"""How the cost of a hit and of an insert grows with the number of entries."""

import gc
import random
import time
import tracemalloc

import numpy as np

import guardcache
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode, NumPyArrayShapeMatchGuard, TypeMatchGuard

CALLS = 4000


def trivial(x, y):
    pass


def test_1000_entries_against_one(race, report):
    one, many = (guardcache.specialize(lambda request: trivial)(trivial) for _ in range(2))
    # Both sides go through 1,000 array objects, so that only the number of entries differs.
    order = random.Random(0).choices(range(1000), k=CALLS)
    base = np.ones(1002)
    alike, different = [base[:2] for _ in range(1000)], [base[: n + 2] for n in range(1000)]
    for x in different:
        many(x, base)
    names = {"one": one, "many": many, "y": base}
    names |= {"alike": [alike[n] for n in order], "different": [different[n] for n in order]}
    times = race(
        names,
        many="for x in different: many(x, y)",
        one="for x in alike: one(x, y)",
        loop="for x in alike: pass",
    )
    assert (guardcache.stats(many).misses, guardcache.stats(one).misses) == (1000, 1)
    times = {label: (times[label] - times["loop"]) / CALLS for label in ("many", "one")}
    ratio = times["many"] / times["one"]
    report("1,000 entries in random order, time against one", ratio, "at most 1.6", times)


def fill(count):
    cache, x = guardcache.CodeCache(max_entries=None), LocalVarExprNode("x")
    for n in range(count):
        guards = TypeMatchGuard(np.ndarray), NumPyArrayShapeMatchGuard([n, 8])
        cache.insert([GuardNode(guard, [x]) for guard in guards], n)
    return cache


def seconds_to_fill(count):
    gc.collect()
    started = time.process_time()
    cache = fill(count)
    seconds = time.process_time() - started
    assert guardcache.stats(cache).entries == count
    return seconds


def bytes_to_fill(count):
    tracemalloc.start()
    try:
        fill(count)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_10000_inserts_against_1000(benchmark, report):
    rounds = []
    benchmark.pedantic(lambda: rounds.append([*map(seconds_to_fill, (10_000, 1000))]), rounds=9)
    many, few = map(min, zip(*rounds, strict=True))
    times = {"10,000": many, "1,000": few}
    report("10,000 inserts, time against 1,000", many / few, "at most 15", times)
    ratio = bytes_to_fill(10_000) / bytes_to_fill(1000)
    report("10,000 inserts, memory against 1,000", ratio, "at most 15", {})
