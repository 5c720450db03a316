"""What a hit costs."""

import functools

import numpy as np

import guardcache
from guardcache.core import Resolver


def add(x, y):
    return x + y


def empty(x, y):
    pass


class Parameter:
    def __init__(self):
        self.value, self.step = np.ones(4), np.ones(4)


def update(parameters):
    for each in parameters:
        each.value = each.value + each.step


def test_hit_that_stores_to_many_objects(race, report):
    jitted = guardcache.jit(update)
    ours, theirs = ([Parameter() for _ in range(1000)] for _ in range(2))
    names = {"jitted": jitted, "update": update, "ours": ours, "theirs": theirs}
    names["look_up"] = Resolver(jitted)
    # The lookup is timed after a change to every object, as it is in a hit.
    times = race(
        names,
        jit="jitted(ours)",
        plain="update(theirs)",
        change="update(ours)",
        change_and_lookup="update(ours); look_up(ours)",
    )
    assert (guardcache.stats(jitted).misses, guardcache.stats(jitted).fallbacks) == (1, 0)
    run = times["jit"] - (times["change_and_lookup"] - times["change"])
    what = "a hit that stores to 1,000 objects, less its lookup, against plain"
    report(what, run / times["plain"], "at most 1.2", times)


def test_hit_on_two_arrays(race, report):
    jitted = guardcache.jit(add)
    names = {"jitted": jitted, "add": add, "empty": empty, "x": np.ones(4), "y": np.ones(4)}
    # The floor: a wrapper written in C that checks nothing.
    names["forward"] = functools.partial(add)
    times = race(
        names,
        jit="jitted(x, y)",
        partial="forward(x, y)",
        plain="add(x, y)",
        empty_call="empty(x, y)",
    )
    assert guardcache.stats(jitted).misses == 1
    added = (times["jit"] - times["plain"]) / times["empty_call"]
    report("cost that a hit on x + y adds, in empty calls", added, "at most 2.5", times)
