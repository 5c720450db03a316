"""What a compiler's graph must not reorder or lose, on `fx` and on a backend of the user's own."""

import collections
import contextvars
import functools
import logging
import types

import pytest

from guardcache import explain, jit, stats
from guardcache.backends import fx
from guardcache.backends.eager import compile_graph

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
reentrant = functools.partial(checkpoint, use_reentrant=True)

BACKENDS = {"eager": fx("eager"), "aot_eager": fx("aot_eager"), "own": compile_graph}
on_each_backend = pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
STATE, FACTOR = types.SimpleNamespace(factor=1.0), contextvars.ContextVar("factor", default=1.0)


def compare(function, backend):
    """Values, dtypes, gradients and the later random numbers, on a miss and on a hit."""

    def outcome(call):
        torch.manual_seed(0)
        x, w = torch.ones(4, 4), torch.ones(4, 4, requires_grad=True)
        y = call(x, w)
        if y.requires_grad:
            y.sum().backward()
        return x, y, y.requires_grad, w.grad, torch.rand(2)

    wrapper = jit(function, backend=backend, fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(outcome(wrapper), outcome(function), rtol=0, atol=0)
    assert stats(wrapper).hits == 1
    return wrapper


class Scaled(torch.autograd.Function):
    forward = staticmethod(lambda context, w, holder: w * holder.x)
    backward = staticmethod(lambda context, gradient: (gradient, None))


def before_a_write(x, w):
    y = reentrant(lambda v: v * x, w)
    x.add_(1)
    return y


def with_an_object(x, w):
    y = Scaled.apply(w, types.SimpleNamespace(x=x))
    x.add_(1)
    return y


def with_a_write(x, w):
    reentrant(lambda v: v * x.add_(1), w)
    return x * 2


def under_autocast(x, w):
    with torch.autocast("cpu"):
        return reentrant(lambda v: v @ x, w * 2)


def under_no_grad(x, w):
    doubled = w * 2
    with torch.no_grad():
        return reentrant(lambda v: v * x, doubled)


def before_a_draw(x, w):
    return reentrant(lambda v: torch.dropout(v, 0.5, True), w) + torch.rand(4, 4)


@pytest.mark.parametrize("backend", ["eager", "own"])
@pytest.mark.parametrize(
    "function",
    [before_a_write, with_an_object, with_a_write, under_autocast, under_no_grad, before_a_draw],
)
def test_a_real_call_stays_in_its_place(function, backend):
    compare(function, BACKENDS[backend])


@on_each_backend
def test_a_cache_is_filled_under_the_modes_of_its_call(backend):
    records = functools.cache(lambda: torch.is_grad_enabled())

    def function(x):
        with torch.no_grad():
            flag = records()
        return flag, x + 1

    assert jit(function, backend=backend, fullgraph=True)(torch.ones(1))[0] is False
    assert records() is False


@on_each_backend
def test_a_log_shows_a_tensor_as_it_was(backend, caplog):
    log = logging.getLogger(__name__)

    def function(x):
        log.warning("%s", x)
        return x.add_(1)

    jit(function, backend=backend, fullgraph=True)(torch.ones(1))
    assert "tensor([1.])" in caplog.text


@on_each_backend
def test_the_making_of_objects_does_not_end_a_graph(backend):
    pair = collections.namedtuple("pair", "left right")

    def function(x, log):
        y = x + 1
        log.append((pair(y, 1), log.append, {1, 2}, lambda: y))
        return y * 2

    wrapper = jit(function, backend=backend, fullgraph=True)
    assert wrapper(torch.ones(1), log := []).item() == 4
    assert (log[0][0].left.item(), stats(wrapper).graphs) == (2, 1)


@torch.library.custom_op("test_order::scaled", mutates_args=())
def scaled(x: torch.Tensor) -> torch.Tensor:
    return x * STATE.factor * FACTOR.get()


scaled.register_fake(torch.empty_like)


@on_each_backend
@pytest.mark.parametrize(
    "call", [scaled, functools.partial(checkpoint, scaled, use_reentrant=False)]
)
def test_an_operator_of_a_library_sees_the_stores_before_it(call, backend):
    def function(x, w):
        y = x + 1
        STATE.factor, token = 3.0, FACTOR.set(5.0)
        y = call(y)
        STATE.factor = 1.0
        FACTOR.reset(token)
        return y + 1

    compare(function, backend)


def dropped(x, w):
    return checkpoint(lambda v: torch.dropout(v, 0.5, True).sin(), w * 2, use_reentrant=False)


@on_each_backend
def test_a_checkpoint_recomputes_with_the_same_random_numbers(backend):
    wrapper = compare(dropped, backend)
    assert stats(wrapper).graphs == 1
    assert "not compiled" not in str(explain(wrapper))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


class Twins(torch.autograd.Function):
    backward = staticmethod(lambda context, of_view, of_base: of_view * 3 + of_base * 5)

    @staticmethod
    def forward(context, x):
        base = x * 2
        return base.view_as(base), base


def beside_its_base(x, w):
    STATE.base = w * 2
    return Reversed.apply(STATE.base)


def beside_its_twin(x, w):
    view, STATE.base = Twins.apply(w * 2)
    return view


def viewed_again(x, w):
    return Reversed.apply(w)[1:]


@pytest.mark.parametrize("function", [beside_its_base, beside_its_twin, viewed_again])
def test_a_function_that_returns_a_view_keeps_its_backward(function):
    assert "apply, as it returns a view" in str(explain(compare(function, fx("aot_eager"))))


@on_each_backend
def test_an_error_closes_a_generator_before_the_handler_runs(backend):
    def items(x, log):
        try:
            yield x
        finally:
            log.append("closed")

    def function(x, ids, log):
        try:
            for item in items(x, log):
                y = item + 1 if item.sum() > 0 else item
                log.append("begun")
                log.append(y[ids])
        except IndexError:
            log.append("handler")

    wrapper = jit(function, backend=backend)
    for _ in range(2):
        wrapper(torch.ones(2), torch.tensor([9]), log := [])
        assert log == ["begun", "closed", "handler"]
    assert stats(wrapper).hits
