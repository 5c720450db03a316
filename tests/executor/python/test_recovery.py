"""An error that depends on an array's contents reaches the handlers that were translated away."""

import contextlib
import gc
import sys
import traceback
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import explain, jit, stats
from guardcache.backends.eager import compile_graph
from guardcache.sir.internal import recovery_of
from tests.conftest import run_both

X = np.arange(4.0)
GOOD, BAD = np.array([1, 2]), np.array([1, 9])
opaque = (lambda value: value).__call__  # written in C, so nothing can inline it


def chain(error):
    return [] if error is None else [repr(error), *chain(error.__context__)]


def catches(x, at, log):
    parts, y = [x * 2], x + 1
    try:
        parts.append(y)
        y = y * 3
        parts.append(y[at])
        y = y * 5
    except IndexError as error:
        log.append((str(error), sys.exception() is error))
    return y, parts


def catches_in_a_callee(x, at, log):
    total = []
    for index, (name, scale) in enumerate({"a": 2, "b": 3}.items()):
        total += [name, index, catches(x * scale, at, log=log)[0] + 1]
    return total


def catches_in_a_caller(x, at, log):
    try:
        return sum(x[each] for each in [GOOD, at])
    except IndexError:
        return x * 2
    finally:
        log.append("done")


@contextlib.contextmanager
def noting(log):
    log.append("in")
    try:
        yield len(log)
    except IndexError:
        log.append("caught")
    finally:
        log.append("out")


def in_a_context_manager(x, at, log):
    with noting(log) as first, noting(log):
        x = x[at] * first
    return x + 1


def fails_in_a_handler(x, at, log):
    try:
        try:
            return {}["gain"]
        except KeyError as error:
            return x[at], error.args
    except IndexError as error:
        return chain(error)


def leaves_a_generator(x, at, log):
    def pieces():
        try:
            yield from (GOOD, at)
        finally:
            log.append("closed")

    try:
        for each in pieces():
            log.append(x[each])
    except IndexError:
        log.append("caught")


def shares_a_cell(x, at, log):
    def read():
        return y

    y = x * 2
    with contextlib.suppress(IndexError):
        y = y + 1
        y = y[at]
    y = y * 2
    return read()


@pytest.mark.parametrize("backend", ["eager", compile_graph])
@pytest.mark.parametrize(
    "function",
    [
        catches,
        catches_in_a_callee,
        catches_in_a_caller,
        in_a_context_manager,
        fails_in_a_handler,
        leaves_a_generator,
        shares_a_cell,
    ],
)
def test_one_entry_serves_the_calls_that_fail_and_those_that_do_not(function, backend):
    wrapper = jit(function, fullgraph=True, backend=backend)
    for at in (BAD, GOOD, BAD, GOOD):
        run_both(function, wrapper, (X, at, []))
    assert (stats(wrapper).hits, stats(wrapper).entries) == (3, 1)


def test_an_error_that_leaves_keeps_its_context_and_its_line():
    def inner(x, at, log):
        try:
            return x[at]
        finally:
            log.append("inner")

    def function(x, at, log):
        try:
            raise KeyError("first")
        except KeyError:
            return inner(x, at, log)

    def outcome(function):
        log = []
        try:
            raise OSError("outside")
        except OSError:
            with pytest.raises(IndexError) as caught:
                function(X, BAD, log)
        lines = [f.lineno for f in traceback.extract_tb(caught.tb)[1:] if f.filename == __file__]
        return log, chain(caught.value), lines

    assert outcome(jit(function, fullgraph=True)) == outcome(function)


def test_a_failed_call_keeps_nothing_alive():
    wrapper = jit(catches_in_a_callee)
    wrapper(X, BAD, [])
    gc.collect()
    gc.disable()
    try:
        x = X.copy()
        reference = weakref.ref(x)
        wrapper(x, BAD, [])
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_statements_share_a_recovery_and_build_nothing_for_it():
    def body(x):
        for _ in range(50):
            x = x * 2 + 1
        return x

    def function(x, log):
        notes = {"seen": [x]}
        try:
            return body(x)
        finally:
            log.append(len(notes))

    graphs = []
    wrapper = jit(function, backend=lambda sir, _: graphs.append(sir) or compile_graph(sir))
    run_both(function, wrapper, (X, []))
    (graph,) = graphs
    assert len(graph.statements) == 100
    assert len(set(map(recovery_of, graph.statements)) - {None}) == 1


def test_a_temporary_is_still_reused_inside_a_try():
    def function(a, b):
        try:
            return a * 2 + b
        except ValueError:
            return a

    a, b = np.ones((300, 300), order="F"), np.ones((300, 300))
    assert jit(function, fullgraph=True)(a, b).strides == function(a, b).strides == a.strides


class Picked:
    def __init__(self, x, at):
        try:
            self.value = x[at]
        except IndexError:
            self.value = x


def test_a_handler_that_could_not_be_resumed_runs_in_python():
    def function(x, at):
        return Picked(x * 2, at).value + 1

    wrapper = jit(function)
    for at in (GOOD, BAD):
        run_both(function, wrapper, (X, at))
    (stop,) = explain(wrapper).breaks
    assert "`__init__`" in stop.reason
    assert stats(wrapper).graphs >= 2


class Window:
    """Python iterates over it by calling `__getitem__`, until that raises `IndexError`."""

    def __init__(self, x, at):
        self.x, self.at = x, at

    def __len__(self):
        return 2

    def __getitem__(self, position):
        return self.x[self.at + (0, 1)[position]]


@pytest.mark.parametrize(
    "consume",
    [
        list,
        lambda window: [item + 1 for item in window],
        lambda window: list(reversed(window)),
        lambda window: next(iter(window), None),
    ],
)
def test_an_index_error_of_an_array_ends_an_iteration(consume):
    def function(x, at):
        return consume(Window(x * 2, at))

    wrapper = jit(function)
    for at in (GOOD, BAD, GOOD + 1):
        run_both(function, wrapper, (X, at))
    assert "could end an iteration" in explain(wrapper).breaks[0].reason
    assert stats(wrapper).graphs >= 1
    assert stats(wrapper).hits >= 1


@guardcache.custom_op("recovery::waits(Tensor x) -> Tensor")
def waits(x):
    raise KeyboardInterrupt


waits.register_meta(lambda x: x)


@pytest.mark.parametrize("during", ["a statement", "the translation of a part"])
def test_an_interrupt_ends_a_no_grad_block(during):
    torch = pytest.importorskip("torch")

    def backend(sir, examples):
        if "sin" in str(sir) and during != "a statement":
            raise KeyboardInterrupt
        return compile_graph(sir)

    def function(x):
        with torch.no_grad():
            return waits(np.sin(opaque(x * 2)))

    with pytest.raises(KeyboardInterrupt):
        jit(function, backend=backend)(X)
    assert torch.is_grad_enabled()
