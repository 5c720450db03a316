"""Eight threads on one cache get right answers, and the counters add up."""

import contextlib
import functools
import gc
import sys
import threading

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, Frame, GuardTree, clear, explain, jit, specialize, stats
from guardcache.backends.eager import compile_graph
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import DictKeysMatchGuard, GuardNode, ValueMatchGuard
from guardcache.hook import set_eval_frame, sot_set_with_graph
from tests.threads.subjects import SUBJECTS, branching
from tests.threads.support import (
    PATIENCE,
    THREADS,
    Background,
    at_step,
    calls_in,
    race,
    stepping,
    steps_to_try,
)

pytestmark = pytest.mark.filterwarnings("ignore:jit keeps losing entries")

LIMIT = 4
X = LocalVarExprNode("x")


def pick(choices):
    """Mostly one of as many classes as fit, so that there are hits as well as evictions."""
    return choices.choice([1, 2, 3] * 8 + [0, 4, 5])


def look_at(cached, most_calls):
    """Whenever it is taken, an explanation is of a state that the cache could be in."""
    explanation = explain(cached)
    counts, text = explanation.stats, str(explanation)
    assert counts.entries <= LIMIT + THREADS  # each thread adds its entry, and then evicts one
    for count in (counts.hits, counts.misses, counts.fallbacks, counts.calls):
        assert count in range(most_calls + 1)
    assert f"calls {counts.calls}, hits {counts.hits} " in text
    assert text.count("\nentry ") == len(explanation.entries)
    assert all(entry.guards for entry in explanation.entries)


def profile_briefly(path):
    with guardcache.profile() as profile:
        threading.Event().wait(0.002)
        so_far = profile.calls
    assert so_far <= profile.calls
    profile.to_json(path)
    assert guardcache.Profile.from_json(path).calls == profile.calls


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_counters_add_up(name):
    cached, call = SUBJECTS[name](LIMIT)
    begun, ended = [], []

    def work(choices):
        begun.append(None)
        call(pick(choices))
        ended.append(None)
        if choices.random() < 0.02:
            gc.collect(1)  # so that guarded classes die

    def count_meanwhile():
        for count in (lambda: stats(cached).calls, lambda: profile.calls):
            assert len(ended) <= count() <= len(begun)

    with guardcache.profile() as profile:
        calls = race(work, 25, [lambda: look_at(cached, calls_in(25)), count_meanwhile])
    counts, [row] = stats(cached), profile.caches
    assert counts.calls == calls
    assert (row.hits, row.misses, row.fallbacks) == (counts.hits, counts.misses, counts.fallbacks)
    assert counts.hits > 0
    assert counts.fallbacks == 0
    assert counts.entries <= LIMIT
    assert sum(explain(cached).causes.values()) == counts.misses


@pytest.mark.parametrize("name", SUBJECTS)
def test_clearing_freezing_and_profiling_meanwhile(name, tmp_path):
    cached, call = SUBJECTS[name](LIMIT)
    look = functools.partial(look_at, cached, calls_in(15))

    def work(choices):
        with contextlib.suppress(CacheMissError):
            call(pick(choices))
        if choices.random() < 0.03:
            clear(cached)
        if choices.random() < 0.03:
            with guardcache.frozen(cached):
                look()

    race(work, 15, [look, lambda: profile_briefly(tmp_path / "profile.json")])
    call(1)
    hits = stats(cached).hits
    call(1)
    assert stats(cached).hits == hits + 1


def test_a_tree_that_grows_while_its_values_change():
    tree, indices, hits, shared = GuardTree(), {}, [], {"a": 1}
    keys = GuardNode(DictKeysMatchGuard(["a"]), [LocalVarExprNode("shared")])

    def work(choices):
        n = choices.randrange(300)
        shared["b"] = 2
        shared.pop("b", None)
        found = tree.lookup(Frame({"x": n, "shared": shared}))
        if found is not None:
            assert indices.setdefault(found, n) == n
            hits.append(found)
        index = tree.add_guard_chain([keys, GuardNode(ValueMatchGuard(n), [X])])
        assert indices.setdefault(index, n) == n

    assert race(work, 100) == len(indices)
    assert hits
    oldest = {n: index for index, n in sorted(indices.items(), reverse=True)}
    for n, index in oldest.items():
        assert tree.lookup(Frame({"x": n, "shared": shared})) == index


def test_hooks_that_come_and_go_share_a_cache():
    def plain(x):
        return x * 3

    compiled, offered = jit(plain), plain.__code__
    sot_set_with_graph(offered)

    def callback(frame):
        return compiled if frame.code is offered else None

    def work(choices):
        x = np.ones(choices.randrange(2, 6))
        set_eval_frame(callback)
        try:
            assert plain(x).sum() == 3 * len(x)
        finally:
            set_eval_frame(None)

    assert race(work, 20) == stats(compiled).calls
    assert stats(compiled).hits > 0


