"""Sizes that depend on array contents, and the text of a graph."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.ops.test_primitives import graph_of

X = np.arange(8.0)


def unknowns(graph):
    metas = [symbol.meta for each in graph.statements for symbol in each.outputs if symbol.meta]
    return {str(size) for meta in metas for size in meta.shape if not isinstance(size, int)}


def unrelated_store(x, y, k, mask):
    own, scratch = x > 2, np.zeros(3)
    first = x[own]
    scratch[0] = 1
    y[0] = 1
    return first + y[own]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, k, mask: x[:k] * y[:k],
        lambda x, y, k, mask: x[: k + 1] * y[: k + 1],
        lambda x, y, k, mask: x[mask] + y[mask],
        lambda x, y, k, mask: x[x > 2] + y[x > 2],
        lambda x, y, k, mask: x[~mask] + np.flatnonzero(~mask) + np.where(~mask)[0],
        lambda x, y, k, mask: np.zeros(k) + np.ones(k),
        unrelated_store,
    ],
)
def test_equal_unknowns_are_one(function):
    assert unknowns(graph_of(function, X, X.copy(), np.int64(3), X > 4)) == {"u0"}


@pytest.mark.parametrize(
    "change",
    [
        "mask[0] = True",
        "mask[::2][0] = True",
        "np.logical_not(mask, out=mask)",
        "mask.view(np.uint8).fill(1)",
    ],
)
@pytest.mark.parametrize("origin", ["given", "x > 4"])
def test_a_changed_mask_has_another_count(origin, change):
    scope = {"np": np}
    lines = [f"mask = {origin}", "a = x[mask]", change, "return a, x[mask] + x[mask]"]
    exec("def f(x, given):\n    " + "\n    ".join(lines), scope)
    graph = graph_of(scope["f"], X, X > 4)
    assert [str(each.meta) for each in graph.outputs] == ["float64[u0]", "float64[u1]"]


def through_another_input(x, mask, k):
    before = x[mask]
    k[...] = 1  # no guard says that two inputs do not overlap
    return before, x[mask]


def changed_bound(x, mask, k):
    before = x[:k]
    k += 1
    return before, x[:k]


def changed_source(x, mask, k):
    y = x.copy()
    before = x[y > 2]
    y *= 2
    return before, x[y > 2]


def changed_twin(x, mask, k):
    one, other = x > 2, x > 2
    one[0], other[7] = True, False
    return x[one], x[other]


@pytest.mark.parametrize(
    "function",
    [
        *(through_another_input, changed_bound, changed_source, changed_twin),
        lambda x, mask, k: (x[:k], x[k:]),
        lambda x, mask, k: (x[:k], x[1:][:k]),
        lambda x, mask, k: (x[x > 2], x[x > 3]),
    ],
)
def test_unknowns_that_may_differ_stay_apart(function):
    assert unknowns(graph_of(function, X, X > 4, np.array(3))) == {"u0", "u1"}


PROGRAM = """
import sys, numpy as np, guardcache
from guardcache.sir import SymbolicSize

@guardcache.custom_op("text::some(Tensor x) -> Tensor")
def some(x):
    return x[x > 0]

some.register_meta(lambda x: guardcache.sir.MetaInfo((SymbolicSize.unknown(),), x.dtype))

class Box: pass
FROZEN = frozenset("xyz")

def f(x, log):
    box = Box()
    box.make = lambda: x
    log.append((box, {"a", "b", "c"}, FROZEN, {"k": {"p", "q", "r"}}))
    return np.concatenate([x[x > 1], np.unique(x), some(x)]), np.mgrid[0:2, 0:2]

for _ in range(int(sys.argv[1])):
    SymbolicSize.unknown()
jitted = guardcache.jit(f, fullgraph=True)
jitted(np.arange(4.0), [])
print(guardcache.explain(jitted).entries[0].sir)
"""


def test_the_text_is_the_same_in_every_process():
    texts = {
        subprocess.check_output(
            [sys.executable, "-c", PROGRAM, seed],
            env=os.environ | {"PYTHONHASHSEED": seed},
            text=True,
        )
        for seed in ("0", "9", "98")
    }
    (text,) = texts
    assert "u0 + u1 + u2" in text
    assert "0x" not in text
