import contextlib
import dataclasses
import random
import re
import sys
import threading
import time
import weakref
from functools import cache, lru_cache

import pytest

import guardcache
from guardcache.core.records import Stats

KIND = "lru_cache"
FIRST = (1, "first call", "first call")


def square(n, power=2):
    return n**power


class Thing:
    pass


def test_a_row_has_the_calls_and_their_causes(row_of, causes, here):
    f, places = lru_cache(2)(square), []

    def run():
        assert [f(n) for n in (1, 1, 2, 3)] == [1, 1, 4, 9]
        places.append((f(1), here())[1])

    row = row_of(run)
    assert (row.name, row.max_entries, row.hits, row.misses, row.evictions) == (
        "square",
        2,
        1,
        4,
        2,
    )
    assert causes(row) == {
        FIRST,
        (2, "value", "n: expected 2, got 3"),
        (1, "evicted earlier", "evicted earlier"),
    }
    assert [row.causes[-1].example.called_from] == places


@pytest.mark.parametrize("typed", [False, True])
def test_every_maxsize_is_predicted_exactly(typed, row_of):
    rng = random.Random(0)
    values = [*range(-3, 6), 1.0, -1.0, True, "a", None, (1, -1), (1, -2), int]
    spellings = [((v,), {}) for v in values] + [((), {"n": v}) for v in values[:12]]
    calls = rng.choices(spellings + [((v, 1), {}) for v in values], k=2000)

    def run(maxsize):
        f = lru_cache(maxsize, typed)(lambda n, other=0: 0)
        for args, kwargs in calls:
            f(*args, **kwargs)
        return f.cache_info().hits / len(calls)

    row = row_of(run, 8)
    sizes = [1, 2, 8, 9, 20, 40, 64]
    assert [row.hit_rate_at(size) for size in sizes] == list(map(run, sizes))
    (advice,) = row.advice
    size = int(re.fullmatch(r"Set `maxsize=(\d+)`\.", advice.change)[1])
    assert row.hit_rate_with(advice) == run(size)


def test_new_objects_at_old_addresses_get_no_advice(row_of):
    f = lru_cache(2)(lambda thing: 0)
    row = row_of(lambda: [f(Thing()) + f((object(),)) for _ in range(100)])
    assert (row.hit_rate_at(None), row.advice) == (0, ())


def test_the_advice_on_a_function_that_is_wrapped_anew(row_of, predicted):
    def run(make):
        for _ in range(5):
            f = make()
            f(1), f(2), f(1)

    once = cache(square)
    rate = predicted(row_of(run, lambda: cache(square)), "Wrap `square` once")
    assert row_of(run, lambda: once).hit_rate == rate


def test_clearing_and_raising_are_causes_that_no_size_would_mend(row_of, causes):
    f = lru_cache(4)(lambda n: 1 / n)

    def run():
        for _ in range(3):
            f(1)
            f.cache_clear()
        f(2)
        for bad in (0, 0, []):
            with contextlib.suppress(ZeroDivisionError, TypeError):
                f(bad)

    row = row_of(run)
    assert {(3, "cleared", "cleared"), (1, "raised earlier", "raised earlier")} < causes(row)
    assert (row.calls, row.hit_rate_at(None)) == (6, 0)


def test_a_recursion_is_counted_as_by_the_cache_and_timed_once(row_of):
    @cache
    def fibonacci(n):
        time.sleep(0.001)
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    started = time.perf_counter()
    row = row_of(fibonacci, 30)
    assert (row.hits, row.misses) == fibonacci.cache_info()[:2]
    assert 0.03 < row.compile_seconds < time.perf_counter() - started
    assert row.capacities == ()


def test_threads_are_counted_as_by_the_cache(row_of):
    f = lru_cache(8)(square)

    def call(seed):
        for n in random.Random(seed).choices(range(12), k=1000):
            f(n)

    def run():
        threads = [threading.Thread(target=call, args=(seed,)) for seed in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        row = row_of(run)
    finally:
        sys.setswitchinterval(interval)
    assert row.calls == 4000
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        assert (row.hits, row.misses) == f.cache_info()[:2]


def test_nothing_outlives_its_entry_and_no_frame_comes_between(row_of):
    def run():
        f = lru_cache(1)(lambda thing: sys._getframe(1).f_code.co_name)
        life = weakref.ref(thing := Thing())
        assert f(thing) == f(thing) == f(0) == "run"
        del thing
        assert life() is None
        life = weakref.ref(f)
        del f
        assert life() is None

    assert row_of(run).calls == 3


def test_the_caches_of_libraries_get_no_row():
    import fnmatch

    with guardcache.profile(include="lru_cache") as profile:
        fnmatch.fnmatch("a", "*")
        cache(Stats)(*range(len(dataclasses.fields(Stats))))  # whose `__init__` has no file
    assert profile.caches == ()


def test_the_reports_put_its_many_misses_after_those_of_a_compiler(tmp_path):
    cheap, costly = cache(lambda n: n), guardcache.CodeCache(name="costly")
    with guardcache.profile(include="lru_cache") as profile:
        assert sum(map(cheap, range(9))) == 36
        costly.lookup(guardcache.Frame({}))
    profile.to_html(tmp_path / "r.html")
    for report in str(profile), (tmp_path / "r.html").read_text().partition("<main")[2]:
        assert report.index("costly") < report.index("lru_cache")


@pytest.mark.parametrize("maxsize", [None, 2])
def test_hits_reach_a_profile_that_starts_later_and_leave_one_that_has_ended(maxsize):
    f = lru_cache(maxsize)(lambda n: n)
    with guardcache.profile(include="lru_cache") as outer:
        f(1), f(1)
        with guardcache.profile(include="lru_cache") as inner:
            f(1)
        f(1), f(2)
    assert [(each.caches[0].hits, each.calls) for each in (outer, inner)] == [(3, 5), (1, 1)]


def test_wrappers_that_capture_other_values_or_functions_are_not_advised_to_be_one():
    def cached(function, k):
        return cache(lambda n: function(n) * k)

    with guardcache.profile(include="lru_cache") as profile:
        for k in range(5):
            cached(square, k)(1)
        cached(lambda n: n, 0)(1)
    assert [(row.misses, row.what_ifs) for row in profile.caches] == [(5, ()), (1, ())]


def test_passing_an_argument_by_name_is_a_cause(row_of, causes):
    f = cache(square)
    assert causes(row_of(lambda: (f(1), f(n=1)))) == {FIRST, (1, "structure", "structure")}


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="its limit on C recursion is lower")
def test_a_deep_recursion_stops_being_counted_so_that_it_needs_no_more_stack():
    @cache
    def count(n):
        return n and count(n - 1) + 1

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    try:
        with (
            pytest.warns(RuntimeWarning, match="nested over 1000 deep"),
            guardcache.profile(include="lru_cache") as profile,
        ):
            assert count(1200) == count(1200) == 1200
    finally:
        sys.setrecursionlimit(limit)
    assert (profile.caches[0].misses, profile.caches[0].hits) == (1000, 1)
