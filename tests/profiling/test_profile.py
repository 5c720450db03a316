import gc
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import CodeCache, Const, Frame, jit, profile, specialize
from guardcache import guards as g
from guardcache.core import cache_of
from guardcache.exprs import LocalVarExprNode
from guardcache.profiling import model, replay, tracking

N = LocalVarExprNode("n")


def by_value(**options):
    return specialize(lambda request: lambda n: n, params={"n": Const()}, **options)(lambda n: ...)


def counts(row):
    return row.hits, row.misses, row.fallbacks, row.evictions, row.invalidations


def serve(cache, n):
    if cache.lookup(Frame({"n": n})) is None:
        cache.insert([g.GuardNode(g.ValueMatchGuard(n), [N])], "code")


def halting(x):
    y = x + 1
    return y * 2 if y.sum() > 0 else y * 3


def talking(x):
    print(end="")


def test_every_kind_of_cache_is_recorded_as_stats_counts_it():
    jitted, plain = jit(halting, max_entries=2), jit(talking)
    built, cache, unused = by_value(max_entries=2), CodeCache(2, name="mine"), by_value()
    with profile() as recorded:
        for n in [1, 1, 2, -7, 1, 2, 2, 2, 2, 2, 2, 2]:
            jitted(np.full(abs(n), n))
            plain(1)
            built(n)
            serve(cache, n)
    assert [row.kind for row in recorded.caches] == ["jit", "jit", "specialize", "cache"]
    assert [row.name for row in recorded.caches[::3]] == ["halting", "mine"]
    for row, subject in zip(recorded.caches, [jitted, plain, built, cache], strict=True):
        assert counts(row) == counts(guardcache.stats(subject))
        assert [sum(each) for each in zip(*row.timeline.counts, strict=True)] == [*counts(row)[:3]]
    row = recorded.caches[2]
    assert [(e.guards, e.hits, e.compilations) for e in row.entries] == [
        (("n: 2",), 6, 2),
        (("n: 1",), 1, 2),
        (("n: -7",), 0, 1),
    ]
    assert {c.example.cause: c.count for c in row.causes} == guardcache.explain(built).causes
    assert "def halting(x):" in recorded.caches[0].source
    assert "x + 1" in "".join(entry.sir for entry in recorded.caches[0].entries)
    assert guardcache.stats(unused).calls == 0


def test_only_calls_within_the_block_count_and_blocks_can_overlap():
    function = by_value()
    function(1)
    with profile() as outer:
        function(1)
        with profile() as inner:
            function(1)
            function(2)
            assert inner.calls == 2
        guardcache.clear(function)
        function(1)
    function(1)
    assert [counts(each.caches[0])[:2] for each in (outer, inner)] == [(2, 2), (1, 1)]
    assert outer.caches[0].hit_rate_at(None) == 0.5  # no limit would have survived the `clear`


def test_the_timeline_tells_phases_apart():
    function = by_value()
    with profile() as recorded:
        for n in range(20):
            function(n)
        time.sleep(0.2)
        for _ in range(500):
            function(0)
    timeline = recorded.caches[0].timeline
    busy = [period for period in timeline.counts if any(period)]
    assert (busy[0][0], busy[-1][1]) == (0, 0)
    assert len(timeline.counts) <= model.MAX_PERIODS
    assert len(timeline.counts) * timeline.period_seconds >= 0.2


def test_time_goes_to_lookup_compilation_and_fallback():
    def slowly(result):
        time.sleep(0.01)
        return result

    cache, sleeper = CodeCache(), jit(lambda: time.sleep(0.01))
    slow_guard = g.GuardNode(g.LambdaGuard(slowly), [N])
    with profile() as recorded:
        for _ in range(3):
            if cache.lookup(Frame({"n": 1})) is None:
                cache.insert([g.GuardNode(g.TypeMatchGuard(int), [N]), slow_guard], slowly("code"))
            sleeper()
    bare, plain = recorded.caches
    assert bare.lookup_seconds >= 0.02
    assert bare.compile_seconds >= 0.01
    assert (bare.fallback_seconds, plain.fallbacks) == (0, 3)
    assert plain.fallback_seconds >= 0.03
    assert (bare.guards[0].text, bare.guards[0].passes) == (str(slow_guard), 2)
    assert bare.guards[0].seconds >= 0.01


def test_the_guards_that_fail_come_first():
    function = jit(lambda x, mode: x + len(mode))
    with profile() as recorded:
        for mode in "abcd":
            function(np.ones(2), mode)
    failing = [guard for guard in recorded.caches[0].guards if guard.failures]
    assert recorded.caches[0].guards[:3] == tuple(failing)
    assert [guard.text for guard in failing] == ["mode: 'a'", "mode: 'b'", "mode: 'c'"]


def test_a_guard_that_raises_while_it_is_timed_does_not_fail_the_call():
    answers, cache = [True], CodeCache()
    cache.insert([g.GuardNode(g.LambdaGuard(lambda _: answers.pop()), [N])], "code")
    with profile():
        assert cache.lookup(Frame({"n": 1})) == "code"


def test_threads_add_up():
    function = by_value(max_entries=8)

    def work(start):
        for i in range(2000):
            assert function((start + i // 50) % 12) == (start + i // 50) % 12

    with profile() as recorded:
        threads = [threading.Thread(target=work, args=(start,)) for start in range(4)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            assert recorded.calls <= 8004
    assert counts(recorded.caches[0]) == counts(guardcache.stats(function))
    assert recorded.calls == 8000


def test_a_profile_keeps_neither_caches_nor_arguments_and_leaves_nothing_behind():
    function, x = jit(halting, dynamic=False), np.ones(3)
    survivor = by_value()
    with profile() as recorded:
        function(x)
        function(x)
        survivor(1)
        references = [weakref.ref(function), weakref.ref(cache_of(function)), weakref.ref(x)]
        del function, x
        gc.collect()
        assert [each() for each in references] == [None] * 3
    gc.collect()
    assert recorded.caches[0].hits == 1
    assert not any(type(each) is tracking.Tracker for each in gc.get_objects())


@pytest.mark.parametrize("workload", ["hits", "misses", "caches"])
def test_memory_is_bounded(workload, monkeypatch):
    monkeypatch.setattr(tracking, "REMEMBERED_CLASSES", 64)
    monkeypatch.setattr(replay, "_BATCH", 64)
    monkeypatch.setattr(model, "MAX_GUARDS", 32)
    monkeypatch.setattr(model, "MAX_ENTRIES", 32)
    monkeypatch.setattr("guardcache.core.history.journal._MAX_EVICTED", 64)
    cache = CodeCache(8)
    step, count = {
        "hits": (lambda n: serve(cache, n % 8), 20_000),
        "misses": (lambda n: serve(cache, n), 1500),
        "caches": (lambda n: serve(CodeCache(), n), 600),
    }[workload]
    peaks = []
    gc.disable()  # in a large program a full collection is rare
    tracemalloc.start()
    try:
        with profile() as recorded:
            for lap in range(4):
                tracemalloc.reset_peak()
                for n in range(lap * count, (lap + 1) * count):
                    step(n)
                peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert recorded.calls == 4 * count
    assert peaks[3] < 1.25 * peaks[1] + 20_000
