"""Sizes and numbers that vary between calls share an entry, and behave as in plain Python."""

import dataclasses
import gc
import math
import types
import warnings
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import NotSupportedTensorArgumentError, jit, stats
from guardcache._ops.registry import FUNCTIONS
from guardcache.backends.eager import compile_graph
from guardcache.sir import validate

X = np.arange(12.0)


def rows(count, columns=3):
    return np.arange(count * columns, dtype=np.float32).reshape(count, columns)


def outcome(function, args):
    try:
        result = function(*[arg.copy() if type(arg) is np.ndarray else arg for arg in args])
    except Exception as error:
        return type(error), str(error)
    return spelled(result)


def spelled(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return [spelled(item) for item in value] if type(value) in (tuple, list) else repr(value)


def counts(function, calls, **options):
    """Compare each call with plain Python, and return the entries, hits and fallbacks."""
    wrapper = jit(function, **({"dynamic": True, "fullgraph": True} | options))
    for args in calls:
        args = args if type(args) is tuple else (args,)
        assert outcome(wrapper, args) == outcome(function, args), args
    result = stats(wrapper)
    return result.entries, result.hits, result.fallbacks


def graphs_of(function, *args):
    graphs = []

    def backend(sir, example_inputs):
        validate(sir)
        graphs.append((sir, example_inputs))
        compile_graph(sir)(*example_inputs)
        return compile_graph(sir)

    assert outcome(jit(function, backend=backend, dynamic=True), args) == outcome(function, args)
    return graphs


@pytest.mark.parametrize(("dynamic", "entries"), [(None, 2), (True, 1), (False, 5)])
@pytest.mark.parametrize("make", [rows, int, float])
def test_the_mode_says_when_a_value_becomes_symbolic(dynamic, entries, make):
    calls = [make(n) for n in range(2, 7)] * 2
    result = counts(lambda value: np.sqrt(value * 2), calls, dynamic=dynamic)
    assert result == (entries, 10 - entries, 0)


def test_only_what_varied_becomes_symbolic():
    f = jit(lambda x, gain, bias: x * gain + bias)
    f(rows(2), 2.0, 1)
    f(rows(3), 2.5, 1)
    assert 'x: "float32[s0, 3]", gain: "float")' in str(guardcache.explain(f))


def test_clear_forgets_what_varied():
    f = jit(lambda x: x + 1)
    for count in (2, 3):
        f(rows(count))
    guardcache.clear(f)
    f(rows(4))
    assert "float32[4, 3]" in str(guardcache.explain(f))


def test_sizes_0_and_1_stay_specialised():
    calls = [(rows(n), rows(5)) for n in (5, 1, 1, 5)]
    assert counts(lambda x, y: (x + y).shape, calls) == (2, 2, 0)
    assert counts(lambda x: x.squeeze().ndim, [rows(n) for n in (3, 0, 1, 2)]) == (3, 1, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0] * x.shape[1]),
        lambda x: x.reshape(len(x), -1) / len(x),
        lambda x: x.sum() / x.size,
        lambda x: x / math.sqrt(x.shape[-1]),
        lambda x: x * x.shape[1] ** -0.5,
        lambda x: (x[: len(x) // 2], x[len(x) // 2 :]),
        lambda x: x[slice(1, len(x) - 1)].shape,
        lambda x: np.concatenate([x, x]).shape,
        lambda x: np.zeros((*x.shape[:-1], 2)) + np.arange(len(x))[:, None],
        lambda x: (math.prod(x.shape), sum(x.shape), max(x.shape), min(len(x), 5), np.shape(x)),
        lambda x: divmod(len(x), 3),
        lambda x: (sum(len(a) for a in (x, x.T)), max(map(len, (x, x.T))), sum(a for a in (1, x))),
        lambda x: x + 1 if x.shape[0] > 0 and x.size else None,
        lambda x: x.shape == (x + 1).shape,
    ],
)
def test_sizes_stay_symbolic(function):
    assert counts(function, [rows(n, 13 - n) for n in range(4, 10)]) == (1, 5, 0)


