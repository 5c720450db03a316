import operator
import random

import pytest

from guardcache.sir import SymbolicSize
from guardcache.sir._oracle import Condition, DataDependentSizeError, SizeOracle
from guardcache.sir._sizes import evaluate

a, b = SymbolicSize.variable("s0"), SymbolicSize.variable("s1")
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (a + a, "2*s0"),
        (b // 2, "s1//2"),
        (3 - a, "-s0 + 3"),
        ((a + 1) * (a - 1), "s0*s0 - 1"),
        ((4 * a + b) // 2, "2*s0 + s1//2"),
        (6 * a * b // (2 * b), "3*s0"),
        (2 * ((a + 1) // 2), "2*((s0 + 1)//2)"),
    ],
)
def test_sizes_print_as_python(size, text):
    assert str(size) == text


def test_equal_polynomials_are_one_value():
    assert {a * (b + 1), a + b * a} == {a * b + a}
    assert type(a - a) is int
    assert 2 * a % 2 == 0


def random_size(rng, values, depth=3):
    """A size, and its value by plain integer arithmetic."""
    if depth == 0:
        leaf = rng.choice([a, b, rng.randint(-3, 4)])
        return leaf, evaluate(leaf, values)
    (left, x), (right, y) = (random_size(rng, values, rng.randrange(depth)) for _ in range(2))
    combine = rng.choice(ARITHMETIC if y else ARITHMETIC[:3])
    return combine(left, right), combine(x, y)


def test_simplification_and_the_oracle_agree_with_integers():
    rng = random.Random(0)
    for _ in range(2000):
        oracle = SizeOracle()
        oracle.new_variable(rng.randint(2, 5))
        oracle.new_variable(rng.randint(-4, 4), minimum=None)
        (left, x), (right, y) = (random_size(rng, oracle.values) for _ in range(2))
        assert evaluate(left, oracle.values) == x
        assert oracle.equal(left, right) == (x == y)
        assert oracle.at_least(left, right) == (x >= y)


def test_the_oracle_records_only_what_the_minimums_do_not_imply():
    oracle = SizeOracle()
    size = oracle.new_variable(5)
    assert not oracle.equal(size, 1)
    assert oracle.at_least(size // 2, 1)
    assert oracle.conditions == []
    assert not oracle.at_least(size, 8)
    assert oracle.specialize(size) == oracle.specialize(size) == 5
    assert oracle.conditions == [Condition(size, "<", 8), Condition(size, "==", 5)]


def test_the_oracle_does_not_guess_an_unknown_size():
    oracle, unknown = SizeOracle(), SymbolicSize.unknown()
    assert oracle.at_least(unknown, 0)
    with pytest.raises(DataDependentSizeError):
        oracle.equal(unknown, 1)
