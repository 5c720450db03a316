import subprocess
import sys

import numpy as np
import pytest

from guardcache import _executor as executor
from guardcache import clear, explain, jit, stats
from guardcache._jit import handler
from guardcache.backends.eager import compile_graph
from guardcache.sir import StatementKind, validate

X = np.arange(4.0)


def add_one(x):
    return x + 1


@pytest.mark.parametrize("decorate", [jit, jit(), lambda f: jit(jit(f))])
def test_a_second_call_hits(decorate):
    f = decorate(add_one)
    assert f(X).tolist() == f(X).tolist() == [1, 2, 3, 4]
    assert (stats(f).misses, stats(f).hits, stats(f).graphs) == (1, 1, 1)
    assert "x + 1" in str(explain(f))


def test_methods_of_every_kind():
    class Layer:
        gain = 2

        def plain(self, x):
            return x * self.gain

        method = jit(plain)
        on_class = jit(classmethod(plain))
        static = jit(staticmethod(add_one))

    layer = Layer()
    for f in (layer.method, Layer.on_class, layer.static, jit(layer.plain)):
        assert f(X)[1] == 2
    assert stats(Layer.method).graphs == 1


@pytest.mark.parametrize(
    ("options", "error", "name"),
    [
        ({"fn": len}, TypeError, "fn"),
        ({"backend": "fast"}, ValueError, "backend"),
        ({"backend": 3}, TypeError, "backend"),
        ({"fullgraph": "yes"}, TypeError, "fullgraph"),
        ({"dynamic": 1}, TypeError, "dynamic"),
        ({"max_entries": -1}, ValueError, "max_entries"),
    ],
)
def test_a_bad_argument_is_named(options, error, name):
    with pytest.raises(error, match=name):
        jit(**options)


def test_a_custom_backend_gets_pure_graphs():
    graphs = []

    def backend(sir, example_inputs):
        validate(sir)
        graphs.append(sir)
        compiled = compile_graph(sir)
        assert len(compiled(*example_inputs)) == len(sir.outputs)
        return compiled

    @jit(backend=backend)
    def f(x, log):
        x += 1
        y = x * 2
        log.append(y)
        return {"total": y.sum()}

    x, log = X.copy(), []
    assert [f(x, log), f(x, log)] == [{"total": 20}, {"total": 28}]
    assert len(log) == 2
    assert (stats(f).hits, stats(f).graphs, len(graphs)) == (1, 2, 2)
    assert {s.kind for graph in graphs for s in graph.statements} == {StatementKind.NUMPY}


def test_a_failing_backend_raises_and_leaves_no_entry():
    f = jit(add_one, backend=lambda sir, example_inputs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        f(X)
    assert stats(f).entries == 0


def test_translation_stops_when_entries_are_never_reused():
    f = jit(lambda x, label: x * len(label), max_entries=2)
    with pytest.warns(RuntimeWarning, match="keeps losing entries") as caught:
        results = [f(X, "a" * n)[1] for n in range(100)]
    assert results == list(range(100))
    assert len(caught) == 1
    translated = stats(f).misses
    assert stats(f).fallbacks == 100 - translated > 50
    f(X, "a" * (translated - 1))
    assert stats(f).hits == 1

    clear(f)
    f(X, "")
    assert stats(f).misses == 1


def test_an_internal_error_falls_back_and_is_reported(monkeypatch):
    monkeypatch.setattr(executor, "translate", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="internal error"):
        jit(add_one)(X)

    monkeypatch.setattr(handler, "_RAISE_INTERNAL_ERRORS", False)
    f = jit(add_one)
    assert f(X)[0] == 1
    assert stats(f).fallbacks == 1
    assert "internal error" in str(explain(f))


def test_an_internal_error_is_retried_for_users_but_not_under_test(monkeypatch):
    def fail_once():
        attempts = iter([lambda *_: 1 / 0, translate])
        monkeypatch.setattr(executor, "translate", lambda *args: next(attempts)(*args))

    translate = executor.translate
    fail_once()
    with pytest.raises(AssertionError, match="internal error"):
        jit(add_one)(X)

    monkeypatch.setattr(handler, "_RAISE_INTERNAL_ERRORS", False)
    fail_once()
    f = jit(add_one)
    assert (f(X)[0], stats(f).graphs, stats(f).fallbacks) == (1, 1, 0)


def test_internal_errors_are_fatal_in_the_interpreters_that_tests_start():
    program = (
        "import guardcache, guardcache._executor\n"
        "guardcache._executor.translate = None\n"
        "guardcache.jit(lambda: 1)()"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "AssertionError: internal error" in result.stderr


def test_an_unknown_python_warns_once_and_runs_plain(monkeypatch):
    monkeypatch.setattr(executor, "IS_SUPPORTED", False)
    handler._warn_of_unknown_python.cache_clear()
    wrappers = jit(add_one), jit(add_one)
    with pytest.warns(RuntimeWarning, match="does not know Python") as caught:
        assert [f(X)[0] for f in wrappers] == [1, 1]
    assert len(caught) == 1
    assert [stats(f).fallbacks for f in wrappers] == [1, 1]


def test_the_executor_is_imported_on_the_first_call():
    program = (
        "import sys, guardcache\n"
        "f = guardcache.jit(lambda: 1)\n"
        "assert 'guardcache._executor' not in sys.modules\n"
        "f()\n"
        "assert 'guardcache._executor' in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("compiled", [lambda x: x + 1, lambda x: (), lambda x: (x, x)])
def test_a_backend_that_returns_the_wrong_outputs_is_named(compiled):
    f = jit(add_one, backend=lambda sir, example_inputs: compiled)
    with pytest.raises(TypeError, match="backend's callable must return a tuple of 1"):
        f(np.ones(1))
