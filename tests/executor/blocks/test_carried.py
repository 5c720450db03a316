"""The default backend shares variables among carried values, so these programs tangle them."""

import random

import numpy as np
import pytest

import guardcache

STORES = ["N = N", "N = N", "N += E", "N -= E", "N = E", "N, N = E, N"]
EXPRESSIONS = ["N", "a[i % 9] + N", "(N - N) % 5", "max(N, N) % 7", "N * 2 % 3 + 1"]
HEADS = ["for i in range(9):", "for i in range(int(E) % 3, int(E) % 4):", "if E > N:"]


def lines_of(rng, depth):
    for _ in range(rng.randint(2, 4)):
        if depth and rng.random() < 0.35:
            yield rng.choice(HEADS)
            yield from ("    " + line for line in lines_of(rng, depth - 1))
        else:
            yield rng.choice(STORES)


def source_of(seed):
    rng = random.Random(seed)
    body = "".join(f"        {line}\n" for line in lines_of(rng, 2))
    for letter, choices in ("E", EXPRESSIONS), ("N", "stu"):
        while letter in body:
            body = body.replace(letter, rng.choice(choices), 1)
    head = "def f(a):\n    s, t, u = a[0], a[1], a[2]\n    for i in range(10):\n"
    return f"{head}{body}    return s, t, u"


def test_an_update_that_reads_the_variable_which_it_is_then_copied_to(captures):
    def f(a):
        s, t = 0.0, a[0]
        for i in range(len(a)):
            t += a[i] + s
            s = t
        return s

    captures(f, (np.arange(1.0, 11),))


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_recurrences(first):
    a = np.arange(1.0, 10)
    for source in map(source_of, range(first, first + 40)):
        exec(source, names := {})
        assert guardcache.jit(names["f"], fullgraph=True)(a) == names["f"](a), source
