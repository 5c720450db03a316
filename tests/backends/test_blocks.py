"""Loops and branches on the compiling backends."""

import copy

import numpy as np
import pytest

import guardcache
from guardcache.backends.eager import compile_graph
from guardcache.sir.internal import all_statements
from tests.executor.blocks.programs import PROGRAMS


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if type(ours) is tuple:
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif type(ours) in (int, bool):
        assert ours == theirs
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-12, strict=True)


def check(function, argument_sets, backend, **options):
    """Compare results and arguments with plain code's, and give what `explain` says."""
    compiled = guardcache.jit(function, backend=backend, fullgraph=True, **options)
    for arguments in argument_sets:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        result, expected = compiled(*ours), function(*theirs)
        assert_alike((result, ours), (expected, theirs))
        assert [result is each for each in ours] == [expected is each for each in theirs]
    return str(guardcache.explain(compiled))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("backend", ["torch", "paddle", "jax"])
def test_programs_on_arrays(backend, name):
    pytest.importorskip(backend)
    assert f"{backend} raised" not in check(*PROGRAMS[name], backend)


def test_the_body_of_a_loop_is_a_kernel():
    pytest.importorskip("torch")
    function, argument_sets = PROGRAMS["swap_in_time"]
    text = check(function, argument_sets[:1], "torch")
    assert "ran in Python 1 times, as torch takes no such statement" in text
    assert "# on torch, 30 times: add, truediv" in text


@pytest.mark.parametrize("control_flow", ["auto", True])
def test_a_backend_of_ones_own_gets_blocks_only_if_it_asks(control_flow):
    names = set()

    def backend(sir, example_inputs):
        names.update(each.op.name for each in all_statements(sir.statements) if each.blocks)
        return compile_graph(sir)

    function, argument_sets = PROGRAMS["converge"]
    compiled = guardcache.jit(function, backend=backend, control_flow=control_flow)
    assert_alike(compiled(*argument_sets[0]), function(*argument_sets[0]))
    assert names == ({"if", "while"} if control_flow is True else set())


def recur(x, weight):
    state, scale = x[0] * 0, 1.0
    for i in range(len(x)):
        state = (state @ weight + x[i]).tanh() * scale
        if state.sum() > 0:
            scale = 0.5
    return state


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_gradients_flow_through_compiled_bodies(framework):
    module = pytest.importorskip(framework)
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(12, 3)), rng.normal(size=(3, 3))
    backend = guardcache.backends.fx("aot_eager") if framework == "torch" else "paddle_static"
    compiled = guardcache.jit(recur, backend=backend, fullgraph=True)

    def run(function):
        if framework == "torch":
            x, weight = (module.tensor(each, requires_grad=True) for each in arrays)
        else:
            x, weight = (module.to_tensor(each, stop_gradient=False) for each in arrays)
        result = function(x, weight)
        result.sum().backward()
        return result.detach().numpy(), x.grad.numpy(), weight.grad.numpy()

    assert_alike(run(compiled), run(recur))
    text = str(guardcache.explain(compiled))
    assert "`for` at test_blocks.py" in text
    assert any("# compiled by" in line and "tanh" in line for line in text.splitlines())
    assert "uncompiled" not in text


def test_an_error_in_a_compiled_body_leaves_the_earlier_writes():
    torch = pytest.importorskip("torch")

    def look_up(seen, table, places):
        for i in range(len(places)):
            seen[i] = table[places[i]].sum()

    compiled = guardcache.jit(look_up, backend=guardcache.backends.fx("aot_eager"), fullgraph=True)
    seen = torch.zeros(12)
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        compiled(seen, torch.ones(5), torch.arange(12)[:, None])
    assert seen.tolist() == [1] * 5 + [0] * 7
