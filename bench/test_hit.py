"""What a hit costs."""

import functools

import numpy as np

import guardcache


def add(x, y):
    return x + y


def empty(x, y):
    pass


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