def test_a_branch_on_a_size_is_a_guard():
    def f(x):
        return x * 2 if len(x) > 5 else x + len(x) % 2

    assert counts(f, [rows(n) for n in range(2, 10)]) == (2, 6, 0)
    assert counts(lambda x: x[1:] if len(x) % 2 else x, [rows(n) for n in range(2, 10)])[0] == 2


def test_sizes_that_must_be_equal_are_guarded():
    calls = [(rows(a), rows(b)) for a, b in ((2, 2), (3, 3), (3, 4), (5, 4), (7, 7))]
    entries, hits, _ = counts(lambda x, y: x + y, calls, fullgraph=False)
    assert entries == 2
    assert hits >= 2
    assert counts(lambda x, y: x.shape == y.shape, calls) == (2, 3, 0)


def test_a_counter_needs_no_new_entries():
    def step(state, x):
        state.count += 1
        state.log.append(state.count)
        return x[state.count % len(x)] / (1 - 0.9**state.count), state.count

    f = jit(step, fullgraph=True)
    ours, theirs = (types.SimpleNamespace(count=0, log=[]) for _ in range(2))
    for _ in range(30):
        assert spelled(f(ours, X)) == spelled(step(theirs, X))
    assert ours == theirs
    assert (stats(f).entries, stats(f).hits) == (2, 28)


def test_a_window_slides_within_one_entry():
    assert counts(lambda x, i: x[i : i + 4].sum(), [(X, i) for i in range(9)]) == (1, 8, 0)
    calls = [(X, i) for i in range(-15, 15)]
    assert counts(lambda x, i: x[i : i + 4].shape, calls)[0] <= 6
    assert counts(lambda x, i: x[i], calls, fullgraph=False)[0] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda n: [X * i for i in range(n)],
        lambda n: [5, 6, 7, 8][n],
        lambda n: [5, 6, 7, 8][n:],
        lambda n: {1: "a", 2: "b", 3: "c"}[n],
        lambda n: f"step {n + 1}",
        lambda n: n * [X],
        lambda n: np.ones((2, 3, 4, 5)).sum(axis=n),
        lambda n: X[::n],
        lambda n: [row.sum() for row in np.ones((n, 2))],
    ],
)
def test_a_use_of_the_value_specialises(function):
    assert counts(function, [1, 2, 3, 1, 2, 3]) == (3, 3, 0)


def test_only_the_named_argument_becomes_a_constant():
    calls = [(rows(4), axis, gain) for axis in (0, 1) for gain in (2, 3, 4)]
    assert counts(lambda x, axis, gain: np.roll(x, gain, axis), calls) == (2, 4, 0)


@pytest.mark.parametrize("error", [TypeError("no"), NotSupportedTensorArgumentError("no")])
def test_all_arguments_become_constants_if_none_is_named(monkeypatch, error):
    def rule(call, a, shift):
        if type(shift) is not int:
            raise error
        return call.result(call.shape(a))

    monkeypatch.setitem(FUNCTIONS, np.roll, dataclasses.replace(FUNCTIONS[np.roll], rule=rule))
    assert counts(lambda n: np.roll(X, n), [1, 2, 1, 2]) == (2, 2, 0)


def test_more_than_ten_arguments_can_become_constants():
    def f(axes):
        return np.ones((1,) * 12).transpose(axes)

    assert counts(f, [list(range(12))] * 2) == (1, 1, 0)


def test_a_branch_on_a_float_guards_the_comparison():
    def f(x, rate):
        return x * rate if rate * 2 > 1 else x - rate

    rates = [0.1, 0.9, -0.0, 0.0, math.nan, 1e300, 0.5, 5e-324]
    assert counts(f, [(X, rate) for rate in rates]) == (2, 6, 0)


