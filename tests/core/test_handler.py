"""A third handler, written against the protocol alone, gets all that `jit` and `specialize` get."""

import pickle
import threading

import pytest

import guardcache
from guardcache import CodeCache, explain, stats
from guardcache.core import Dispatcher, Handler
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode, TypeMatchGuard

X = LocalVarExprNode("x")


class Doubler(Handler):
    """Compiles `x * 2` for numbers, and leaves all else to the function."""

    def __init__(self, before_adding=lambda: None):
        self.compiled, self.before_adding = [], before_adding

    def reset(self):
        self.compiled = []

    def on_miss(self, frame, cache):
        cls = type(X.eval(frame))
        chain = [GuardNode(TypeMatchGuard(cls), [X])]
        if cls not in (int, float):
            cache.record_break("doubler.py", 1, f"{cls.__name__} is no number")
            cache.add(chain, None)
            return None
        self.before_adding()
        if cache.look_up_again(frame) is None:
            self.compiled.append(cls)
            cache.record_compile(0.25, graphs=1)
            cache.add(chain, cls.__add__, inputs=[X, X], detail="x + x")
        return cls.__add__, frame.arguments * 2


def doubled(handler):
    return Dispatcher(lambda x: x * 2, CodeCache(), handler)


def twice(x):
    return x * 2


twice = Dispatcher(twice, CodeCache(), Doubler())


def test_hits_misses_and_fallbacks_are_counted_explained_and_profiled(tmp_path):
    double = doubled(handler := Doubler())
    with guardcache.profile() as profile:
        assert [double(x) for x in (1, 2, 1.5, "a", "b")] == [2, 4, 3.0, "aa", "bb"]
    assert handler.compiled == [int, float]
    counts, report, (row,) = stats(double), explain(double), profile.caches
    assert (counts.hits, counts.misses, counts.fallbacks, counts.graphs) == (1, 2, 2, 2)
    assert [entry.sir for entry in report.entries] == ["x + x", "x + x", None]
    assert [each.reason for each in report.breaks] == ["str is no number"]
    assert (row.kind, row.hits, row.misses, row.compile_seconds) == ("cache", 1, 2, 0.5)
    profile.to_json(tmp_path / "profile.json")
    assert guardcache.Profile.from_json(tmp_path / "profile.json").caches == (row,)


def test_a_frozen_cache_does_not_ask_the_handler():
    double = doubled(handler := Doubler())
    with guardcache.frozen(double), pytest.raises(guardcache.CacheMissError):
        double(1)
    assert handler.compiled == []


def test_the_handler_is_reset_once_after_a_clear():
    double = doubled(handler := Doubler())
    double(1)
    guardcache.clear(double)
    double(1.5)
    double(1)
    assert handler.compiled == [float, int]


def test_an_entry_from_before_a_clear_is_not_added():
    double = doubled(Doubler(lambda: guardcache.clear(double)))
    assert (double(1), stats(double).entries) == (2, 0)


def test_a_miss_that_another_thread_answers_is_a_hit():
    def let_another_thread_compile():
        handler.before_adding = lambda: None
        other = threading.Thread(target=double, args=[2])
        other.start()
        other.join()

    double = doubled(handler := Doubler(let_another_thread_compile))
    assert double(1) == 2
    assert (handler.compiled, stats(double).hits, stats(double).misses) == ([int], 1, 1)


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(twice)) is twice


def test_a_handler_must_follow_the_protocol():
    with pytest.raises(TypeError, match="handler must be a Handler"):
        doubled(lambda frame: None)
