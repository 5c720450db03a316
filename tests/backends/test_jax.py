"""What is particular to the `"jax"` backend. `test_frameworks` covers what the backends share."""

import gc

import numpy as np
import pytest

from guardcache import custom_op, explain, jit, stats
from tests.backends.test_frameworks import check, grid, read_only, update
from tests.conftest import assert_same

jax = pytest.importorskip("jax")
use_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh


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


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.default_matmul_precision("BF16_BF16_F32"),
        lambda: jax.default_matmul_precision("F16_F16_F16"),
        lambda: jax.debug_nans(True),
        lambda: jax.disable_jit(True),
        lambda: jax.no_tracing(True),
        lambda: use_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))),
    ],
)
def test_a_product_is_exact_under_any_setting(setting):
    def function(x):
        y = x @ x
        y[1:] += x[:-1]
        return y, np.einsum("ij,jk", x, x), np.sqrt(-x)

    wrapper, x = jit(function, backend="jax"), np.float32([[1001, 2], [3, 4]])
    with setting(), np.errstate(invalid="ignore"):
        np.testing.assert_equal(wrapper(x), function(x))
    (line,) = placement(wrapper)
    assert line.startswith("# on jax, 1 times: matmul")


@pytest.mark.parametrize("dynamic", [False, True])
def test_no_algebra_skips_an_overflow_or_a_nan(dynamic):
    def function(x, y):
        half = x.astype(np.float16)
        return (
            *(np.sqrt(x * x), np.log(np.exp(x)), np.exp(x) * np.exp(-x), np.exp(x) / np.exp(y)),
            *(np.log(x**2.5), np.exp(x) ** y, x / y / y, x / (y / x)),
            *(x * 1e30 * 1e-30, x + 1e10 - 1e10, x * 2 + y * 2, x * x - y * y, (x > y) * y),
            *(half.astype(np.float32), half * half / half),
        )

    values = np.float32([0, 1, -1, 200, -200, 300, 1e18, 1e30, -1e30, np.inf, -np.inf, np.nan])
    x, y = np.meshgrid(values, values)
    wrapper = jit(function, backend="jax", dynamic=dynamic)
    with np.errstate(all="ignore"):
        for got, expected in zip(wrapper(x, y), function(x, y), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-37, strict=True)
    (line,) = placement(wrapper)
    assert line.startswith("# on jax, 1 times")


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


def stencil(a, b):
    for _ in range(2):
        b[1:-1] = (a[2:] + a[:-2]) / 2
        a[1:-1, 1:] += b[1:-1, :-1]
    return a, b[1], a * 2


def through_views(a, b):
    column = a.T[1]
    column *= 2
    a.reshape(2, -1)[1, ::-3] = b[0, :4]
    b[b > 20] = 0
    b[0].fill(a[1, 1])
    np.copyto(a[3], b[3] - 1)
    return column


def on_new_arrays(a, b):
    out = np.zeros(a.shape, np.int32)
    row = out[1]
    out[:, ::2] = (a * b + 0.5)[:, 1::2]
    np.add(row, 1, out=row)
    return out, row


def placement(wrapper):
    lines = map(str.strip, str(explain(wrapper)).splitlines())
    return [line for line in lines if line.startswith("# ")]


def compare(wrapper, make):
    ours, theirs = make(), make()
    got, expected = wrapper(*ours), wrapper.__wrapped__(*theirs)
    assert_same((got, ours), (expected, theirs))

    def sharing(results, args):
        arrays = [*args, *(results if type(results) is tuple else [results])]
        return [(x is y, np.shares_memory(x, y)) for x in arrays for y in arrays]

    assert sharing(got, ours) == sharing(expected, theirs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [stencil, through_views, on_new_arrays, update])
def test_a_graph_with_updates_is_one_computation(function, dynamic):
    wrapper = jit(function, backend="jax", fullgraph=True, dynamic=dynamic)
    for _ in range(2):
        compare(wrapper, lambda: (grid(), grid() + 1))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    (line,) = [line for line in placement(wrapper) if "zeros" not in line]
    assert line.startswith("# on jax, 2 times:")
    assert "scatter" in line
    assert "NumPy" not in line


def overlapping(second):
    a = grid()
    return a, second(a)


