"""Each test follows the advice, and gets the rate that was predicted."""

import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import guardcache
from guardcache import Array, CodeCache, Const, Frame, Identity, Ignore, Key, jit, specialize
from guardcache import guards as g
from guardcache.exprs import LocalVarExprNode

STEP = PHASE = 0


def build(request):
    return lambda *arguments: None


def kernel(x, y, n=1): ...


def recorded(function, calls):
    with guardcache.profile() as profile:
        for arguments in calls:
            function(*arguments)
    (row,) = profile.caches
    return row


def rate_of(function, calls):
    for arguments in calls:
        function(*arguments)
    return guardcache.stats(function).hit_rate


def params_in(advice):
    (code,) = re.findall(r"`(\{.*?\})`", advice.change)
    return eval(code, {"Array": Array, "Ignore": Ignore})


def skewed(seed, count, kinds):
    rng = random.Random(seed)
    return [min(rng.randrange(kinds), rng.randrange(kinds)) for _ in range(count)]


@pytest.mark.parametrize("limit", [1, 7, None])
def test_the_rate_at_every_limit_is_what_that_limit_gives(limit):
    calls = [(0, 0, n - 3) for n in skewed(1, 600, 24)]  # -1 and -2 hash alike

    def limited(size):
        return specialize(build, params={"n": Const()}, max_entries=size)(kernel)

    row = recorded(limited(limit), calls)
    for size in [*range(1, 26), None]:
        assert row.hit_rate_at(size) == rate_of(limited(size), calls)


