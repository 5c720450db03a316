"""What plain Python rejects is rejected under jit, with the same error."""

import re

import numpy as np
import pytest

from guardcache import jit


class Endless:
    def __len__(self):
        return 2**70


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
        (lambda sized: len(sized), Endless, OverflowError),
        (lambda x: (x, 1) == (x + 1,), lambda: np.ones(2), ValueError),
    ],
)
def test_the_plain_error_is_raised(function, make, error):
    with pytest.raises(error) as plain:
        function(make())
    with pytest.raises(error, match=re.escape(str(plain.value))):
        jit(function)(make())


def test_another_dict_may_shrink_during_a_loop(captures):
    def f(table, other):
        return np.array([other.pop(key) for key in table])

    captures(f, ({1: 1, 2: 2}, {1: 3, 2: 4}))


def test_sequences_of_different_lengths_are_unequal(captures):
    captures(lambda a, b: np.array([a == b, a != b]), ((1, 2), (1,)), ([1, 2], [1]), ((1,), (1,)))
