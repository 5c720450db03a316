"""A key's own `__eq__` runs as often as in plain Python: never in a translation or a guard."""

import collections
import enum
import random

import numpy as np
import pytest

import guardcache
from guardcache import explain, jit, stats
from guardcache.core.reflection import meets_own_eq

COMPARED = []


class Rival:
    """Has the hash of another key, and is not equal to it."""

    def __init__(self, key):
        self.hash = hash(key)

    def __hash__(self):
        return self.hash

    def __eq__(self, other):
        COMPARED.append(other)
        return False


class Holder:
    name = "of the class"


def holder_of(keys):
    holder = Holder()
    vars(holder).update(dict.fromkeys(keys))
    return holder


def comparisons(function, *args):
    COMPARED.clear()
    return function(*args), len(COMPARED)


@pytest.mark.parametrize(
    ("function", "make", "rival"),
    [
        (lambda table: "a" in table, dict.fromkeys, Rival("a")),
        (lambda table: table.get(7, 0), dict.fromkeys, Rival(7)),
        (lambda table: table.pop("a", 0), dict.fromkeys, Rival("a")),
        (lambda table: ("a", 1) in table, dict.fromkeys, (Rival("a"), 1)),
        (lambda table: "a" in table, collections.OrderedDict.fromkeys, Rival("a")),
        (lambda table: "a" in table, set, Rival("a")),
        (lambda table: 7 in table, frozenset, Rival(7)),
        (lambda holder: getattr(holder, "name", 0), holder_of, Rival("name")),
    ],
)
def test_a_stored_key_is_compared_as_often_as_in_python(function, make, rival):
    f, innocent = jit(function), make(["b", Rival("c")])
    for _ in range(10):
        assert comparisons(f, innocent) == (function(innocent), 0)
    assert (stats(f).hits, stats(f).breaks) == (9, 0)
    table = make([rival])
    expected = comparisons(function, table)
    assert expected[1] > 0
    for _ in range(10):
        assert comparisons(f, table) == expected
    (found,) = explain(f).breaks
    assert "user code" in found.reason or "__eq__" in found.reason


@pytest.mark.parametrize("make", [dict.fromkeys, set])
@pytest.mark.parametrize("size", [5, 100, 1000, 70_000])
def test_the_probe_meets_the_keys_that_a_lookup_does(make, size):
    choices = random.Random(size)
    numbers = [choices.getrandbits(40) << choices.choice([0, 20]) for _ in range(size)]
    table = make(Rival(n) if at % 2 else n for at, n in enumerate(numbers))
    for key in choices.sample(list(table), size // 3):
        table.pop(key) if make is not set else table.remove(key)
    for key in [*numbers[:500], *range(50)]:
        assert meets_own_eq(table, key) == bool(comparisons(table.__contains__, key)[1])


def test_keys_that_inherit_a_builtin_eq_are_captured(captures):
    color = enum.StrEnum("Color", ["red"])
    captures(lambda table: np.ones(2) + table["red"] + table[3], [{color.red: 1, np.int64(3): 2}])


def test_a_program_that_asks_a_set_can_be_saved(tmp_path):
    f = jit(lambda x, flags: x + ("a" in flags))
    f(np.ones(2), {"a"})
    guardcache.save({"f": f}, tmp_path / "f.zip")
    assert guardcache.load(tmp_path / "f.zip").function("f")(np.ones(2), {"a", "b"}).tolist() == [
        2,
        2,
    ]
