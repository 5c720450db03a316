"""Loops and branches on contents, in the style of scientific kernels."""

from tests.fuzz.grammar import Language


def each(choices):
    return choices.split(" | ")


PRELUDE = """
import math
import numpy as np

n, rate, size, seed, dtype, raised = 10, 0.5, 10, 0, float, 0
SHIFTS = ((0, 1), (1, 0), (-1, 2))

def clipped(value, most=1):
    if value > most:
        return most
    return value

def first_above(x, least):
    for at, value in enumerate(x):
        if value > least:
            return at
    return -1

def ordered(a, b):
    return (a, b) if a < b else (b, a)
"""

# `fuel` bounds the rounds of every `while`, and `%` the size of `k`.
FUNCTION = """
def function(x, y, a, where, n, rate):
    i, j, k, s, t, fuel, z = 0, 1, 2, 0, 1.0, 30, x * 2
{body}
    return {result}, {R}
"""

LEAVES = {
    "I": each("i | j | k | 0 | 1 | 3 | -1 | n"),
    "N": each("s | t | rate | i | k | 0 | 2 | 0.5 | x[i] | y[j] | a[i, j] | z[0]"),
    "A": each("x | y | z | a[i] | a[:, j]"),
    "C": each("x[i] > 0 | s < t | i < j | k % 2 | y[j] > x[i] | n > 5 | i == 3 | t"),
    "L": each("range(n) | range(len(x)) | range(i) | range(i, len(y)) | range(2) | range(9)"),
    "R": each("s | t | k | i | z | (s, t, k) | (i, j, z) | None"),
    "J": each("break | continue | pass"),
    "S": each(
        "s = {N} | s += {N} | t = {N} | t *= {N} | k = {I} % 7 | k += 1 | s, t = t, s"
        " | x[{I}] = {N} | y[{I}] += {N} | a[{I}, {I}] -= {N} | z = {A} | z += {A} | x, y = y, x"
        " | x[:] = {A} | a[{I}] = {A} | x[1:] += x[:-1] | y[:i] -= {N} * x[:i] | z = {A}.copy()"
        " | a[i, j:] *= {N} | x[x > {N}] = {N} | s, t = ordered({N}, {N}) | where[{I}] = {I} % 5"
    ),
}

BRANCHES = {
    "I": each(
        "({I} + 1) | ({I} - {I}) | ({I} * 3 % 8) | ({I} // 2) | where[{I}] | min({I}, 5)"
        " | max({I}, {I}) | abs({I}) | ({I} if {C} else {I}) | first_above({A}, {N})"
        " | {A}.argmax() | int({C}) | (2 ** ({I} % 3)) | ({I} & 3) | (len(x) - 1 - {I})"
    ),
    "N": each(
        "({N} + {N}) | ({N} - {N}) | ({N} * {N} % 7) | ({N} / {N}) | (-{N}) | abs({N}) | {I}"
        " | {A}[{I}] | {A}.sum() | {A}[:{I}].sum() | ({A} @ {A}) | (x[:i] @ a[:i, j]) | float({N})"
        " | max({N}, {N}) | min({N}, {N}) | clipped({N}) | ({N} if {C} else {N}) | np.sqrt({I})"
        " | math.sqrt({N}) | np.tanh({N}) | (0.5 ** {I}) | ((-1) ** {I}) | {A}[{I}:].max()"
        " | ({N} or {N}) | sum(x[m] * m for m in {L}) | sum({A}) | max({A}) | SHIFTS[{I} % 3][1]"
        " | complex({N}, 1).imag | len(x[x > {N}]) | np.array([{N}, {N}]).sum()"
    ),
    "A": each(
        "({A} + {A}) | ({A} * {N}) | np.tanh({A}) | {A}[::-1] | np.where({A} > {N}, {A}, {N})"
        " | ({A} if {C} else {A}) | np.roll({A}, {I}) | (a @ {A}) | np.full(len(x), {N})"
        " | {A}[where] | np.array([x[m] + {N} for m in range(len(x))])"
    ),
    "C": each(
        "({N} > {N}) | ({I} <= {I}) | ({C} and {C}) | ({C} or {C}) | (not {C}) | ({I} in (1, 4))"
        " | (0 < {N} < 2) | ({A} > {N}).any() | any(v > {N} for v in {A}) | all({A} > -2)"
    ),
    "L": each(
        "range({I} % 12) | range({I} % 4, len(x)) | range(len(x) - 1, {I} % 5, -1)"
        " | range(0, n, 3) | reversed(range(n)) | range(1, len(y) - 1)"
    ),
    "S": [
        *each("for i in {L}:{B} | for j in {L}:{B} | if {C}:{B} | if {C}:{B}\nelse:{B}") * 2,
        *each("for t in {A}:{B} | for i, s in enumerate({A}):{B} | for s, t in zip(x, {A}):{B}"),
        "for z in a:{B}",
        "for i in {L}:{B}\n    if {C}:\n        {J}{B}",
        "for j in {L}:\n    if {C}:\n        break{B}\nelse:{B}",
        "for i in {L}:\n    last = {N}{B}\ns = last",
        "while fuel > 0 and {C}:\n    fuel -= 1{B}",
        "while True:\n    fuel -= 1{B}\n    if fuel < 0 or {C}:\n        break",
        "if {C} and {C}:\n    return {A}, {R}",
        "if {C} and {C}:\n    raise ValueError('bad', {I})",
        "assert {C} or {C} or {C}, 'no'",
        "try:{B}\nexcept (IndexError, ZeroDivisionError):{B}",
    ],
}

CHANGES = {
    "": each("seed += 1 | seed = 0 | pass"),
    r"\bn\b": each("n = 0 | n = 1 | n = 9 | n = 10 | n = 13"),
    "rate": each("rate = 0.0 | rate = -1.5 | rate = 2"),
    "x": each("size = 9 | size = 10 | size = 12 | dtype = np.float32 | dtype = float"),
}

CALL = """
rng = np.random.default_rng(seed)
x, y, a = (rng.normal(size=shape).astype(dtype) for shape in (size, size, (size, size)))
where = rng.integers(size, size=size)
try:
    outcome = function(x, y, a, where, n, rate)
except Exception as error:
    outcome, raised = (type(error), str(error)), raised + 1
seen = outcome, x, y, a, where
"""

LOOPS = Language(PRELUDE, FUNCTION, LEAVES, BRANCHES, CHANGES, CALL)
