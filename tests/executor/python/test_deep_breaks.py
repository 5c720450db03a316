"""A break costs only itself, however deep it is in calls, handlers and loops."""

import collections
import contextlib
import functools
import gc
import threading

import numpy as np
import pytest

import guardcache
from guardcache import explain, stats
from tests.conftest import assert_same, run_both

X = np.arange(4.0)
jit = functools.partial(guardcache.jit, control_flow=False)  # so that a branch on contents breaks


def decides(x):
    return np.sin(x) if np.cos(x).sum() > -99 else x


def tidy(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        try:
            return np.tanh(function(*args, **kwargs))
        finally:
            args[-1].append("tidied")

    return wrapper


class Block:
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    @tidy
    def forward(self, x, log, *, gain):
        return decides(x * gain)


BLOCKS = [Block(), Block(), Block()]


@contextlib.contextmanager
def noting(log):
    log.append("in")
    try:
        yield
    finally:
        log.append("out")


def in_layers(x, log):
    return np.exp(functools.partial(BLOCKS[0], gain=2)(x, log))


def in_a_with_block(x, log):
    with noting(log), contextlib.suppress(KeyError):
        x = np.tanh(decides(x))
    return np.exp(x)


def in_a_loop(x, log):
    for index, (block, gain) in enumerate(zip(BLOCKS, (2.0, 3.0, 4.0), strict=True)):
        x = block(x, log, gain=gain)
        log.append(index)
    return np.exp(x)


def in_a_loop_that_is_left(x, log):
    for name, block in {"a": BLOCKS[0], "b": BLOCKS[1]}.items():
        x = block(x, log, gain=2)
        if name == "a":
            break
    return np.exp(x)


def in_a_comprehension(x, log):
    return np.exp([np.tanh(decides(x + shift)) for shift in range(3)][-1])


def in_a_loop_over_a_generator(x, log):
    for y in (x * gain for gain in (1, 2)):
        x = x + np.tanh(decides(y))
    return np.exp(x)


def in_a_generator_loop_that_is_left(x, log):
    def stream():
        try:
            yield from (x, x)
        finally:
            log.append("closed")

    for y in stream():
        x = np.tanh(decides(y))
        break
    log.append("left")
    return np.exp(x)


def in_the_arguments_of_built_in_methods(x, log):
    log.append(np.tanh(x).clip(decides(x)))
    return np.exp(x)


@pytest.mark.parametrize(
    "function",
    [
        in_layers,
        in_a_with_block,
        in_a_loop,
        in_a_loop_that_is_left,
        in_a_comprehension,
        in_a_loop_over_a_generator,
        in_a_generator_loop_that_is_left,
        in_the_arguments_of_built_in_methods,
    ],
)
def test_all_but_the_break_is_in_graphs_and_it_counts_once(function):
    wrapper = jit(function)
    for _ in range(2):
        run_both(function, wrapper, (X, []))
    hits = stats(wrapper).hits
    run_both(function, wrapper, (X, []))
    assert stats(wrapper).hits == hits + 1
    (stop,) = explain(wrapper).breaks
    assert (stop.line, stats(wrapper).breaks) == (decides.__code__.co_firstlineno + 1, 1)
    graphs = [entry.sir or "" for entry in explain(wrapper).entries]
    assert "np.cos" in graphs[0]
    assert all(any(name in sir for sir in graphs) for name in ("np.sin", "np.tanh", "np.exp"))


def test_a_built_in_method_is_told_from_another_of_its_name():
    def function(x, put):
        put("key", x + 1)

    wrapper = jit(function)
    for method in ("pop", "setdefault", "get", "setdefault"):
        ours, theirs = {}, {}
        wrapper(X, getattr(ours, method)), function(X, getattr(theirs, method))
        assert_same(ours, theirs)
    assert (stats(wrapper).hits, stats(wrapper).breaks) == (1, 0)
    ordered = collections.OrderedDict()
    wrapper(X, ordered.setdefault)
    assert list(ordered) == ["key"]
    ordered.clear()
    wrapper(X, super(collections.OrderedDict, ordered).setdefault)  # this leaves out the order
    assert (list(ordered), list(dict.keys(ordered))) == ([], ["key"])


def test_a_translation_keeps_no_real_generator_alive():
    def stream(log):
        try:
            yield from (1, 2)
        finally:
            log.append("closed")

    def function(x, log):
        for gain in stream(log):
            x = decides(x * gain)
            sum(decides(x)[9] for _ in "ab")

    log = []
    gc.disable()
    try:
        with contextlib.suppress(IndexError):
            jit(function)(X, log)
        assert log == ["closed"]
    finally:
        gc.enable()


def test_a_reason_names_a_function_that_an_earlier_break_left_on_the_stack():
    wrapper = jit(lambda x: print(decides(x)))
    wrapper(X)
    assert explain(wrapper).breaks[1].reason.startswith("`print` is called")


def test_the_instruction_runs_under_the_real_handlers():
    def parse(x, text):
        return x * 2 + np.fromstring(text, sep=",").item(3)

    def forgiving(x, text):
        try:
            return parse(x + 1, text)
        except IndexError:
            return x

    def function(x, text):
        return np.exp(forgiving(x, text))

    wrapper = jit(function)
    for text in ("1", "1", "1,2,3,4"):
        run_both(function, wrapper, (X, text))
        assert any("np.exp" in (entry.sir or "") for entry in explain(wrapper).entries)


def test_the_handlers_stay_in_force_once_python_has_specialized_the_instruction():
    def stream(x, at):
        yield x
        yield decides(x)[at]

    class Holder:
        def __init__(self, x, at):
            self.x = x[at]

        @property
        def last(self):
            return decides(self.x)[1]

    def function(x, at):
        caught = []
        try:
            for y in stream(x, at):
                x = x + y.sum()
        except IndexError:
            caught.append("generator")
        return x, caught

    def reads(x, at):
        try:
            return Holder(x, at).last
        except IndexError:
            return None

    for each in (function, reads):
        wrapper = jit(each)
        for at in [[0, 1]] * 20 + [[9, 9]] * 2 + [[0]] * 20:
            run_both(each, wrapper, (X, np.array(at)))


def test_the_body_of_a_with_block_that_is_written_in_c_is_captured():
    lock = threading.Lock()

    def function(x, at):
        with lock:
            return np.sin(x)[at]

    wrapper = jit(function)
    run_both(function, wrapper, (X, np.array([1])))
    with pytest.raises(IndexError):
        wrapper(X, np.array([9]))
    assert not lock.locked()
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)


