import gc
import random
import sys
import threading
import weakref

import numpy as np
import pytest

from guardcache import CodeCache, Frame, clear, stats
from guardcache.exprs import AttributeExprNode, LocalVarExprNode
from guardcache.guards import (
    DummyGuardNode,
    GuardGroup,
    GuardNode,
    IdMatchGuard,
    LambdaGuard,
    LengthMatchGuard,
    ValueMatchGuard,
    WeakRefMatchGuard,
)

X = LocalVarExprNode("x")


class Thing:
    def method(self):
        pass


def equals(value):
    return GuardNode(ValueMatchGuard(value), [X])


def look_up(cache, x):
    return cache.lookup(Frame({"x": x}))


def test_lookups_are_counted():
    cache = CodeCache()
    assert stats(cache).hit_rate == 0
    cache.insert([equals(1)], "one")
    assert [look_up(cache, x) for x in (1, 1, 1)] == ["one"] * 3
    assert cache.lookup(Frame(), default="none") == "none"
    counters = stats(cache)
    assert (counters.calls, counters.hits, counters.misses, counters.hit_rate) == (4, 3, 1, 0.75)
    clear(cache)
    assert (stats(cache).calls, stats(cache).entries, look_up(cache, 1)) == (0, 0, None)


def test_an_equal_chain_replaces_the_payload_and_keeps_its_age():
    cache = CodeCache()
    cache.insert([equals([1])], "old")
    cache.insert([DummyGuardNode()], "anything")
    cache.insert([equals([1])], "new")
    assert (look_up(cache, [1]), stats(cache).entries) == ("new", 2)


def test_the_least_recently_used_entry_is_evicted_and_freed():
    cache, payloads = CodeCache(max_entries=3), [Thing() for _ in range(4)]
    for x in range(3):
        cache.insert([equals(x)], payloads[x])
    look_up(cache, 0)
    evicted = weakref.ref(payloads.pop(1))
    cache.insert([equals(3)], payloads[-1])
    assert evicted() is None
    assert [look_up(cache, x) for x in (0, 2, 3)] == payloads
    assert stats(cache).evictions == 1


@pytest.mark.parametrize(
    "make_guard",
    [
        IdMatchGuard,
        lambda obj: WeakRefMatchGuard(obj.method),
        lambda obj: ValueMatchGuard((1, [obj])),
        lambda obj: GuardGroup([IdMatchGuard(obj), IdMatchGuard(obj)]),
    ],
)
def test_an_entry_is_dropped_when_its_object_dies(make_guard):
    cache, obj, payload = CodeCache(), Thing(), Thing()
    chain, dropped = [GuardNode(make_guard(obj), [X])], weakref.ref(payload)
    cache.insert(chain, payload)
    del payload, obj
    assert dropped() is None
    assert (stats(cache).entries, stats(cache).invalidations) == (0, 1)
    cache.insert(chain, "too late")
    assert (stats(cache).entries, stats(cache).invalidations) == (0, 2)


def test_a_cache_in_a_cycle_is_collected():
    cache, payload = CodeCache(), Thing()
    payload.cache = cache
    cache.insert([GuardNode(LambdaGuard(payload.method), [X])], payload)
    reference = weakref.ref(payload)
    del cache, payload
    gc.collect()
    assert reference() is None


def test_lookups_keep_nothing_of_the_frame():
    cache, holder = CodeCache(), Thing()
    holder.array = np.ones(2)
    cache.insert([GuardNode(LengthMatchGuard(2), [AttributeExprNode(X, "array")])], "hit")
    for expected, size in (("hit", 2), (None, 3)):
        holder.array = np.ones(size)
        before = sys.getrefcount(holder), sys.getrefcount(holder.array)
        assert look_up(cache, holder) == expected
        assert (sys.getrefcount(holder), sys.getrefcount(holder.array)) == before


@pytest.mark.parametrize("action", ["insert", "evict", "clear", "lookup"])
@pytest.mark.parametrize("place", ["guard", "hash"])
def test_a_lookup_survives_a_change_from_inside_a_guard(action, place):
    cache, pending = CodeCache(max_entries=4 if action == "evict" else None), [action]

    def meddle():
        if not pending:
            return
        pending.clear()
        if action == "clear":
            clear(cache)
        elif action == "lookup":
            assert look_up(cache, [0]) == 1
        else:
            for n in range(10, 100):
                cache.insert([GuardNode(LengthMatchGuard(n), [AttributeExprNode(X, f"a{n}")])], n)
                cache.insert([GuardNode(LengthMatchGuard(n), [X])], n)
        gc.collect()

    class Pair:
        def __len__(self):
            meddle()
            return 2

    for n in (1, 2, 3):
        start = [GuardNode(LambdaGuard(lambda _: meddle() or True), [X])] * (place == "guard")
        cache.insert([*start, GuardNode(LengthMatchGuard(n), [X]), DummyGuardNode()], n)
    assert look_up(cache, Pair()) == (None if action in ("evict", "clear") else 2)
    assert not pending


def test_a_finalizer_may_use_the_cache_that_drops_it():
    cache, seen = CodeCache(max_entries=1), []

    class Payload:
        def __del__(self):
            seen.append(look_up(cache, 2))
            cache.insert([equals(3)], "three")

    cache.insert([equals(1)], Payload())
    cache.insert([equals(2)], "two")
    assert (seen, look_up(cache, 3), stats(cache).entries) == (["two"], "three", 1)


def test_threads_that_insert_evict_and_clear_get_right_answers():
    cache, wrong = CodeCache(max_entries=8), []
    slow = GuardNode(LambdaGuard(lambda x: sum(range(x)) >= 0), [X])

    def work(seed):
        choices = random.Random(seed)
        for _ in range(3000):
            x = choices.randrange(16)
            found = look_up(cache, x)
            if found is None:
                cache.insert([slow, equals(x)], x)
            elif found != x:
                wrong.append((x, found))
            if choices.random() < 0.002:
                clear(cache)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=work, args=(seed,)) for seed in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert wrong == []
    assert stats(cache).entries <= 8


def test_plain_entries_give_the_collector_little_to_do():
    gc.collect()
    cache, before = CodeCache(None), len(gc.get_objects())
    for n in range(1000):
        cache.insert([equals(n), GuardNode(IdMatchGuard(int), [X])], n)
    assert len(gc.get_objects()) - before < 3000
