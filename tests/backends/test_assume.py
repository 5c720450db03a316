"""Guards that a backend adds with `sir.assume`."""

import numpy as np
import pytest

from guardcache import explain, jit, sir, stats
from guardcache.backends.eager import compile_graph
from guardcache.guards import AlignmentMatchGuard, StridesMatchGuard
from tests.conftest import assert_same


class ForStrides:
    """A backend whose code is right only for the strides and the alignment of its examples."""

    def __init__(self):
        self.compiled = 0

    def __call__(self, graph, examples):
        self.compiled += 1
        layouts = list(map(layout_of, examples))
        for symbol, (strides, is_aligned) in zip(graph.inputs, layouts, strict=True):
            sir.assume(symbol, StridesMatchGuard(strides))
            sir.assume(symbol, AlignmentMatchGuard(16, is_aligned))
        function = compile_graph(graph)

        def run(*inputs):
            assert list(map(layout_of, inputs)) == layouts
            return function(*inputs)

        return run


def layout_of(array):
    return array.strides, array.ctypes.data % 16 == 0


def views():
    base = np.arange(12.0)
    return [base[:4], base[1:5], base[:8:2], base[7::-2]]


def increment(x):
    x += 1
    return x * 2


@pytest.mark.parametrize("function", [lambda x: x * 2, increment])
def test_an_assumption_is_a_guard_of_the_entry(function):
    wrapper = jit(function, backend=ForStrides())
    for ours, theirs in zip(views() * 2, views() * 2, strict=True):
        assert_same(wrapper(ours), function(theirs))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (4, 4)
    assert "strides of x" in str(explain(wrapper))


def test_the_result_of_an_earlier_graph_is_checked_when_it_exists():
    def function(x, log):
        view = x[::2]
        log.append(1)
        view += 1  # a write to an input keeps the store between two graphs
        return view * 2

    backend = ForStrides()
    wrapper = jit(function, backend=backend)
    for _ in range(3):
        assert_same(wrapper(np.arange(8.0), []), function(np.arange(8.0), []))
    assert (backend.compiled, stats(wrapper).hits) == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda g: (0, StridesMatchGuard([8])), TypeError, "symbol must be .* not int"),
        (lambda g: (g.inputs[0], len), TypeError, "guard must be one of guardcache.guards"),
        (lambda g: (g.outputs[0], StridesMatchGuard([8])), ValueError, "is not an input"),
        (lambda g: (g.inputs[0], StridesMatchGuard([3])), ValueError, "`x` fails .* very call"),
    ],
)
def test_misuse_is_named(arguments, error, message):
    wrapper = jit(lambda x: x * 2, backend=lambda graph, examples: sir.assume(*arguments(graph)))
    with pytest.raises(error, match=message):
        wrapper(np.ones(3))
    assert stats(wrapper).entries == 0


def test_it_is_too_late_once_the_graph_runs():
    def backend(graph, examples):
        return lambda x: sir.assume(graph.inputs[0], StridesMatchGuard([8]))

    with pytest.raises(RuntimeError, match="while it compiles"):
        jit(lambda x: x * 2, backend=backend)(np.ones(3))
