"""What cannot be translated runs as plain Python, with its reason."""

import sys

import numpy as np
import pytest

from guardcache import GraphBreakError, explain, jit, stats

X = np.arange(4.0)


def branch(x):
    x += 1
    return x if x.sum() > 0 else -x


def long_loop(x):
    seen = []  # which no block may change
    for n in range(20_000):
        seen.append(n)
    return x + len(seen)


def long_while(x):
    counter = [0]
    while counter[0] < 100_000:
        counter[0] += 1
    return x + counter[0]


def deep_recursion(x, n=200):
    return x if n == 0 else deep_recursion(x + 1, n - 1)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (long_loop, "too long"),
        (long_while, "too many steps"),
    ],
)
def test_falls_back(falls_back, function, reason):
    falls_back(function, (X,), reason)


def test_deep_recursion_is_inlined_only_so_far():
    f = jit(deep_recursion)
    assert [f(X)[0], f(X)[0]] == [200, 200]
    assert stats(f).hits == 1
    assert "too deeply" in explain(f).breaks[0].reason


def test_fullgraph_names_the_place_and_runs_nothing():
    x = X.copy()
    line = branch.__code__.co_firstlineno + 2
    with pytest.raises(GraphBreakError, match=rf"test_giving_up.py:{line}: a branch depends"):
        jit(branch, fullgraph=True, control_flow=False)(x)
    assert x[0] == 0


def test_a_fallback_entry_leaves_other_calls_to_be_translated():
    @jit(control_flow=False)
    def f(x, is_careful):
        if not is_careful:
            return x + 1
        for _ in range(20_000):
            x = x + 1
        return x

    for is_careful in (True, False, True, False):
        f(X, is_careful)
    assert (stats(f).fallbacks, stats(f).misses, stats(f).hits) == (2, 1, 1)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_the_functions_own_error_is_raised_as_it_is(fullgraph):
    f = jit(lambda x, options: x * options["gain"], fullgraph=fullgraph)
    with pytest.raises(KeyError):
        f(X, {})
    assert f(X, {"gain": 2})[1] == 2
    assert stats(f).graphs == 1


def test_a_long_linked_list_is_followed_in_stretches():
    @jit
    def f(x, node):
        while node is not None:
            x, node = x + node[0], node[1]
        return x

    chain = None
    for _ in range(600):
        chain = (1, chain)
    assert f(X, chain)[0] == 600
    assert "too many others" in explain(f).breaks[0].reason


def test_a_generator_function_stays_lazy():
    @jit
    def f(x):
        yield x[0]
        yield x[0]

    x = X.copy()
    values = f(x)
    assert next(values) == 0
    x += 1
    assert next(values) == 1
    assert stats(f).fallbacks == 1


def test_a_class_that_is_still_being_made():
    class Meta(type):
        @jit
        def mro(cls):
            return super().mro()

    assert Meta("Made", (), {}).__mro__[1:] == (object,)
    assert "still being made" in explain(Meta.mro).breaks[0].reason


def test_a_tracer_that_the_function_starts_sees_its_callees():
    def callee():
        return 1

    @jit
    def traced(seen, previous):
        sys.setprofile(lambda frame, event, arg: seen.append(frame.f_code.co_name))
        callee()
        sys.setprofile(previous)
        return seen

    for _ in range(2):
        assert set(traced([], sys.getprofile())) == {"callee", "traced"}