@pytest.mark.parametrize("limit", [1, 8, 12, None])
@pytest.mark.parametrize("numbers", [list(range(12)) * 3, skewed(3, 90, 16)])
def test_the_calls_before_the_profile_count_as_a_warm_up_at_every_limit(limit, numbers):
    calls = [(0, 0, n) for n in numbers]

    def warm_row(size):
        function = specialize(build, params={"n": Const()}, max_entries=size)(kernel)
        rate_of(function, calls[: len(calls) // 3])
        return recorded(function, calls[len(calls) // 3 :])

    row = warm_row(limit)
    for size in [*range(1, 18), None]:
        assert row.hit_rate_at(size) == warm_row(size).hit_rate


def test_an_entry_from_before_the_profile_serves_calls_once_a_size_is_free():
    function = specialize(build)(kernel)
    function(np.ones(2), 0)
    row = recorded(function, [(np.ones(n), 0) for n in range(3, 9)])
    assert (row.hit_rate, row.hit_rate_with(row.advice[0])) == (0, 1)


def test_a_small_cache_is_told_how_large_to_be():
    calls = [(np.ones(n), 0) for n in range(10)] * 10
    row = recorded(specialize(build, max_entries=4)(kernel), calls)
    (advice,) = (each for each in row.advice if each.subjects == ("max_entries",))
    assert (row.hit_rate, advice.change) == (0, "Set `max_entries=10`.")
    followed = specialize(build, max_entries=10)(kernel)
    assert row.hit_rate_with(advice) == rate_of(followed, calls) == 0.9


def test_sizes_that_change_together_are_freed_together():
    calls = [(np.ones((n + 2, 8)), np.ones(n + 2), 1.0 if n % 2 else 1) for n in skewed(2, 200, 60)]
    row = recorded(specialize(build, params={"x": Array(align=8)})(kernel), calls)
    advice = next(each for each in row.advice if len(each.subjects) == 2)
    assert advice.subjects == ("x.shape[0]", "y.shape[0]")
    assert params_in(advice) == {"x": Array(("any", "exact"), align=8), "y": Array("rank")}
    followed = specialize(build, params=params_in(advice))(kernel)
    assert row.hit_rate_with(advice) == rate_of(followed, calls) == 0.99
    assert row.hit_rate_ignoring("x.shape[0]") == row.hit_rate


def test_a_rule_per_axis_is_not_advised_where_ranks_differ():
    calls = [(np.ones((n, 8)), 0) for n in range(2, 30)] + [(np.ones(3), 0)]
    row = recorded(specialize(build)(kernel), calls)
    followed = specialize(build, params=params_in(row.advice[0]))(kernel)
    assert row.hit_rate_with(row.advice[0]) == rate_of(followed, calls)


ARGUMENTS = {
    "two ranks": lambda n: np.ones((n, 4) if n % 2 else (3, n, 4)),
    "two ranks, one fixed": lambda n: np.ones((n, 4) if n % 4 else 5),
    "dtype and shape": lambda n: np.ones(n, ["f4", "f8", "i2"][n % 3]),
    "two sizes": lambda n: np.ones((n % 5 + 2, n % 3 + 2)),
    "now and then a float": lambda n: np.ones(n) if n % 5 else 1.0,
    "now and then None": lambda n: np.ones((n, 2)) if n % 5 else None,
}


@pytest.mark.parametrize("make", ARGUMENTS.values(), ids=ARGUMENTS)
def test_every_spec_that_is_advised_can_be_followed_and_gives_its_rate(make):
    calls = [(make(n), 0) for n in range(2, 42)]
    row = recorded(specialize(build)(kernel), calls)
    assert row.hit_rate_with(row.advice[0]) >= 0.85
    assert len({advice.change for advice in row.what_ifs}) == len(row.what_ifs)
    for advice in row.what_ifs:
        left_out = {int(axis) for axis in re.findall(r"shape\[(\d)\]", advice.change)}

        def key(x, left_out=left_out):
            shape = [None if axis in left_out else n for axis, n in enumerate(np.shape(x))]
            return type(x), getattr(x, "dtype", None), tuple(shape)

        params = {"x": Key(key)} if "`Key`" in advice.change else params_in(advice)
        followed = specialize(build, params=params)(kernel)
        assert row.hit_rate_with(advice) == rate_of(followed, calls), advice


def test_ignoring_a_shape_covers_its_sizes():
    row = recorded(specialize(build)(kernel), [(np.ones((n, 22 - n)), 0) for n in range(2, 12)])
    assert row.hit_rate_ignoring("x.shape") == 0.9


def test_all_globals_are_ignored_only_in_the_advice_that_names_all():
    def stepped(x):
        return STEP + PHASE

    function = specialize(build)(stepped)
    with guardcache.profile() as profile:
        for n in range(40):
            globals().update(STEP=n, PHASE=n % 4)
            function(1)
    (row,) = profile.caches
    told = {a.subjects: ("on_global_change" in a.change, row.hit_rate_with(a)) for a in row.advice}
    assert told == {("PHASE", "STEP"): (True, 39 / 40), ("STEP",): (False, 36 / 40)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", [5, 1024])
def test_each_argument_is_replayed_alone_over_many_batches(seed, limit):
    xs, ys, ns = (skewed(10 * seed + k, 4000, kinds) for k, kinds in enumerate([3, 4, 9]))
    ns[:2500] = [0] * 2500  # it starts to vary late
    calls = [(np.ones(x + 2), str(y), n) for x, y, n in zip(xs, ys, ns, strict=True)]

    def made(**params):
        return specialize(build, params={"n": Const(), **params}, max_entries=limit)(kernel)

    row = recorded(made(), calls)
    assert row.hit_rate_ignoring("x.shape[0]") == rate_of(made(x=Array("rank")), calls)
    for name in "xyn":
        assert row.hit_rate_ignoring(name) == rate_of(made(**{name: Ignore()}), calls)


def test_a_global_that_keeps_changing():
    def stepped(x):
        return STEP

    def run(function):
        global STEP
        for STEP in range(40):  # noqa: B007
            function(1)
        return function

    with guardcache.profile() as profile:
        run(specialize(build)(stepped))
    (advice,) = profile.caches[0].advice
    assert advice.subjects == ("STEP",)
    assert '`on_global_change="ignore"`' in advice.change
    followed = run(specialize(build, on_global_change="ignore")(stepped))
    assert profile.caches[0].hit_rate_with(advice) == guardcache.stats(followed).hit_rate


def scale(x, n):
    return x * n if len(x) > 20 else x + n


def repeat(x, n):
    for _ in range(n):
        x = x + 1
    return x


def halting(x, n):
    y = x * 2
    return y + n if y.sum() > 0 else y


@pytest.mark.filterwarnings("ignore:jit keeps losing")
@pytest.mark.parametrize("function", [scale, halting])
@pytest.mark.parametrize("limit", [4, 64])
def test_jit_is_told_to_be_dynamic_even_once_it_has_given_up(function, limit):
    calls = [(np.ones(n), n) for n in range(1, 60)]
    row = recorded(jit(function, dynamic=False, max_entries=limit, control_flow=False), calls)
    assert (row.fallbacks > 0) == (limit == 4)
    assert row.advice[0].subjects == ("dynamic",)
    followed = jit(function, dynamic=True, max_entries=limit, control_flow=False)
    assert row.hit_rate_with(row.advice[0]) == rate_of(followed, calls) > 0.9


def test_jit_is_not_told_to_be_dynamic_where_the_value_is_needed():
    calls = [(np.ones(3), n) for n in range(1, 31)]
    row = recorded(jit(repeat, dynamic=False, control_flow=False), calls)
    (advice,) = row.advice
    assert advice.subjects == ("n",)
    assert f"test_advice.py:{repeat.__code__.co_firstlineno + 1})" in advice.change
    assert row.hit_rate_with(advice) == rate_of(jit(repeat), [calls[5]] * 30)


@pytest.mark.filterwarnings("ignore:jit keeps losing")
@pytest.mark.parametrize("function", [scale, halting])
def test_jit_is_told_to_keep_more_even_once_it_has_given_up(function):
    calls = [(np.ones(n), 1) for n in range(2, 52)] * 4
    row = recorded(jit(function, dynamic=False, max_entries=8), calls)
    assert row.fallbacks > 0
    assert row.hit_rate_at(50) == rate_of(jit(function, dynamic=False, max_entries=50), calls)


def test_what_cannot_be_compiled_gets_no_advice():
    @jit(dynamic=False, max_entries=2)
    def talk(n):
        print(n % 5 + n * 0)

    row = recorded(talk, [(n % 5,) for n in range(20)])
    assert (row.fallbacks, row.advice, row.hit_rate_at(None)) == (20, (), 0)


def test_a_bare_cache_is_told_which_guard_to_leave_out():
    def serve(cache, guarded):
        for n in range(30):
            values = {"n": n, "mode": n % 2 == 0}
            if cache.lookup(Frame(values)) is None:
                nodes = [(g.ValueMatchGuard(values[k]), [LocalVarExprNode(k)]) for k in guarded]
                cache.insert([g.GuardNode(*node) for node in nodes], "code")
        return guardcache.stats(cache).hit_rate

    with guardcache.profile() as profile:
        serve(CodeCache(), ["mode", "n"])
    (row,) = profile.caches
    advice = next(each for each in row.advice if each.subjects == ("n",))
    assert "leave out the guard" in advice.change
    assert row.hit_rate_with(advice) == serve(CodeCache(), ["mode"])


@pytest.mark.parametrize("make", [list, type("Weak", (), {})])
def test_new_objects_at_old_addresses_are_not_taken_for_evicted_ones(make):
    function = specialize(build, params={"x": Identity()}, max_entries=2)(kernel)
    row = recorded(function, ((make(), 0) for _ in range(50)))
    assert row.hit_rate_at(None) == 0
    assert "evicted earlier" not in guardcache.explain(function).causes
    assert row.hit_rate_ignoring("x") == 49 / 50


def test_threads_that_miss_together_are_no_reason_for_advice():
    barrier = threading.Barrier(4)

    def slow_backend(sir, example_inputs):
        barrier.wait(10)
        return lambda x: (x + 1,)

    def slow_build(request):
        time.sleep(0.1)
        return lambda x: x + 1

    with guardcache.profile() as profile:
        for decorator in (jit(backend=slow_backend), specialize(slow_build)):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(decorator(lambda x: x + 1), [np.ones(2)] * 4))
    assert [(row.misses, row.causes[0].count, row.advice) for row in profile.caches] == [
        (4, 4, ()),
        (1, 1, ()),
    ]