@pytest.mark.parametrize("kind", ["specialize", "jit"])
def test_what_was_built_before_a_clear_is_not_kept(kind):
    def compile_and_clear(*arguments):
        Background(clear, f).result()
        return compile_graph(*arguments) if kind == "jit" else np.negative

    decorate = jit(backend=compile_and_clear) if kind == "jit" else specialize(compile_and_clear)
    f = decorate(lambda x: -x)
    assert f(np.ones(1)) == -1
    assert stats(f).entries == 0


def test_what_was_built_for_old_code_is_never_served():
    def build(request):
        if request.classes["x"] is int:
            f.__wrapped__.__code__ = (lambda x: "new").__code__
            answers.append(Background(f, 1.0).result())
            return lambda x: "old"
        return lambda x: "new"

    def ask_without_building():
        with guardcache.frozen(f), contextlib.suppress(CacheMissError):
            answers.append(f(1))

    f, answers = specialize(build)(lambda x: "old"), []
    with stepping(lambda *_: answers and Background(ask_without_building).result()):
        assert f(1) == "old"
    assert answers == ["new"]


def test_hits_on_an_entry_that_is_just_being_added_are_no_fallbacks():
    x, token = np.arange(4.0), type("Token", (), {"offset": 0})
    uses = []

    def hit_often():
        with guardcache.frozen(f):
            for _ in range(10):
                with contextlib.suppress(CacheMissError):
                    f(x, 1, token)

    decorate = jit(control_flow=False)
    for step in steps_to_try(lambda: decorate(branching)(x, 1, token), 1, ["handler.py"]):
        f = decorate(branching)
        with at_step(step, lambda: Background(hit_often).result()):
            f(x, 1, token)
        f(x, 1, token)
        assert stats(f).fallbacks == 0
        uses.append(explain(f).entries[0].hits)
    assert (min(uses), max(uses)) == (1, 11), "the thread came before the entry, and after it"


def test_a_thread_that_is_importing_does_not_wait_for_a_build(tmp_path, monkeypatch):
    building, importing = threading.Event(), threading.Event()

    def build(request):
        if not building.is_set():
            building.set()
            assert importing.wait(PATIENCE)
            __import__("calls_f")
        return str

    f = specialize(build)(lambda x: None)
    (tmp_path / "calls_f.py").write_text("import sys\nanswer = sys.modules['provider']()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "provider", lambda: importing.set() or f(1))
    builder = Background(f, 1)
    assert building.wait(PATIENCE)
    assert Background(__import__, "calls_f").result().answer == builder.result() == "1"
    del sys.modules["calls_f"]


def test_a_ring_of_builds_does_not_deadlock():
    everyone, local = threading.Barrier(3), threading.local()

    def build(request):
        if not hasattr(local, "is_nested"):
            local.is_nested = True
            everyone.wait(PATIENCE)
            following = (request.classes["n"] + 1) % 3
            assert f(following) == str(following)
        return str

    f = specialize(build, params={"n": guardcache.Const()})(lambda n: None)
    assert [each.result() for each in [Background(f, n) for n in range(3)]] == ["0", "1", "2"]
    assert (stats(f).calls, stats(f).entries) == (6, 3)


def test_backends_may_call_their_own_and_each_others_functions():
    both, local = threading.Barrier(2), threading.local()

    def backend(graph, examples):
        if not hasattr(local, "is_nested"):
            local.is_nested = True
            both.wait(PATIENCE)
            assert (f(*examples), g(*examples)) == (2, 3)
        return compile_graph(graph, examples)

    f, g = jit(lambda x: x * 2, backend=backend), jit(lambda x: x * 3, backend=backend)
    assert [each.result() for each in [Background(h, np.ones(1)) for h in (f, g)]] == [2, 3]
    assert [(stats(h).calls, stats(h).entries) for h in (f, g)] == [(3, 1)] * 2


@pytest.mark.parametrize(
    ("make", "spec"),
    [(lambda n: {n, -n}, guardcache.Const()), (lambda n: {"".join(["key", str(n)]): 0}, None)],
    ids=["set", "dict"],
)
def test_a_collection_inside_a_native_guard_may_clear_the_cache(make, spec):
    """Before 3.12 any allocation can run finalizers, and so other threads."""

    class Litter:
        def __del__(self):
            clear(f)

    def build(request):
        answer = repr(request.arguments["x"])
        return lambda x, y: answer

    f = specialize(build, params={"x": spec} if spec else {})(lambda x, y: None)
    thresholds, entries = gc.get_threshold(), []
    try:
        for allocations in range(1, 8):
            values = [make(n) for n in (1, 2, 3)]
            for value in values:
                f(value, 0)
            value = make(2)
            gc.collect(0)
            litter = Litter()
            litter.cycle = litter
            del litter
            gc.set_threshold(allocations)
            answer = f(value, 0)
            gc.set_threshold(*thresholds)
            assert answer == repr(value)
            entries.append(stats(f).entries)
    finally:
        gc.set_threshold(*thresholds)
    if sys.version_info < (3, 12):
        assert min(entries) <= 1, "the cache was never cleared"
