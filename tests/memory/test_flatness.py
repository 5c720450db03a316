"""Memory and reference counts do not grow with use. `make soak` runs every case at full length."""

import contextlib
import gc
import itertools
import os
import sys

import numpy as np
import pytest

import guardcache
from guardcache import CodeCache, Frame, hook
from guardcache import exprs as e
from guardcache import guards as g

IS_SOAK = os.environ.get("GUARDCACHE_SOAK") == "1"
# Bounded memories are cut back every 4,096 misses, so both readings come at the same point of that.
HITS, MISSES = 1_000_000, 25 * 4096
# Translating takes a millisecond, so `jit` and `specialize` get the full counts only in a soak.
DOOR_HITS, DOOR_MISSES = (HITS, MISSES) if IS_SOAK else (2000, 96)

X, ARRAY, SCALE = e.LocalVarExprNode("x"), np.ones(3), 2.5

pytestmark = pytest.mark.skipif(not sys.getallocatedblocks(), reason="blocks are not counted")


class Layer:
    def __init__(self):
        self.weight = ARRAY

    def forward(self, x, *rest, scale=SCALE, **options):
        return x * self.weight * scale


LAYER = Layer()
WATCHED = [X, ARRAY, ARRAY.dtype, SCALE, Layer, LAYER, Layer.forward, np.ndarray, globals()]


@contextlib.contextmanager
def hooked(callback, *functions):
    hook.sot_setup_codes_with_graph([function.__code__ for function in functions])
    hook.set_eval_frame(callback)
    try:
        yield
    finally:
        hook.set_eval_frame(None)


@pytest.fixture(params=["hook off", "hook on"])
def setting(request):
    return request.param


def footprint(watched):
    while gc.collect():
        pass
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks(), [sys.getrefcount(each) for each in watched]


def repeat(step, numbers, count):
    for number in itertools.islice(numbers, count):
        step(number)