def test_floats_are_summed_as_python_sums_them():
    calls = [(0.1, 0.2), (-0.0, -0.0), (1e100, 1.0), (math.inf, 1.0)]
    assert counts(lambda a, b: (sum([a, b]), sum([a, b, -a])), calls) == (1, 3, 0)
    assert counts(lambda a, b: a if sum([a, b, a]) else b, calls) == (4, 0, 0)


def test_a_summed_iterator_is_used_up():
    def f(n):
        terms = iter((n, 2))
        return sum(terms), list(terms)

    assert counts(f, [1, 2]) == (1, 1, 0)


def test_large_temporaries_keep_their_layout():
    def f(x, y, gain):
        scaled = x.T * len(x) + y * (gain / x.shape[1])
        return scaled, scaled.sum(axis=0)

    wrapper, rng = jit(f, dynamic=True, fullgraph=True), np.random.default_rng(0)
    for size in (8, 300, 301):
        args = rng.random((size, size)), rng.random((size, size)), rng.random()
        got, expected = wrapper(*args), f(*args)
        assert (spelled(got), got[0].strides) == (spelled(expected), expected[0].strides)
    assert stats(wrapper).hits == 2


def test_nan_is_found_by_identity():
    calls = [(1.0, 1.0), (2.0, 2.0), (math.nan, math.nan), (math.nan, float("nan"))]
    assert counts(lambda a, b: a in [b], calls) == (3, 1, 0)


def test_ints_do_not_overflow():
    calls = [3, 2**31, 2**62, 2**64, 10**400]
    assert counts(lambda n: n * n + 1 if n * 4 > 0 else None, calls) == (1, 4, 0)
    assert counts(lambda n: n * 0.5, calls) == (1, 4, 0)
    assert counts(lambda n: np.array(n).dtype.kind, [3, 4, 2**63])[:2] == (2, 1)


def test_an_int_that_does_not_fit_the_dtype_raises():
    calls = [(np.ones(3, np.uint8), n) for n in (1, 255, 300, -1)]
    assert counts(lambda x, n: x + n, calls) == (1, 3, 0)


def test_the_type_of_a_power_is_guarded():
    assert counts(lambda n: type(2**n), [1, 2, -1, -2]) == (2, 2, 0)
    assert counts(lambda v: type(v**0.5), [1.0, 2.0, -1.0]) == (2, 1, 0)
    assert counts(lambda v: max(0, v), [1.0, 2.0, -1.0, -0.0, math.nan]) == (2, 3, 0)


