import itertools
import operator
import warnings

import numpy as np
import pytest

from guardcache._ops import UnsupportedCallError
from guardcache.backends.eager._lowering import lower
from tests.backends.builder import Builder, assert_identical

DTYPES = ["f2", "f4", "f8", ">f4", "c8", "i1", "i8", "?"]
REDUCTIONS = ["sum", "prod", "max", "min", "any", "all", "mean", "var", "std"]


def arrays(dtype):
    values = np.random.default_rng(0).normal(3, 9, (6, 7, 33)).astype(dtype)
    yield from (
        values,
        values.T,
        values[::2, ::-1, 1:],
        values[0, 0],
        values[:0],
        values[0, 0, 0, ...],
    )
    if values.dtype.kind == "f":
        limits = np.finfo(dtype)
        yield np.array(
            [[limits.max, -limits.max, 1], [np.nan, np.inf, 0], [limits.tiny, 0, 0]], dtype
        )
        yield np.array([limits.tiny, 0, 0], dtype)
        yield np.array([limits.max, limits.max], dtype)


def run_recording_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        return function(*args, **kwargs), [(w.category, str(w.message)) for w in caught]


def assert_same_as_numpy(function, array, *args, unknown_sizes=False, **kwargs):
    plain = getattr(np.ndarray, function) if isinstance(function, str) else function
    first, second = (array.copy("K") if function is operator.itruediv else array for _ in range(2))
    build = Builder(array, unknown_sizes=unknown_sizes)
    try:
        compiled = build.compile(build(function, *build.inputs, *args, **kwargs))
    except UnsupportedCallError:
        if array.ndim:  # NumPy lets a 0-d array have an axis 0, which the rules do not
            with pytest.raises((ValueError, TypeError, IndexError, OverflowError)):
                run_recording_warnings(plain, first, *args, **kwargs)
        return
    expected, expected_warnings = run_recording_warnings(plain, first, *args, **kwargs)
    actual, actual_warnings = run_recording_warnings(compiled, second)
    assert_identical(actual, expected)
    assert actual_warnings == expected_warnings


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_keep_their_bits_and_warnings(name, dtype):
    for array, axis in itertools.product(arrays(dtype), [None, 0, -1, (0, 2)]):
        assert_same_as_numpy(name, array, axis)
        assert_same_as_numpy(getattr(np, name), array, axis=axis, keepdims=True)
        if name in ("var", "std"):
            assert_same_as_numpy(name, array, axis, ddof=3)
        if name in ("sum", "prod", "mean"):
            assert_same_as_numpy(name, array, axis, np.complex128)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_averages_over_symbolic_axes_keep_their_bits_and_warnings(name, dtype):
    for array, axis in itertools.product(arrays(dtype), [None, 0, -1, (0, 2)]):
        for options in [{}, {"keepdims": True}] + [{"ddof": 1}, {"ddof": 3}] * (name != "mean"):
            assert_same_as_numpy(name, array, axis, unknown_sizes=True, **options)
    build = Builder(np.ones((4, 6), dtype), unknown_sizes=True)
    build(name, *build.inputs, axis=-1)
    assert name not in [statement.op.name for statement in lower(build.statements)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_other_wrappers_keep_their_bits(dtype):
    for array in arrays(dtype):
        assert_same_as_numpy(np.split, array, 3, axis=-1)
        assert_same_as_numpy(np.array_split, array, 4)
        assert_same_as_numpy(np.split, array, [4, 2])
        assert_same_as_numpy(np.reshape, array, -1)
        assert_same_as_numpy(np.swapaxes, array, 0, -1)
        for function in (np.transpose, np.ravel, np.argmax, np.cumsum, np.linalg.norm):
            assert_same_as_numpy(function, array)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [np.dot, np.outer])
def test_products_keep_their_bits(function, dtype):
    for array in arrays(dtype):
        vector = np.linspace(1, 2, 2 * (array.shape or (1,))[-1], dtype="f4")[::2]
        build = Builder(array, vector)
        compiled = build.compile(build(function, *build.inputs))
        actual, expected = (run_recording_warnings(f, array, vector) for f in (compiled, function))
        assert_identical(actual[0], expected[0])
        assert actual[1] == expected[1]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [operator.mul, operator.sub, operator.itruediv])
def test_arithmetic_with_numbers_keeps_its_bits(function, dtype):
    for array, number in itertools.product(arrays(dtype), [3, 0.1, -0.0, 1e-50, 1e50, 2**24 + 1]):
        assert_same_as_numpy(function, array, number)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_lowered_reduction_runs_no_python_of_numpy(name):
    build = Builder(np.ones((4, 6), np.float32))
    build(getattr(np, name), *build.inputs, axis=-1)
    for statement in lower(build.statements):
        assert isinstance(statement.op.function, np.ufunc | type(len))