def assert_flat(step, count, setting="hook off", *, watched=(), slack=100):
    """After a warm-up, `count` steps leave at most `slack` more blocks, and no more references."""
    numbers, watched = itertools.count(), [*WATCHED, *watched]
    with contextlib.ExitStack() as stack:
        if setting == "hook on":
            stack.enter_context(hooked(lambda frame: None, repeat, step))
        repeat(step, numbers, max(count // 10, 48))
        blocks, references = footprint(watched)
        repeat(step, numbers, count)
        later_blocks, later_references = footprint(watched)
    print(f"{later_blocks - blocks:+} blocks over {count} steps")
    assert later_references == references, "references"
    assert later_blocks - blocks <= slack, "blocks"


def test_a_leak_is_noticed():
    kept = []
    with pytest.raises(AssertionError, match="blocks"):
        assert_flat(lambda number: kept.append(object()), DOOR_MISSES, slack=DOOR_MISSES // 2)
    with pytest.raises(AssertionError, match="references"):
        assert_flat(lambda number: kept.append(ARRAY), DOOR_MISSES)


def test_hits_of_a_cache(setting):
    cache, payload, frame = CodeCache(), object(), Frame({"x": LAYER})
    weight = g.GuardNode(g.NumPyDtypeMatchGuard("f8"), [e.AttributeExprNode(X, "weight")])
    for layer in Layer, LAYER:
        cache.insert([g.GuardNode(g.IdMatchGuard(layer), [X]), weight], payload)
    assert_flat(lambda number: cache.lookup(frame), HITS, setting, watched=[payload, frame, cache])
    assert guardcache.stats(cache).hits > HITS


@pytest.mark.parametrize("loss", ["evictions", "invalidations"])
def test_misses_of_a_cache(setting, loss):
    cache, payload = CodeCache(8), object()

    def step(number):
        value = number if loss == "evictions" else Layer()
        guard = g.ValueMatchGuard(value)
        if cache.lookup(Frame({"x": value})) is None:
            cache.insert([g.GuardNode(guard, [X], origin="here")], payload)

    assert_flat(step, MISSES, setting, watched=[payload, cache])
    stats = guardcache.stats(cache)
    assert min(stats.misses, getattr(stats, loss)) > MISSES


def specialized(function, **options):
    params = {"n": guardcache.Const()} if "n" in function.__code__.co_varnames else {}
    if "self" in function.__code__.co_varnames:
        params["self"] = guardcache.Identity()
    return guardcache.specialize(lambda request: lambda *args: None, params=params, **options)(
        function
    )


def jitted(function, **options):
    return guardcache.jit(function, dynamic=False, **options)


@pytest.fixture(params=[specialized, jitted])
def door(request):
    return request.param


def test_hits_of_a_method_with_keywords(door, setting):
    class Model(Layer):
        forward = door(Layer.forward)

    model = Model()

    def step(number):
        if number % 2:
            model.forward(ARRAY)
        else:
            model.forward(ARRAY, ARRAY, scale=SCALE, bias=ARRAY)

    assert_flat(step, DOOR_HITS, setting, watched=[model, Model.forward])
    assert guardcache.stats(Model.forward).hits > DOOR_HITS


def shift(x, n):
    return x + n


def by_class(x, cls):
    return x if issubclass(cls, int) else -x


@pytest.mark.parametrize("loss", ["evictions", "invalidations"])
def test_misses_of_a_function(door, setting, loss):
    function = door(shift if loss == "evictions" else by_class, max_entries=8)

    def step(number):
        # Bounded memories take thousands of new values to fill, so a short run repeats a few.
        value = number if IS_SOAK else number % 16
        if loss == "invalidations":
            if number % 4 == 0:
                gc.collect(1)
            value = type("ShortLived", (), {})
        for _ in range(2):  # without the hit, jit would give up
            function(ARRAY, value)

    assert_flat(step, DOOR_MISSES, setting, watched=[function], slack=max(DOOR_MISSES // 10, 80))
    stats = guardcache.stats(function)
    assert min(stats.hits, stats.misses, getattr(stats, loss)) > DOOR_MISSES


def with_breaks(x):
    for _ in range(2):
        x = x * SCALE
        if x.sum() > 0:
            x = x.astype("float32")  # no block can merge two dtypes
    return x


def test_hits_across_graph_breaks(setting):
    function = jitted(with_breaks)
    assert_flat(lambda number: function(ARRAY), DOOR_HITS, setting, watched=[function])
    stats = guardcache.stats(function)
    assert stats.hits > DOOR_HITS
    assert stats.breaks > 0


def test_hits_under_a_profile(door, setting):
    function = door(shift)
    with guardcache.profile() as profile:
        assert_flat(lambda number: function(ARRAY, number % 3), DOOR_HITS, setting)
    assert [cache.hits > DOOR_HITS for cache in profile.caches] == [True]


def test_calls_that_raise(setting):
    def fail(*args):
        raise OSError

    def pick(x, index):
        return x[index]

    picker, cache, outside = jitted(pick), CodeCache(), np.array([7])
    cache.insert([g.GuardNode(g.LambdaGuard(fail), [e.AttributeExprNode(X, "weight")])], None)
    unbuildable = guardcache.specialize(fail)(pick)
    calls = [
        (IndexError, lambda: picker(ARRAY, outside)),
        (TypeError, lambda: picker(ARRAY, unknown=ARRAY)),
        (OSError, lambda: cache.lookup(Frame({"x": LAYER}))),
        (OSError, lambda: unbuildable(ARRAY, outside)),
        (TypeError, lambda: cache.insert([g.DummyGuardNode(), X], ARRAY)),
        (ValueError, lambda: g.ArrayMatchGuard(ARRAY.dtype, [1] * 6, strides=[1])),
    ]

    def step(number):
        error, call = calls[number % len(calls)]
        with contextlib.suppress(error):
            call()
            pytest.fail(f"no {error.__name__}")

    count = DOOR_HITS // 10 * len(calls)
    assert_flat(step, count, setting, watched=[outside, fail, picker])


@pytest.mark.parametrize("answer", ["code", "callable", "error"])
def test_frames_that_the_hook_replaces(answer):
    def original(x, *rest, scale=SCALE, **options):
        pytest.fail("it was not replaced")

    def replacement(x, *rest, scale=SCALE, **options):
        return x

    def callback(frame):
        if frame.function is not original:
            return None
        if answer == "error":
            raise OSError
        return replacement.__code__ if answer == "code" else replacement

    def step(number):
        with contextlib.suppress(OSError):
            original(ARRAY, LAYER, bias=ARRAY)

    with hooked(callback, original, step, repeat, assert_flat):
        assert_flat(step, DOOR_HITS, watched=[original, replacement, replacement.__code__])


def test_functions_that_come_and_go(door, setting):
    def step(number):
        function = door(eval("lambda x: x + 1 if x.sum() > 0 else x", {}))
        function(ARRAY)
        assert guardcache.stats(function).misses == 1

    count = max(DOOR_MISSES // 20, 64)
    assert_flat(step, count, setting, slack=count // 2)
