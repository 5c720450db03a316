"""What is particular to the `"jax"` backend. `test_frameworks` covers what the backends share."""

import gc

import numpy as np
import pytest

from guardcache import explain, jit, stats
from tests.backends.test_frameworks import check, grid
from tests.conftest import assert_same

jax = pytest.importorskip("jax")


def test_64_bits_hold_for_the_call_only():
    before = dict(jax.config.values)

    def make():
        return np.array([1 + 2.0**-40]), np.array([2**62], np.uint64)

    check(lambda x, n: (x + x, n + n), make, "jax", on=["add"])
    assert jax.config.values == before
    assert jax.numpy.ones(1).dtype == np.float32


def test_the_callers_settings_do_not_apply():
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_infs(True),
        jax.transfer_guard("disallow"),
        np.errstate(all="ignore"),
    ):
        check(lambda x: 1 / (x * x[0]), lambda: [grid()], "jax", on=["mul, truediv"])
        assert jax.config.jax_numpy_rank_promotion == "raise"


def test_a_call_while_jax_traces_gives_arrays():
    def traced(y):
        check(lambda x: x + 1, lambda: [grid()], "jax", on=["add"])
        return y

    jax.eval_shape(traced, 1.0)


def test_each_result_is_writable_memory_of_its_own():
    def function(x):
        return x + 1, x + 1, x * 1, x.copy(), x.sum(axis=0, keepdims=True)

    wrapper = jit(function, backend="jax")
    buffer = np.zeros(32)
    x = buffer[-buffer.ctypes.data % 64 // 8 :][:24].reshape(1, 24)  # JAX does not copy this one
    results = [*wrapper(x), *wrapper(x)]
    gc.collect()
    for number, result in enumerate(results, 1):
        result[...] = number
    assert [set(each.flat) for each in (x, *results)] == [{number} for number in range(11)]
    assert "# on jax, 2 times" in str(explain(wrapper))


def test_sizes_that_never_settle_stop_compiling(monkeypatch):
    monkeypatch.setattr("guardcache.backends._jax._MAX_SIZES", 2)
    wrapper = jit(lambda x: x + 1, backend="jax", dynamic=True)
    for size in (2, 3, 4, 2):
        assert_same(wrapper(np.zeros(size)), np.ones(size))
    assert stats(wrapper).hits == 3
    assert "3 times: add; in NumPy 1 times, as jax has compiled it for 2" in str(explain(wrapper))


def test_an_index_out_of_range_raises():
    wrapper = jit(lambda x, at: (x * 2)[at], backend="jax")
    assert_same(wrapper(grid(), np.array([3])), grid()[[3]] * 2)
    with pytest.raises(IndexError, match="out of bounds"):
        wrapper(grid(), np.array([4]))
    assert stats(wrapper).hits == 1


def test_integer_division_by_zero_gives_zero():
    def make():
        return np.array([7, -7, -(2**63)]), np.array([0, 2, -1])

    with np.errstate(all="ignore"):
        check(lambda a, b: (a // b, a % b), make, "jax", on=["floordiv, mod"])
