"""Unchanged NumPy code on a million elements, against plain NumPy. Conversion is included."""

import numpy as np
import pytest

import guardcache


def stencil(a, b):
    """One step of the heat equation, there and back."""
    b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
    a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return a


def chain(a, b):
    """A Lennard-Jones potential with a cutoff."""
    squared = a * a + b * b + 0.5
    sixth = 1 / (squared * squared * squared)
    return np.where(squared < 2, 4 * (sixth * sixth - sixth), 0)


@pytest.mark.parametrize("backend", ["jax", "inductor"])
@pytest.mark.parametrize("plain", [stencil, chain])
def test_a_million_elements_against_numpy(race, report, plain, backend):
    a, b = np.random.default_rng(0).random((2, 1000, 1000))
    ours = guardcache.jit(plain, backend=backend, fullgraph=True)
    np.testing.assert_allclose(ours(a.copy(), b.copy()), plain(a.copy(), b.copy()), atol=1e-12)
    names = {"ours": ours, "plain": plain, "a": a.copy(), "b": b.copy()}
    times = race(names, jit="ours(a, b)", numpy="plain(a, b)")
    assert guardcache.stats(ours).misses == 1
    assert "in NumPy" not in str(guardcache.explain(ours))
    what = f"{plain.__name__} on {backend}, speed against NumPy"
    report(what, times["numpy"] / times["jit"], "at least 2 on one of the four", times)
