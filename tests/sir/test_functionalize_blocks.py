"""Functionalization of loops and branches."""

import copy

import numpy as np
import pytest

import guardcache
from guardcache.backends.eager import compile_graph
from guardcache.sir import FunctionalizationError, functionalize
from guardcache.sir.internal import all_statements
from tests.executor.blocks.programs import PROGRAMS, SIGNS, numbers


def local_write_in_an_arm(x):
    y = x * 2
    if x[0] > 0:
        y = x + 1
        y[0] = 7
    return y


def writes_through_a_view_of_an_input(x):
    tail, first = x[10:], x[:12]
    for i in range(10):
        tail[i] += i
    return first.sum(), tail


def old_value_outlives_the_loop(x):
    y = x + 1
    before = y.copy()
    for i in range(int(x[0] > 0) * 12):
        y[i] = before[i + 1]
    y += 1
    return y, before


def arms_write_to_different_arrays(x):
    y, z = x + 1, x + 2
    if x[0] > 0:
        y[1] = 0
    else:
        z[2:] *= y[2:]
    return y, z


def captures_a_view_of_its_target(x):
    head = x[:2]
    for i in range(10):
        x[i] += head.sum()


def returns_one_array_twice(x):
    if x[0] > 0:
        a = b = x + 1
    else:
        a, b = x + 2, x + 3
    a += 1
    return b


def writes_to_what_may_be_the_input(x):
    y = x if x[0] > 0 else -x
    y += 1


def reads_a_layout_before_its_write(a):
    for i in range(10):
        a[i] = a.ravel("K")[:12]


OWN = [
    local_write_in_an_arm,
    writes_through_a_view_of_an_input,
    old_value_outlives_the_loop,
    arms_write_to_different_arrays,
    captures_a_view_of_its_target,
    returns_one_array_twice,
    writes_to_what_may_be_the_input,
]
CASES = PROGRAMS | {each.__name__: (each, SIGNS) for each in OWN}
CASES["reads_a_layout"] = reads_a_layout_before_its_write, [(numbers(12, 12).T,)]
REFUSED = {
    "swap_in_time": "may hand on a view of it",
    "rows": "may hand on a view of it",
    "captures_a_view_of_its_target": "may overlap another argument",
    "returns_one_array_twice": "a write through `if` is not followed",
    "writes_to_what_may_be_the_input": "a write through `if` is not followed",
    "reads_a_layout": "depends on the layout",
}


def functional(sir, example_inputs):
    graph = functionalize(sir)
    mutating = [each for each in all_statements(graph.statements) if each.mutates]
    assert mutating == graph.write_backs
    assert any(each.blocks for each in graph.statements)
    return compile_graph(graph)


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_same_or_refused(name):
    function, argument_sets = CASES[name]
    compiled = guardcache.jit(function, backend=functional, control_flow=True, fullgraph=True)
    if name in REFUSED:
        with pytest.raises(FunctionalizationError, match=REFUSED[name]):
            compiled(*copy.deepcopy(argument_sets[0]))
        return
    for arguments in argument_sets:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        with np.printoptions(precision=17):
            assert repr((compiled(*ours), ours)) == repr((function(*theirs), theirs))
