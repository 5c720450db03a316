"""What the oracle answers without a condition holds for every value of the variables."""

import itertools
import operator
import random

from guardcache.sir._oracle import SizeOracle
from guardcache.sir._sizes import evaluate


def test_a_half_needs_no_condition():
    oracle = SizeOracle()
    size = oracle.new_variable(9)
    assert oracle.at_least(size, size // 2 + 1)
    assert not oracle.conditions
    assert oracle.at_least(size, size // 2 + 2)
    assert len(oracle.conditions) == 1


def test_answers_without_conditions_always_hold():
    rng, proved = random.Random(0), 0

    def expression(leaves, depth):
        if not depth:
            return rng.choice(leaves)
        left = expression(leaves, depth - 1)
        if rng.random() < 0.4:
            return rng.choice([operator.floordiv, operator.mod])(left, rng.choice([2, 3, -2]))
        combine = rng.choice([operator.add, operator.sub, operator.mul])
        return combine(left, expression(leaves, depth - 1))

    for _ in range(400):
        oracle = SizeOracle()
        leaves = [oracle.new_variable(5), oracle.new_variable(3, minimum=None), 1, 2]
        size, bound = expression(leaves, rng.randint(1, 3)), rng.randint(-2, 3)
        answer = oracle.at_least(size, bound)
        if not oracle.conditions and not isinstance(size, int):
            proved += 1
            for s0, s1 in itertools.product(range(2, 9), range(-4, 5)):
                assert (evaluate(size, {"s0": s0, "s1": s1}) >= bound) == answer, (size, bound)
    assert proved > 50


def test_a_size_has_the_example_of_its_call():
    oracle = SizeOracle()
    assert (oracle.new_variable(9) // 2 * oracle.new_variable(3)).example == 12
