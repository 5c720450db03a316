"""Paddle's ways to add an operator: `PyLayer` and `recompute`."""

import pytest

from guardcache import jit, stats

paddle = pytest.importorskip("paddle")
recompute = pytest.importorskip("paddle.distributed.fleet.utils").recompute

CALLS = []


class Scaled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x, factor=2):
        CALLS.append("forward")
        context.save_for_backward(x)
        rounded = x.round()
        context.mark_non_differentiable(rounded)
        return x * factor, rounded, factor

    @staticmethod
    def backward(context, gradient, _):
        return gradient * context.saved_tensor()[0] * 7


class Reversed(paddle.autograd.PyLayer):
    forward = staticmethod(lambda context, x: x)
    backward = staticmethod(lambda context, gradient: -gradient)


def counted(x):
    CALLS.append("body")
    return x.sin() * 2


scaled = Scaled.apply
OPERATORS = {
    "PyLayer": lambda x: Scaled.apply(x, factor=3)[0],
    "bound apply": lambda x: scaled(x)[0],
    "not differentiable": lambda x: Scaled.apply(x)[1] * x,
    "identity": lambda x: Reversed.apply(x),
    "recompute": lambda x: recompute(counted, x),
    "not reentrant": lambda x: recompute(counted, x, use_reentrant=False),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_values_gradients_and_calls_with_symbolic_sizes(name):
    operator = OPERATORS[name]

    def function(x):
        y = operator(x * 1)
        return y, (y.dtype, tuple(y.shape), y.stop_gradient)

    def run(candidate, n):
        CALLS.clear()
        x = paddle.linspace(1, 2, n)
        x.stop_gradient = False
        y, metas = candidate(x)
        y.sum().backward()
        return y.tolist(), metas, x.grad.tolist(), CALLS.copy()

    jitted = jit(function, fullgraph=True)
    for n in (3, 4, 5, 6):
        assert run(jitted, n) == run(function, n)
    assert stats(jitted).hits == 2
