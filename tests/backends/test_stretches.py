"""A backend of the user's own gets one graph across stores, modes and handlers."""

import warnings

import numpy as np
import pytest

from guardcache import custom_op, jit, stats
from guardcache.backends import fx
from guardcache.backends.eager import compile_graph
from tests.conftest import assert_same


def look_up(x, ids, log):
    log.append("before")
    try:
        doubled = x * 2
        log.append(doubled.sum())
        found = doubled[ids]
        log.append("found")
        return found + 1
    except IndexError:
        return doubled
    finally:
        log.append("finally")


def test_an_error_finds_its_handler_with_the_earlier_stores_done():
    wrapper, x = jit(look_up, backend=compile_graph, fullgraph=True), np.arange(3.0)
    for ids in map(np.array, ([0, 1], [0, 7], [2, 2])):
        ours, theirs = [], []
        assert_same(wrapper(x, ids, ours), look_up(x, ids, theirs))
        assert ours == theirs
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 2)


@pytest.mark.parametrize("error", [KeyError("its own"), KeyboardInterrupt()])
@pytest.mark.parametrize("index", [0, 7])
def test_the_callables_own_error_is_never_swallowed(error, index):
    def broken(*inputs):
        raise error

    log, wrapper = [], jit(look_up, backend=lambda sir, examples: broken, fullgraph=True)
    with pytest.raises(type(error)) as raised:
        wrapper(np.arange(3.0), np.array([index]), log)
    assert raised.value is error
    is_placed = index == 7 and isinstance(error, Exception)
    assert log == ["before", *[6.0] * is_placed, "finally"]


def test_a_write_to_an_input_is_never_repeated():
    def function(x, ids, log):
        x += 1
        log.append(1)
        return x[ids]

    x, log, wrapper = np.zeros(2), [], jit(function, backend=compile_graph, fullgraph=True)
    with pytest.raises(IndexError):
        wrapper(x, np.array([5]), log)
    assert (x.tolist(), log, stats(wrapper).graphs) == ([1, 1], [1], 2)


FACTORS = [1.0]


@custom_op("test_stretches::scaled(Tensor x) -> Tensor")
def scaled(x):
    return x * FACTORS[0]


scaled.register_meta(lambda x: x)


def test_a_custom_operator_sees_the_stores_before_it():
    def function(x, factor):
        y = x + 1
        FACTORS[0] = factor
        return scaled(y)

    wrapper = jit(function, backend=compile_graph, fullgraph=True)
    assert [wrapper(np.ones(1), factor).item() for factor in (2.0, 3.0)] == [4, 6]


def test_a_warning_that_raises_comes_before_the_next_operator():
    def function(x, ids):
        y = x * 2
        warnings.warn("first", UserWarning, stacklevel=1)
        return y[ids]

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="first"):
        jit(function, backend=compile_graph, fullgraph=True)(np.ones(2), np.array([5]))


@pytest.mark.parametrize("backend", [compile_graph, lambda *args: fx("eager")(*args)])
def test_an_error_inside_a_block_of_modes_leaves_gradients_as_they_were(backend):
    torch = pytest.importorskip("torch")

    def function(x, ids, log):
        log.append(x * 2)
        with torch.no_grad():
            found = x[ids]
        return found * x

    log, x = [], torch.ones(1, requires_grad=True)
    wrapper = jit(function, backend=backend, fullgraph=True)
    with pytest.raises(IndexError):
        wrapper(x, torch.tensor([5]), log)
    assert (torch.is_grad_enabled(), len(log), log[0].requires_grad) == (True, 1, True)
    assert wrapper(x, torch.tensor([0]), log).requires_grad
    assert stats(wrapper).graphs == 1


def test_a_layer_that_updates_its_buffers_does_not_run_again():
    torch = pytest.importorskip("torch")

    def function(norm, x, ids, log):
        log.append(norm(x))
        return x[ids]

    norm, wrapper = torch.nn.BatchNorm1d(2), jit(function, backend=compile_graph, fullgraph=True)
    with pytest.raises(IndexError):
        wrapper(norm, torch.ones(3, 2), torch.tensor([5]), [])
    assert norm.num_batches_tracked == 1


def test_a_whole_llama_is_one_graph():
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from tests.models.architectures import inputs_of, model_of

    model, inputs = model_of("llama"), inputs_of("llama")
    wrapper = jit(model, backend=compile_graph, fullgraph=True)
    assert torch.equal(wrapper(**inputs).logits, model(**inputs).logits)
    assert stats(wrapper).graphs == 1
