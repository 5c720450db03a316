"""Blocks and decorators that change torch's modes inside a decorated function."""

import contextlib

import pytest

import guardcache

torch = pytest.importorskip("torch")

from guardcache.frameworks._torch.settings import autocast_depth  # noqa: E402


def state():
    autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), *autocast


def product(x):
    y = (x + 1) @ (x + 1)
    return y, y.requires_grad, y.dtype, state()


def under(make):
    def function(x):
        with make():
            inside = product(x)
        return inside, product(x)

    return function


def nested(x):
    with torch.no_grad(), torch.autocast("cpu"):
        first = product(x)
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            second = product(x)
        return first, second, product(x)


def broken(x):
    with torch.no_grad(), torch.autocast("cpu"):
        first = product(x)
        return first, product(x if x.sum() > 0 else -x)


def plain(result):
    if isinstance(result, torch.Tensor):
        return result.tolist(), result.dtype, result.requires_grad, result.is_inference()
    return list(map(plain, result)) if isinstance(result, tuple) else result


BLOCKS = [
    under(torch.no_grad),
    under(torch.enable_grad),
    under(lambda: torch.set_grad_enabled(False)),
    under(lambda: torch.autocast("cpu", torch.float16)),
    under(lambda: torch.autocast("cpu", enabled=False)),
    torch.no_grad()(product),
    torch.autocast("cpu")(product),
    nested,
]


@pytest.mark.parametrize("function", [*BLOCKS, broken, under(torch.inference_mode)])
def test_a_block_under_each_mode_of_the_caller(function):
    wrapper, x = guardcache.jit(function), torch.eye(3, requires_grad=True)
    outer = [contextlib.nullcontext, torch.no_grad, lambda: torch.autocast("cpu")]
    for make in outer * 2:
        with make():
            before = state(), autocast_depth()
            assert plain(wrapper(x)) == plain(function(x))
            assert (state(), autocast_depth()) == before
    stats = guardcache.stats(wrapper)
    assert stats.hits == 3
    assert function not in BLOCKS or (stats.graphs, stats.breaks) == (3, 0)


def test_an_error_inside_a_block_restores_the_modes():
    @guardcache.jit(fullgraph=True)
    def pick(x, index):
        with torch.no_grad(), torch.autocast("cpu"):
            return x[index] * 2

    before = state(), autocast_depth()
    assert pick(torch.ones(2), torch.tensor([1])).tolist() == [2]
    with pytest.raises(IndexError):
        pick(torch.ones(2), torch.tensor([5]))
    assert guardcache.stats(pick).hits == 1
    assert (state(), autocast_depth()) == before


def test_a_mode_that_the_function_leaves_changed():
    @guardcache.jit(fullgraph=True)
    def switch(x, mode):
        torch.set_grad_enabled(mode)
        return x * 2

    with torch.enable_grad():
        for mode in (False, False, True, True, False):
            assert switch(torch.ones(2, requires_grad=True), mode).requires_grad == mode
            assert torch.is_grad_enabled() == mode


def test_autocast_forgets_its_copy_of_a_weight_after_the_block():
    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    function = torch.autocast("cpu")(lambda x: layer(x))
    wrapper = guardcache.jit(function, fullgraph=True)
    for _ in range(3):
        assert torch.equal(wrapper(x), function(x))
        wrapper(x)
        layer.weight.data += 1
