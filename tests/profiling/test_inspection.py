import weakref

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, CodeCache, Frame, explain, frozen, jit, stats
from guardcache import guards as g
from guardcache.exprs import LocalVarExprNode

BATCH = LocalVarExprNode("batch")


def last_miss(chains, **local_names):
    cache = CodeCache()
    for chain in chains:
        cache.insert(chain, None)
    cache.lookup(Frame(local_names))
    return explain(cache).misses[-1]


@pytest.mark.parametrize(
    ("guard", "value", "text"),
    [
        (g.ArrayMatchGuard("f8", [32]), np.ones(17), "batch.shape[0]: expected 32, got 17"),
        (g.ArrayMatchGuard("f4", [1]), np.ones(1), "batch.dtype: expected float32, got float64"),
        (g.NumPyArrayShapeMatchGuard([None]), np.ones(()), "batch.shape: expected (any,), got ()"),
        (g.TypeMatchGuard(int), "a", "type(batch): expected int, got str"),
        (g.ValueMatchGuard((1,)), (True,), "batch: expected (1,), got (True,)"),
        (g.LengthMatchGuard(1), [], "len(batch): expected 1, got 0"),
        (
            g.GuardGroup([g.TypeMatchGuard(list), g.LengthMatchGuard(1)]),
            [],
            "len(batch): expected 1, got 0",
        ),
    ],
)
def test_a_miss_is_told_in_the_users_names(guard, value, text):
    assert str(last_miss([[g.GuardNode(guard, [BATCH])]], batch=value)) == text


def test_a_miss_is_compared_with_the_entry_that_came_nearest():
    def chain(kind, size):
        return [
            g.GuardNode(g.ValueMatchGuard(kind), [LocalVarExprNode("kind")]),
            g.GuardNode(g.ValueMatchGuard(size), [BATCH], origin="model.py:7"),
        ]

    miss = last_miss([chain("a", 1), chain("b", 2), chain("c", 3)], kind="b", batch=5)
    assert str(miss) == "batch: expected 2, got 5 (guard from model.py:7)"
    assert last_miss([]).cause == "first call"


def test_the_history_is_bounded_and_neither_keeps_nor_runs_the_users_objects():
    class Hostile:
        def __repr__(self):
            raise AssertionError("user code ran")

    cache, value = CodeCache(), Hostile()
    cache.insert([g.GuardNode(g.ValueMatchGuard(1), [BATCH])], None)
    for _ in range(1000):
        cache.lookup(Frame({"batch": [value]}))
    reference = weakref.ref(value)
    del value
    assert reference() is None
    assert len(explain(cache).misses) == 32
    assert "guard batch: 1" in str(explain(cache))


def test_a_frozen_cache_raises_on_a_miss():
    cache = CodeCache()
    cache.insert([g.GuardNode(g.ValueMatchGuard(1), [BATCH])], "one")
    with frozen(cache):
        with frozen(cache):
            assert cache.lookup(Frame({"batch": 1})) == "one"
        with pytest.raises(CacheMissError, match="batch: expected 1, got 2"):
            cache.lookup(Frame({"batch": 2}))
    assert cache.lookup(Frame({"batch": 2})) is None
    assert (stats(cache).hits, stats(cache).misses) == (1, 2)


def test_a_frozen_function_compiles_nothing():
    double = jit(lambda x: x * 2)
    double(np.ones(2))
    with frozen(double):
        assert double(np.ones(2)).tolist() == [2, 2]
        with pytest.raises(CacheMissError, match=r"x\.dtype: expected float64, got float32"):
            double(np.ones(2, "f4"))
    assert (stats(double).hits, stats(double).entries) == (1, 1)


def test_a_frozen_function_can_warn_and_then_compile():
    double = jit(lambda x: x * 2)
    double(np.ones(2))
    with frozen(double, action="warn"), pytest.warns(RuntimeWarning) as given:
        assert [double(np.ones(2, "f4")).sum() for _ in range(2)] == [4, 4]
    (warning,) = given
    assert "is frozen, and no entry matches: x.dtype: expected float64" in str(warning.message)
    assert warning.filename == __file__
    assert (stats(double).hits, stats(double).misses, stats(double).graphs) == (1, 2, 2)


def test_a_callable_gets_each_miss_of_a_frozen_cache(tmp_path):
    f, misses = guardcache.specialize(lambda request: len)(lambda x: None), []
    disk = guardcache.DiskCache(tmp_path)
    with frozen(f, misses.append), frozen(disk, misses.append):
        assert [f(np.ones(size)) for size in (1, 1, 2)] == [1, 1, 2]
        assert disk.get_or_build("key", lambda path: None).is_dir()
    f(np.ones(3))
    assert [miss.cause for miss in misses] == ["first call", "shape", "not on disk"]
    assert misses[1].called_from.startswith(__file__)


def test_an_action_that_raises_stops_the_compilation():
    double = jit(lambda x: x * 2)
    with frozen(double, lambda miss: 1 / 0), pytest.raises(ZeroDivisionError):
        double(np.ones(2))
    with frozen(double), frozen(double, id), pytest.raises(CacheMissError):
        double(np.ones(2))
    assert (stats(double).misses, stats(double).entries) == (2, 0)


@pytest.mark.parametrize(("action", "error"), [("log", ValueError), (None, TypeError)])
def test_a_wrong_action_is_refused(action, error):
    message = f'action must be "raise", "warn" or a callable, not {action!r}'
    with pytest.raises(error, match=message), frozen(CodeCache(), action):
        pass
