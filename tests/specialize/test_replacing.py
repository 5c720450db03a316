"""`kernel.replace` and `kernel.discard`."""

import ctypes
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import guardcache
from guardcache import Const, Identity, Native, explain, frozen, specialize, stats
from guardcache.exprs import GlobalVarExprNode
from guardcache.guards import GuardNode, ValueMatchGuard

SCALE = MODE = 1


def giving(result):
    return lambda *_: result


def make(build=lambda _: giving("built"), **settings):
    return specialize(build, params={"n": Const()}, **settings)(lambda n, built=0: SCALE)


def test_replace_swaps_one_class_and_is_no_call():
    kernel = make(options={"warps": 4})
    for call in [{"n": 1}, {"n": 1}, {"n": 2}, {"n": 1, "warps": 8}]:
        kernel(**call)
    before = stats(kernel)
    kernel.replace(giving("new"), n=1, built=5)
    assert stats(kernel) == before
    assert [entry.hits for entry in explain(kernel).entries] == [1, 0, 0]
    assert [kernel(1), kernel(2), kernel(1, warps=8)] == ["new", "built", "built"]


def test_replace_adds_a_guarded_entry_without_building(monkeypatch):
    kernel = make(max_entries=2)
    for n in range(3):
        kernel.replace(giving(n), n)
    assert (kernel(1), kernel(2), stats(kernel).misses, stats(kernel).evictions) == (1, 2, 0, 1)
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert kernel(1) == "built"


def test_a_replacement_keeps_the_compilers_guards_and_discard_takes_every_match(monkeypatch):
    def build(request):
        if MODE == 1:
            request.guard(GuardNode(ValueMatchGuard(1), [GlobalVarExprNode("MODE")]))
        return giving("built")

    kernel = make(build)
    kernel(1)
    kernel.replace(giving("new"), 1)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "MODE", 2)
        assert kernel(1) == "built"
    assert (kernel(1), stats(kernel).entries) == ("new", 2)
    assert kernel.discard(1)
    assert stats(kernel).entries == 0


def test_discard_drops_one_class_and_the_next_miss_says_so():
    kernel = make()
    kernel(1), kernel(2)
    assert [kernel.discard(n) for n in (1, 1, 3)] == [True, False, False]
    assert (stats(kernel).entries, stats(kernel).invalidations, stats(kernel).calls) == (1, 1, 2)
    kernel.discard(2)
    kernel(2)
    assert explain(kernel).misses[-1].cause == "discarded"


def test_a_replacement_gets_its_arguments_in_the_order_of_the_signature():
    kernel = specialize(lambda _: giving("built"), subscript=True)(lambda a, *rest, b: 0)
    kernel[0](1, 2, b=3)
    for rest in [(2,), ()]:
        kernel.replace(lambda *passed: passed, 1, *rest, b=3)
        assert kernel["grid"](1, *rest, b=3) == ("grid", 1, rest, 3)


def test_a_native_function_can_be_the_replacement():
    double = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda n: 2 * n)
    address = ctypes.cast(double, ctypes.c_void_p).value
    kernel = make(subscript=True)
    kernel.replace(Native(address, ["n: int64"], result="int64", keep=double), 21)
    assert kernel["grid"](21) == 42


def test_bad_arguments_change_nothing():
    kernel = make()
    kernel(1)
    with pytest.raises(TypeError, match=r"replace must be given a callable for .*, not NoneType"):
        kernel.replace(None, 1)
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'n'"):
        kernel.replace(giving("new"))
    with pytest.raises(TypeError, match="unexpected keyword argument 'm'"):
        kernel.discard(1, m=2)
    assert (kernel(1), stats(kernel).hits) == ("built", 1)


def test_a_warning_blames_the_line_that_replaces():
    kernel = specialize(giving)(lambda: eval("SCALE"))
    with pytest.warns(RuntimeWarning, match="not guarded") as caught:
        kernel.replace(giving("new"))
    assert caught[0].filename == __file__


def test_both_work_on_a_frozen_cache():
    kernel = make()
    with frozen(kernel):
        kernel.replace(giving("new"), 1)
        assert kernel(1) == "new"
        kernel.discard(1)
        with pytest.raises(guardcache.CacheMissError):
            kernel(1)


def test_on_a_method_both_take_self_as_resolve_does():
    class Model:
        @specialize(lambda _: giving("built"), params={"self": Identity()})
        def step(self, x): ...

    one, other = Model(), Model()
    one.step.replace(giving("new"), one, 1)
    assert (one.step(1), other.step(1)) == ("new", "built")
    assert Model.step.discard(self=one, x=1)


@pytest.mark.parametrize("edit", ["replace", "discard"])
def test_a_running_callable_outlives_its_entry_and_no_longer(edit):
    class Old:
        def __call__(self, *_):
            kernel.replace(giving("built"), 1) if edit == "replace" else kernel.discard(1)
            return "old"

    kernel, old = make(), Old()
    kernel.replace(old, 1)
    gone = weakref.ref(old)
    del old
    assert (kernel(1), kernel(1)) == ("old", "built")
    gc.collect()
    assert gone() is None


def in_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function, *args).result()


@pytest.mark.parametrize("run", [lambda function, *args: function(*args), in_another_thread])
def test_an_edit_during_a_build_outlasts_that_build(run):
    def build(request):
        run(*edits.pop())
        return giving("slow")

    kernel = make(build)
    edits = [(kernel.replace, giving("fast"), 1)]
    assert (kernel(1), kernel(1)) == ("slow", "fast")
    edits = [(kernel.discard, 2)]
    assert (kernel(2), stats(kernel).entries) == ("slow", 1)
    edits = [(kernel.discard, 4)]  # of another class
    assert (kernel(3), stats(kernel).entries) == ("slow", 2)


def test_once_replace_has_returned_no_racing_build_undoes_it():
    kernel, start = make(), threading.Barrier(3, timeout=60)

    def call():
        for n in range(60):
            start.wait()
            assert kernel(n) in ("built", n)

    def replace():
        results = []
        for n in range(60):
            start.wait()
            kernel.replace(giving(n), n)
            results.append(kernel(n))
        return results

    with ThreadPoolExecutor(3) as pool:
        results = [job.result() for job in [pool.submit(each) for each in (call, call, replace)]]
    assert results[-1] == [kernel(n) for n in range(60)] == list(range(60))


def test_a_profile_counts_the_edits_as_the_cache_does():
    kernel = make()
    with guardcache.profile() as recorded:
        kernel(1)
        kernel.replace(giving("new"), 1)
        kernel.replace(giving("new"), 2)
        kernel(1), kernel(2)
        kernel.discard(1)
        kernel(1)
    (row,) = recorded.caches
    assert (row.hits, row.misses, row.invalidations) == (2, 2, 1)