@pytest.mark.parametrize(
    "function", [lambda v: 1 / v, lambda v: math.log(v), lambda v: 1 // int(v)]
)
def test_errors_keep_their_place_among_side_effects(function):
    @jit(dynamic=True)
    def f(log, v):
        log.append("before")
        function(v)
        log.append("after")

    log = []
    f(log, 2.0)
    with pytest.raises((ZeroDivisionError, ValueError)):
        f(log, 0.0)
    assert log == ["before", "after", "before"]


def test_a_guard_never_raises():
    def f(log, v):
        log.append(v)
        return 1 if math.sqrt(v) > 2 else 0

    wrapper, log = jit(f, dynamic=True), []
    assert [wrapper(log, v) for v in (9.0, 16.0, 1.0)] == [1, 1, 0]
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        wrapper(log, -1.0)
    assert log == [9.0, 16.0, 1.0, -1.0]
    assert stats(wrapper).hits >= 1


def test_an_error_in_a_try_block_is_caught():
    def f(v):
        try:
            inverse = 1 / v
        except ZeroDivisionError:
            inverse = 0.0
        return X * inverse

    _, hits, _ = counts(f, [2.0, 4.0, 0.0, 8.0], fullgraph=False)
    assert hits >= 2


def test_an_unrolled_loop_leaves_only_its_tightest_bounds():
    def f(x, n):
        while n > 0:
            x, n = x + 1, n - 1
        return x

    calls = [(X, n) for n in (40, 41, 39, 40, 0, -5)]
    assert counts(f, calls) == (2, 4, 0)
    assert counts(f, calls, control_flow=False) == (4, 2, 0)
    wrapper = jit(f, dynamic=True, control_flow=False)
    wrapper(X, 40)
    text = str(guardcache.explain(wrapper))
    assert "n >= 40" in text
    assert "n >= 39" not in text


@pytest.mark.parametrize(("steps", "branches", "entries"), [(300, 0, 1), (300, 1, 2), (3000, 0, 2)])
def test_long_computations_are_still_captured(steps, branches, entries):
    def f(dt):
        t = 0.0
        for _ in range(steps):
            t = t + dt
        return t > 1 and t if branches else t

    assert counts(f, [0.1, 0.2, 0.1]) == (1, 2, 0)
    assert counts(f, [0.1, 0.2, 0.1], control_flow=False) == (entries, 3 - entries, 0)


def test_a_size_that_depends_on_data_is_a_run_time_value():
    def f(x):
        kept = x[x[:, 0] > 4]
        return kept.shape, kept.size, np.zeros(len(kept)), np.sqrt(len(kept)) / (len(kept) + 1)

    assert counts(f, [rows(4), rows(4) * 2, rows(4) * 0], dynamic=False) == (1, 2, 0)
    assert counts(f, [rows(4), rows(5, 2), rows(2)]) == (1, 2, 0)


def test_a_slice_can_be_returned():
    assert counts(lambda n: slice(n, None), [1, 2, 3]) == (1, 2, 0)


def test_the_graph_reads_only_the_sizes_that_it_uses():
    def f(x, n, rate):
        count, width = x.shape
        return x.reshape(count // 2, -1)[n:] * rate if width < 100 else None

    ((sir, examples),) = graphs_of(f, rows(6), 1, 0.5)
    assert [line.split("  #")[0] for line in str(sir).splitlines()] == [
        'def f(x: "float32[s0, s1]", n: "int(s2)", rate: "float"):',
        "    t0 = size_of(x, 0)",
        "    t1 = t0 // 2",
        "    t2 = x.reshape(t1, -1)",
        "    t3 = t2[n:]",
        "    t4 = t3 * rate",
        "    return (t4,)",
    ]
    assert examples[1:] == [1, 0.5]


@pytest.mark.filterwarnings("ignore:halfway")
def test_examples_have_the_sizes_of_the_call():
    def f(x, n):
        y, half = np.concatenate([x, x]), n // 2
        y += half
        warnings.warn("halfway", stacklevel=1)  # this ends the first graph
        y += n
        return y.reshape(half, -1)

    _, (_, examples) = graphs_of(f, rows(5), 12)
    assert [np.shape(each) or each for each in examples] == [(10, 3), 12, 6]


def test_a_translation_keeps_no_array_alive():
    f, x = jit(lambda x, n: x[: len(x) - n] * 2, dynamic=True), rows(5)
    watcher = weakref.ref(x)
    gc.disable()
    try:
        f(x, 1)
        del x
        assert watcher() is None
    finally:
        gc.enable()


def test_symbolic_values_cross_a_break():
    def f(x, n, rate):
        half, part, total = len(x) // 2, slice(n, None), 0.0
        for i in range(40):
            if x.sum() > i:
                total = total + rate * i
        return x[part] * total, half

    wrapper = jit(f, dynamic=True, control_flow=False)
    wrapper(rows(2), 1, 0.1)
    before = stats(wrapper)
    for count in range(3, 8):
        args = rows(count), count % 2, 1 / count
        assert outcome(wrapper, args) == outcome(f, args)
    after = stats(wrapper)
    assert before.breaks > 0
    assert (after.graphs, after.hits) == (before.graphs, 5)
