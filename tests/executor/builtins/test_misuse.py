"""What plain Python rejects is rejected under jit, with the same error."""

import re

import numpy as np
import pytest

from guardcache import jit, stats


class Endless:
    def __len__(self):
        return 2**70


class Base:
    def name(self):
        return "base"


class Derived(Base):
    def starred(*args):
        return super().name()

    def nested(self):
        return (lambda: super().name())()


def put_keys_back(table):
    for key in table:
        table[key] = table.pop(key)


@pytest.mark.parametrize(
    ("function", "make", "error"),
    [
        (put_keys_back, lambda: {1: 1}, RuntimeError),
        (lambda key: put_keys_back({key: 1}), lambda: 1, RuntimeError),
        (lambda items: tuple.count(items, 1), lambda: [1], TypeError),
        (lambda items: list.index(items, 1), lambda: (1,), TypeError),
        (lambda items: list.count(items, 1), lambda: {1: 1}, TypeError),
        (lambda dtype: list(reversed(dtype)), lambda: np.dtype("f4"), TypeError),
        (Derived.starred, Derived, RuntimeError),
        (Derived.nested, Derived, RuntimeError),
        (lambda sized: len(sized), Endless, OverflowError),
        (lambda x: (x, 1) == (x + 1,), lambda: np.ones(2), ValueError),
    ],
)
def test_the_plain_error_is_raised(function, make, error):
    with pytest.raises(error) as plain:
        function(make())
    with pytest.raises(error, match=re.escape(str(plain.value))):
        jit(function)(make())


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda items, n: items.insert(n, 0), OverflowError),
        (lambda items, n: [1].insert(-n, 0), OverflowError),
        (lambda items, n: items.insert(n / 2, 0), TypeError),
        (lambda items, n: [] * n, OverflowError),
        (lambda items, n: -n * items, OverflowError),
        (lambda items, n: items[:: n - n], ValueError),
        (lambda items, n: super(Base, n), TypeError),
        (lambda items, n: super(Base, int), TypeError),
    ],
)
def test_the_error_comes_after_earlier_updates(misuse, error):
    def function(x, items, n):
        x += 1
        misuse(items, n)
        return tuple(items)

    wrapper, x = jit(function), np.zeros(1)
    for calls, each in enumerate((function, wrapper, wrapper), 1):
        with pytest.raises(error):
            each(x, [2, 1], 2**70)
        assert x[0] == calls
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)


def test_a_huge_int_as_the_direction_of_a_sort():
    def outcome(function):
        try:
            return function([1, 2], 2**70)
        except OverflowError as error:  # before 3.12
            return str(error)

    def function(items, n):
        return sorted(items, reverse=n)

    assert outcome(jit(function)) == outcome(function)


def test_another_dict_may_shrink_during_a_loop(captures):
    def f(table, other):
        return np.array([other.pop(key) for key in table])

    captures(f, ({1: 1, 2: 2}, {1: 3, 2: 4}))


def test_sequences_of_different_lengths_are_unequal(captures):
    captures(lambda a, b: np.array([a == b, a != b]), ((1, 2), (1,)), ([1, 2], [1]), ((1,), (1,)))
