"""Ways to write a loop that take more than a body and a range to capture."""

import cmath
import itertools
import math

import numpy as np

from tests.executor.blocks.programs import MATRIX, SIGNS, numbers

IDIOMS = {}


def idiom(*argument_sets):
    def register(function):
        IDIOMS[function.__name__] = function, argument_sets
        return function

    return register


@idiom(*SIGNS)
def number_becomes_array(x):
    total = 0
    for i in range(len(x)):
        total = total + x * i
    return total


@idiom(*SIGNS)
def none_at_first(x):
    last = None
    while True:
        x = np.cos(x)
        if last is not None and abs(x[0] - last) < 1e-6:
            return x
        last = x[0]


@idiom(*SIGNS)
def functions_of_the_index(x):
    total = 0
    for k in range(len(x)):
        total += (-1) ** k / 2 ** (k - 3) + np.sqrt(k + 1) + math.gcd(k, 6) + pow(x[k], 2)
        total += cmath.exp(complex(0, k)).real
    return total


@idiom(*SIGNS)
def accumulating_builtins(x):
    squares = sum(value * value for value in x if value > 0)
    nearest = min(abs(x[i] - x[i - 1]) for i in range(1, len(x)))
    pairs = sum((x[i] * x[j] for i in range(len(x)) for j in range(i)), 0.5)
    return squares, nearest, pairs, max(x), sum(map(abs, x))


@idiom(*SIGNS)
def searching_builtins(x):
    return any(value < 0 for value in x), all(x[:3] > 0)


@idiom((MATRIX @ MATRIX.T,))
def sums_in_a_nest(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - sum(low[i, k] * low[j, k] for k in range(j))
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    return low


@idiom((numbers(3, 4),), (numbers(5, 2),))
def products_of_ranges(a):
    total = 0
    for i, j in np.ndindex(a.shape):
        a[i, j] += total
        total += i - j
    for (i, j), value in np.ndenumerate(a):
        total = total / 2 + value * i + j
    for i, j, k in itertools.product(range(1, len(a)), range(9, 0, -2), range(2)):
        total = total / 2 + a[i, k] * j
    return total


@idiom(*SIGNS)
def ranges_with_steps(x):
    total = 0
    for i, value in zip(range(3, 40, 4), x):  # noqa: B905
        total = total / 2 + i * value
    for i in reversed(range(1, len(x), 2)):
        total = total / 2 + x[i]
    return total


@idiom(*SIGNS)
def comparisons_of_tuples(x):
    for i in range(len(x)):
        if (i % 3, i // 3) != (0, 1) and i not in (2, 7) and x[i] not in [1.0]:
            x[i] = i


@idiom((numbers(3), {"w": numbers(3)}, [numbers(3)]))
def updates_in_place(x, table, rows):
    for _ in range(300):
        table["w"] -= x
        rows[0] += table["w"]


@idiom((numbers(12, 3),))
def numbers_in_an_inner_loop(a):
    for i in range(len(a)):
        z = complex(i / 9, 0.1)
        for count in range(20):  # noqa: B007
            z = z * z + 0.2
            if abs(z) > 2:
                break
        a[i] = count


@idiom((numbers(4, 5),))
def assigns_a_shape(a):
    flat = a * 2
    flat.shape = -1
    for i in range(len(flat)):
        flat[i] += i
    return flat