@pytest.mark.parametrize(
    ("function", "make", "reason"),
    [
        (stencil, lambda: overlapping(np.flipud), "may share memory with"),
        (update, lambda: overlapping(np.ndarray.view), "may share memory with"),
        (through_views, lambda: (np.asfortranarray(grid()), grid()), "is not C-contiguous"),
    ],
)
def test_inputs_that_break_an_assumption_run_store_by_store(function, make, reason):
    wrapper = jit(function, backend="jax", fullgraph=True)
    for make_args in (lambda: (grid(), grid()), make):
        compare(wrapper, make_args)
    assert stats(wrapper).hits == 1
    whole, note, *_ = placement(wrapper)
    assert whole.startswith("# on jax, 1 times:")
    assert note.startswith("# store by store 1 times")
    assert reason in note


def raise_alike(wrapper, make, error):
    ours, theirs = make(), make()
    for function, args in ((wrapper, ours), (wrapper.__wrapped__, theirs)):
        with pytest.raises(error):
            function(*args)
    assert_same(ours, theirs)


def test_stores_before_one_to_a_read_only_array_happen():
    wrapper = jit(stencil, backend="jax")
    compare(wrapper, lambda: (grid(), grid()))
    raise_alike(wrapper, lambda: (read_only(grid()), grid() * 2), ValueError)
    assert "is read-only" in placement(wrapper)[1]


def test_stores_before_a_statement_that_raises_happen():
    def function(x, n):
        x += 1
        x[1:] += n

    wrapper = jit(function, backend="jax", dynamic=True)
    compare(wrapper, lambda: (np.int8([1, 2]), 5))
    raise_alike(wrapper, lambda: (np.int8([1, 2]), 300), OverflowError)
    assert placement(wrapper)[1] == "# store by store 1 times, as a statement raised OverflowError"


def sorts(x):
    x *= -1
    x.sort()


def picks(x):
    x[[0, 2]] = x[0] + 1


def sweeps(x):
    for row in range(1, 18):
        x[row] = x[row - 1] + 1


def touches_one_row(x):
    x[0] += 1


@pytest.mark.parametrize(
    ("function", "size", "reason"),
    [
        (picks, 3, "only constant integers and slices"),
        (sorts, 3, "sort has no lowering"),
        (touches_one_row, 200, "only a small part"),
        (sweeps, 30, "a long chain of small stores"),
    ],
)
def test_why_stores_stay_in_numpy_is_explained(function, size, reason):
    wrapper = jit(function, backend="jax", fullgraph=True, control_flow=False)
    compare(wrapper, lambda: [np.arange(size * size).reshape(size, size)])
    assert placement(wrapper)[-1].startswith(f"# store by store: {reason}")


@pytest.mark.parametrize("has_converter", [False, True])
def test_a_mutating_custom_operator_between_updates(has_converter):
    bodies = []

    @custom_op(f"jax_test::scale_{has_converter}(Tensor(a!) x, Tensor y) -> ()")
    def scale(x, y):
        bodies.append(x)
        x *= y

    if has_converter:
        scale.register_converter("jax")(lambda x, y: jax.numpy.multiply(x, y))

    def function(a, b):
        a[1:] += b[:-1]
        scale(a[:, 1], b[:, 0] + 1)
        b[0] -= a[1]
        return a

    wrapper = jit(function, backend="jax", fullgraph=True)
    for _ in range(2):
        compare(wrapper, lambda: (grid(), grid()))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    assert len(bodies) == (2 if has_converter else 4)  # two are from the plain function
    before, custom, after = placement(wrapper)
    assert f"its jax converter ran {2 * has_converter} times" in custom
    assert all("scatter" in line for line in (before, after))


def test_any_basic_index_is_read_and_stored():
    s = np.s_
    indices = [s[-1], s[::2], s[::-2, 1], s[..., 4:0:-3], s[None, 1:3, ..., None], s[1, -2], s[()]]

    def function(a, b):
        for index in indices:
            a[index] = b[index] * 2 - a[::-1, ::-1][index]
        return (a > 2)[::-1] & (b > 1)

    wrapper = jit(function, backend="jax", fullgraph=True)
    compare(wrapper, lambda: (grid(), grid().T.reshape(4, 6)))
    (line,) = placement(wrapper)
    assert line.startswith("# on jax, 1 times:")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_of_large_arrays_keep_nan(dtype):
    def function(x):
        return x.max(), x.min(), x.max(0), x.min(1, keepdims=True), x[1:].max(1), x.argmax()

    x = np.arange(20_000, dtype=dtype).reshape(4, -1)
    x[0, 7], x[1], x[2] = np.nan, np.inf, -np.inf
    wrapper = jit(function, backend="jax", fullgraph=True)
    np.testing.assert_equal(wrapper(x), function(x))
    assert "# on jax, 1 times: max, min, argmax" in str(explain(wrapper))
