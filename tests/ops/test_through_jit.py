"""Operators that need more than a meta rule to be captured, as programs call them."""

import math

import numpy as np
import pytest

import guardcache
from tests.conftest import assert_same, run_both

X = np.random.default_rng(0).normal(size=(4, 4))


def add_a_list(x):
    x += [1, 2, 3, 4]
    return np.dot(x, [1, 2, 3, 4])


def scatter(x):
    total = np.ndarray((3,), dtype=x.dtype)
    total[:] = 0
    np.add.at(total, [0, 0, 2, 1], x[0])
    np.fill_diagonal(x, total[0])
    return total


def update_a_selection(x):
    positive = x > 0
    x[positive] += (2 * x)[positive] * x[positive]
    return np.zeros(np.sum(positive)), x[positive].reshape(-1, 1)


def factorise(x):
    q, r = np.linalg.qr(x)
    symmetric = np.linalg.eigh(x + x.T)
    return q @ r, symmetric.eigenvalues, symmetric, np.linalg.svd(x)[1], np.linalg.slogdet(x).sign


def shift_the_diagonal(x):
    x.flat[:: len(x) + 1] += 2
    return x.T.flat[[1, 5]], x.flat[3], x.T.flags.c_contiguous, list(x[0].flat[:2])


PROGRAMS = {
    "flat": shift_the_diagonal,
    "extremes": lambda x: max(x[0, 0], x[0, 1]) - min(x[1, 0], x[1, 1], x.mean()),
    "lists": add_a_list,
    "scatter": scatter,
    "unknown sizes": update_a_selection,
    "named tuples": factorise,
    "mgrid": lambda x: np.mgrid[0 : x.shape[0], 0:1:4j] * x,
    "ogrid": lambda x: sum(np.ogrid[:4, :4]) * x,
    "memory": lambda x: (x.nbytes, x.T.strides, x[0, 0].strides, x.view(np.int32)),
    "complex": lambda x: (abs(x + 1j * x.T), (x[0, 0] * 2j).conjugate(), np.fft.rfft2(x).imag),
    "types": lambda x: +x if np.iscomplexobj(x) or np.can_cast(x.dtype, "f4") else -x,
    "histogram": lambda x: np.histogram(x, 5, weights=x)[0] / np.histogram(x, 5)[1][1:],
    "unique": lambda x: np.unique(x.round(), return_counts=True),
    "math": lambda x: x * math.sqrt(abs(x[0, 0])) + math.floor(x.max()) + round(x.min()),
    "kinds": lambda x: [(np.isscalar(v), np.iterable(v)) for v in (x, x[0, 0], [x], 2, "a")],
    "tolist": lambda x: sum(x[0].tolist()[:1]) * x,
    "masked sum": lambda x: x.sum(axis=0, where=x > 0, initial=1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_is_captured(name, captures):
    captures(PROGRAMS[name], (X,), (X.astype(np.float32),), (-X,))


def two_dots(x, out):
    first = np.dot(x, x, out=out)
    return x.dot(2 * x, out) - first


@pytest.mark.parametrize(
    ("function", "args", "reason"),
    [
        (two_dots, (np.ones(3), np.zeros(())), "a scalar, and not `out`"),
        (lambda x, out: x.min(None, out), (np.True_, np.zeros(())), "a scalar, and not `out`"),
        (lambda items: type(np.diff(items, 0)).__name__, ([1, 2],), "returned as it is"),
        (lambda x: np.dot(x, []).dtype, (np.arange(0),), "empty"),
        (lambda x: np.inner((), x).dtype, (np.arange(0),), "empty"),
        (lambda x: np.vdot(x, [[]]).dtype, (np.arange(0),), "empty"),
    ],
)
def test_a_call_in_which_numpy_departs_from_its_rule(function, args, reason):
    wrapper = guardcache.jit(function)
    for _ in range(2):
        run_both(function, wrapper, args)
    assert reason in guardcache.explain(wrapper).breaks[0].reason


@pytest.mark.parametrize("make", [np.tri, np.hanning, np.arange, np.diag_indices, np.triu_indices])
def test_a_range_at_the_end_of_int64(make):
    """NumPy makes it empty, or raises."""

    def shape(n):
        made = make(n)
        return (made[0] if isinstance(made, tuple) else made).shape

    def outcome(function, n):
        try:
            return function(n)
        except (MemoryError, ValueError) as error:
            return type(error)

    wrapper = guardcache.jit(shape, dynamic=True)
    for n in (3, 3, 2**63 - 1, 2**63):
        assert outcome(wrapper, n) == outcome(shape, n)
    assert guardcache.stats(wrapper).hits >= 1


def test_special_functions_are_captured(captures):
    special = pytest.importorskip("scipy.special")
    captures(lambda x: special.erf(x) * special.xlogy(x, 2), (X,), (X.astype(np.float32),))


def test_a_ufunc_made_from_python_is_not_run_while_translating():
    calls = []
    ufunc = np.frompyfunc(calls.append, 1, 1)
    wrapper = guardcache.jit(lambda x: ufunc(x[0, 0]))
    wrapper(X)
    assert calls == [X[0, 0]]
    assert "no rule" in str(guardcache.explain(wrapper))


def test_a_question_about_the_type_of_a_number_leaves_it_dynamic():
    wrapper = guardcache.jit(lambda x, n: x * (np.ndim(n) + np.isscalar(n) + n), dynamic=True)
    for number in (2.5, 3.5, 4.5):
        assert_same(wrapper(X, number), X * (1 + number))
    assert guardcache.stats(wrapper).hits == 2


def test_the_flags_of_an_argument_are_guarded():
    wrapper = guardcache.jit(lambda x: x + 1 if x.flags.c_contiguous else x - 1, fullgraph=True)
    for _ in range(2):
        assert_same(wrapper(X), X + 1)
        assert_same(wrapper(X.T), X.T - 1)
    assert guardcache.stats(wrapper).hits == 2


def test_flat_and_flags_can_be_handed_to_plain_python():
    def freeze(x):
        x.flags.writeable = False
        return list(x.flat), x.flags.writeable, x.flags["OWNDATA"], len(x.flat), next(x.flat)

    assert_same(guardcache.jit(freeze)(X.copy()), freeze(X.copy()))
