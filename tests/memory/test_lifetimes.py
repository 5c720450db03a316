"""Caches, explanations and profiles keep no argument alive, and no function that was dropped."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import guardcache


@pytest.fixture(params=["numpy", "torch", "paddle"])
def ones(request):
    return pytest.importorskip(request.param).ones


@pytest.fixture(params=[guardcache.jit, guardcache.specialize(lambda request: request.function)])
def door(request):
    return request.param


@pytest.fixture(params=[contextlib.nullcontext, guardcache.profile], ids=["alone", "profiled"])
def setting(request):
    with request.param():
        yield


@contextlib.contextmanager
def no_collections():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def straight(x, others):
    return x * 2 + others["bias"]


def with_break(x, others):
    doubled = x * 2
    return doubled + others["bias"] if doubled.sum() > 0 else x


def unsupported(x, others):
    try:
        return x + others["bias"]
    finally:
        pass


@pytest.mark.parametrize("function", [straight, with_break, unsupported])
def test_arguments_and_results_are_freed_at_once(ones, door, setting, function):
    """They can be large, so they must not even wait for the cycle collector."""
    function = door(function)
    for size in 2, 3:  # frameworks keep frames from their lazy imports, as for symbolic sizes
        function(ones([size]), {"bias": ones([size])})
    guardcache.clear(function)
    with no_collections():
        for size in 2, 2, 2, 2, 3, 4:
            x, bias = ones([size]), ones([size])
            result = function(x, {"bias": bias})
            assert "entry 0" in str(guardcache.explain(function))
            alive = [weakref.ref(each) for each in (x, bias, result)]
            del x, bias, result
            assert [each() for each in alive] == [None] * 3
    stats = guardcache.stats(function)
    assert stats.hits + stats.fallbacks >= 3


def test_a_global_array_that_is_replaced_is_freed(ones, setting):
    namespace = {"weight": ones([2])}
    function = guardcache.jit(eval("lambda x: x * weight", namespace))
    for _ in range(5):
        function(ones([2]))
    assert guardcache.stats(function).hits == 4
    alive = weakref.ref(namespace.pop("weight"))
    gc.collect()
    assert alive() is None


def test_a_dropped_function_is_freed_with_what_it_closes_over(door, setting):
    def make():
        class Owner:
            weight = np.ones(2)

        @door
        def countdown(x, n):
            x = x + (Owner.__name__ == "")
            return countdown(x, n - 1) if x.sum() * n > 0 else x

        for _ in range(4):
            countdown(np.ones(2), 2)
        assert guardcache.stats(countdown).hits > 0
        return [weakref.ref(each) for each in (countdown, countdown.__wrapped__, Owner.weight)]

    alive = make()
    while gc.collect():
        pass
    assert [each() for each in alive] == [None] * 3