def test_a_model_with_a_break_in_each_layer_has_all_layers_in_graphs():
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 4)

        def forward(self, x):
            x = self.linear(x)
            return x.tanh() if x.isfinite().all() else x

    torch.manual_seed(0)
    layers = torch.nn.ModuleList(Layer() for _ in range(32))

    @torch.no_grad()
    def model(x):
        for layer in layers:
            x = x + layer(x)
        return x

    wrapper, x = jit(model), torch.ones(4)
    for _ in range(2):
        assert_same(wrapper(x).numpy(), model(x).numpy())
    assert (stats(wrapper).hits, stats(wrapper).breaks) == (1, 1)
    assert stats(wrapper).graphs <= 5
    assert sum(e.hits for e in explain(wrapper).entries if "tanh" in (e.sir or "")) >= 63


def test_backward_is_one_break():
    torch = pytest.importorskip("torch")

    def function(weight):
        weight.sin().sum().backward()
        return weight.detach().exp()

    wrapper, weight = jit(function), torch.zeros(2, requires_grad=True)
    assert [wrapper(weight).tolist() for _ in range(2)] == [[1, 1]] * 2
    assert weight.grad.tolist() == [2, 2]
    assert (stats(wrapper).hits, stats(wrapper).breaks, stats(wrapper).graphs) == (1, 1, 2)
