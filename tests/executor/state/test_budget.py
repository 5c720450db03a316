"""No input makes a translation do much more work than its budget, or a graph a loss."""

import math
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from guardcache import explain, jit, stats
from guardcache._executor.state import budget
from tests.conftest import assert_same

X = np.ones(3)
ITEMS = list(range(500))
STEPS = 5000


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", STEPS)
    jit(lambda x: x + 1)(X)  # so that no import is counted


def calls_made_by(function, *args):
    """The result, and how many Python and C functions were called for it."""
    count = 0

    def profile(frame, event, arg):
        nonlocal count
        count += event in ("call", "c_call")

    previous = sys.getprofile()
    sys.setprofile(profile)
    try:
        return function(*args), count
    finally:
        sys.setprofile(previous)


@pytest.mark.parametrize(
    "use",
    [
        *("-1 in items", "items.index(499)", "items.count(0)", "items == items[:]", "items.copy()"),
        *("all(enumerate(items))", "max(items)", "sum(items)", "sorted(items)", "np.array(items)"),
        *("list(reversed(items))", "dict(table)", "{**table}", "table | table", "max(text)"),
        *("''.join(map(str, items))", "(lambda *args: 0)(*items)", "dict(zip(items, items))"),
    ],
)
def test_a_builtin_pays_for_each_item(use, small_budget):
    names = {"np": np}
    exec(
        f"def f(items, table, text):\n n = 100\n while n: n -= 1; last = {use}\n return last", names
    )
    f, args = jit(names["f"], control_flow=False), (ITEMS, dict.fromkeys(ITEMS), "a" * 500)
    expected, plain_calls = calls_made_by(names["f"], *args)
    result, calls = calls_made_by(f, *args)
    assert_same(result, expected)
    assert calls - plain_calls < 150 * STEPS
    assert f"over {STEPS}" in explain(f).breaks[0].reason


def concatenate(n):
    text = ""
    for row in ["-" * 2000] * (n // 100_000):
        text += row
    return text


def interpolate(n):
    text = ""
    for row in ["-" * 2000] * (n // 100_000):
        text = f"{text}{row}"
    return text


@pytest.mark.parametrize(
    "function",
    [
        concatenate,
        interpolate,
        lambda n: "-" * n,
        lambda n: b"-".center(n),
        lambda n: f"{1:{n}}",
        lambda n: "{:{}}".format(1, n),
        lambda n: "%*d" % (n, 1),  # noqa: UP031
        lambda n: ("-" * 1000).replace("-", "+" * (n // 1000)),
        lambda n: ("-" * (n // 1000)).join([""] * 1000),
        lambda n: [0] * (n // 8),
    ],
)
def test_large_values_are_made_by_plain_python_alone(function):
    def peak_of(function):
        tracemalloc.start()
        try:
            return len(function(40_000_000)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    f = jit(function)
    (length, plain_peak), (jit_length, jit_peak) = peak_of(function), peak_of(f)
    assert jit_length == length
    assert jit_peak - plain_peak < 50e6
    assert "too many bytes" in explain(f).breaks[0].reason


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda n: 3**n,
        lambda n: 1 << 10 * n,
        lambda n: math.factorial(n // 5),
        lambda n: math.comb(n // 5, n // 10),
        lambda n: round(5, -n),
        lambda n: pow(3, 1 << 2000, (1 << 3000) + n),
        lambda n: 0.5 in range(4 * n),
    ],
)
def test_slow_arithmetic_is_left_to_plain_python(function, dynamic, small_budget):
    f = jit(function, dynamic=dynamic)
    assert f(100_000) == function(100_000)
    assert f"over {STEPS}" in explain(f).breaks[0].reason


def test_digits_in_ordinary_text_are_not_taken_for_a_width(captures):
    template = "at: 20260101120000 {} 99999999999"
    captures(lambda n: (X + n, template.format(n), f"{template}", "99999999999 %d" % n), [1])  # noqa: UP031


def fibonacci(n):
    return n if n < 2 else RECURSE(n - 1) + RECURSE(n - 2)


def break_at_the_bottom(n):
    if n:
        return break_at_the_bottom(n - 1) + 1
    while n < 400:
        n += 1
    return id(n) and n


RECURSE = fibonacci


@pytest.mark.parametrize("function", [fibonacci, break_at_the_bottom])
def test_the_translations_of_one_call_share_a_bound(function, small_budget, monkeypatch):
    steps = []
    spend = budget.Budget.spend
    monkeypatch.setattr(budget.Budget, "spend", lambda self, n: spend(self, n) or steps.append(n))
    expected, f = function(20), jit(function)
    monkeypatch.setitem(globals(), "RECURSE", f)
    assert f(20) == expected
    assert stats(f).breaks > 0
    assert sum(steps) < 5 * STEPS


def test_the_next_call_has_the_whole_budget_again(small_budget):
    @jit(dynamic=False, control_flow=False)
    def count_down(x, n):
        while n:
            n -= 1
        return x + 1

    for n in (5000, 5001, 5002, 500, 500):
        assert_same(count_down(X, n), X + 1)
    assert (stats(count_down).breaks, stats(count_down).hits) == (3, 1)


def forget(objects):
    for each in objects:
        each.grad = None


def step(objects):
    for each in objects:
        each.value = each.value + 1


def objects(count):
    return [SimpleNamespace(value=X) for _ in range(count)]


@pytest.mark.parametrize(
    "function",
    [forget, lambda objects: objects[:], lambda objects: dict.fromkeys(range(len(objects)))],
)
def test_a_graph_that_would_be_slower_runs_plain(function, falls_back):
    falls_back(function, [objects(200)], "would be slower than plain Python")
    few, other_backend = jit(function), jit(function, backend=lambda sir, inputs: None)
    for _ in range(2):
        few(objects(10))
        other_backend(objects(200))
    assert stats(few).hits == stats(other_backend).hits == 1


def test_stores_of_array_work_keep_their_graph():
    f, many = jit(step), objects(200)
    for _ in range(3):
        f(many)
    assert_same(many[-1].value, X + 3)
    assert (stats(f).graphs, stats(f).hits) == (1, 2)


def vary_the_operand(x):
    for n in range(200):
        x = x + n
    return [x]


@pytest.mark.parametrize(
    "function",
    [
        vary_the_operand,
        lambda x: [*x.unbind()],
        lambda x: x.split(2, 0),
        lambda x: x.chunk(chunks=900),
    ],
)
def test_inference_on_tensors_is_paid_for(function, small_budget):
    torch = pytest.importorskip("torch")
    f, x = jit(function, control_flow=False), torch.ones(2000)
    assert [each.tolist() for each in f(x)] == [each.tolist() for each in function(x)]
    assert f"{STEPS}" in explain(f).breaks[0].reason
