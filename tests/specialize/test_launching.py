"""Options and subscripts."""

import gc
import inspect
import itertools
import pickle
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import guardcache
from guardcache import Const, Identity, Ignore, explain, specialize, stats

OPTIONS = {"warps": 4, "stages": 3}
SCALE = 1


def echo(request):
    return lambda *passed: (request.options, passed)


def plain(x, n, block=8): ...


def test_an_option_is_one_class_whether_given_or_defaulted_and_in_any_order():
    kernel = specialize(echo, options=OPTIONS)(plain)
    keywords = {"n": 2, "block": 8, "warps": 4, "stages": 3}
    for size in range(4):
        for names in itertools.permutations(["block", "warps", "stages"], size):
            given = {name: keywords[name] for name in (*names, "n")}
            assert kernel(1, **given) == (OPTIONS, (1, 2, 8))
    assert kernel(1, 2, 8) == (OPTIONS, (1, 2, 8))
    assert stats(kernel).misses == 1


def test_options_are_classed_as_constants_and_misses_name_them():
    kernel = specialize(echo, options=OPTIONS, default=Ignore())(plain)
    values = [4, 8, 4.0, True, 1, "four", (4,), [4], None]
    for value in values * 2:
        assert repr(kernel(1, 2, warps=value)[0]) == repr({"warps": value, "stages": 3})
    assert stats(kernel).misses == len(values)
    assert str(explain(kernel).misses[1]) == "warps: expected 4, got 8"


def test_the_request_keeps_options_apart_and_its_key_covers_them():
    def request_for(options, **given):
        return specialize(lambda request: lambda *_: request, options=options)(plain)(1, 2, **given)

    request = request_for(OPTIONS, stages=5)
    assert list(request.options.items()) == [("warps", 4), ("stages", 5)]
    assert list(request.arguments) == list(request.classes) == ["x", "n", "block"]
    assert request.key == request_for({"stages": 5, "warps": 4}).key
    others = [OPTIONS, {"warps": 5, "stages": 4}, {"warps": 4, "steps": 5}, None]
    assert len({None, request.key, *(request_for(each).key for each in others)}) == 6
    assert request_for(None).options == {}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": 1}, ValueError, "'x', a parameter"),
        ({"rest": 1}, ValueError, "'rest', a parameter"),
        ({"outer": 1}, ValueError, "'outer', a closure variable"),
        ({"no name": 1}, ValueError, "'no name' cannot be"),
        ({1: 1}, ValueError, "1 cannot be"),
        (["warps"], TypeError, "options must map"),
    ],
)
def test_bad_options_are_refused_at_decoration(options, error, message):
    outer = 1
    with pytest.raises(error, match=message):
        specialize(echo, options=options)(lambda x, /, **rest: outer)


def test_options_outlast_new_code_unless_it_clashes():
    kernel = specialize(echo, options=OPTIONS)(lambda x: 0)
    kernel(1)
    kernel.__code__ = (lambda x, y: 0).__code__
    assert kernel(1, 2, warps=1) == ({"warps": 1, "stages": 3}, (1, 2))
    kernel.__code__ = (lambda warps: 0).__code__
    with pytest.raises(ValueError, match="'warps', a parameter"):
        kernel(1)


SIGNATURES = [
    "",
    "a, b=20, c=30",
    "a, /, b, *, c, d=40",
    "a, b=20, /, *rest, c=30",
    "a, /, b=20, **more",
    "a, *rest, c, **more",
    "a, b, " + ", ".join(f"p{i}={i}" for i in range(60)),
]


@pytest.mark.parametrize("subscript", [False, True])
@pytest.mark.parametrize("parameters", SIGNATURES, ids=lambda text: text[:25])
def test_calls_bind_as_if_the_options_were_keyword_only_parameters(parameters, subscript):
    function = eval(f"lambda {parameters}: None")
    names = list(inspect.signature(function).parameters)
    before, stars, after = parameters.partition("**")
    star = "" if "*" in before else "*"
    parts = [before.strip(", "), star, "warps=4, stages=3", stars + after]
    options = "{'warps': warps, 'stages': stages}"
    passed = "".join(f"{name}, " for name in ["'grid'"] * subscript + names)
    twin = eval(f"lambda {', '.join(filter(None, parts))}: ({options}, ({passed}))")
    kernel = specialize(echo, options=OPTIONS, subscript=subscript)(function)
    launch, rng = kernel["grid"] if subscript else kernel, random.Random(parameters)

    def outcome(call, args, kwargs):
        try:
            return repr(call(*args, **kwargs))
        except TypeError as error:
            return str(error)

    for _ in range(300):
        args = range(rng.randrange(4))
        chosen = rng.sample(["a", "b", "c", "warps", "stages", "rest", "p59"], rng.randrange(4))
        # Half of the names are made afresh, as those that come from a file would be.
        kwargs = {rng.choice([name, "".join(list(name))]): rng.randrange(2) for name in chosen}
        assert outcome(launch, args, kwargs) == outcome(twin, args, kwargs)
    assert stats(kernel).hits > 0


def test_the_order_of_starred_keywords_reaches_the_built_callable_so_it_is_in_the_class():
    def build(request):
        order = list(request.arguments["more"])
        return lambda more: dict(zip(order, more.values(), strict=True))

    kernel = specialize(build, options=OPTIONS)(lambda **more: more)
    assert kernel(a=1, warps=4, b=2) == kernel(a=1, b=2, stages=3) == {"a": 1, "b": 2}
    assert stats(kernel).misses == 1
    assert kernel(b=2, a=1) == {"a": 1, "b": 2}


@pytest.mark.parametrize("function", [plain, lambda x, n, block=8: SCALE])
def test_a_call_leaves_no_reference_behind(function):
    kernel = specialize(echo, options=OPTIONS, subscript=True, default=Ignore())(function)
    value = float("1e300")
    kernel[0](1, 2, warps=value)
    gc.collect()
    before = sys.getrefcount(value), sys.getrefcount(kernel)
    for _ in range(10):
        kernel[value](value, n=value, warps=value)
        with pytest.raises(TypeError):
            kernel[value](value, n=value, warps=value, unknown=value)
    gc.collect()
    assert (sys.getrefcount(value), sys.getrefcount(kernel)) == before


def test_the_subscript_is_passed_first_and_is_no_part_of_the_class():
    kernel = specialize(echo, subscript=True)(plain)
    for subscript in (4, -1, (2, 3), None, slice(1, 2), len, []):
        assert kernel[subscript](1, 2) == ({}, (subscript, 1, 2, 8))
    assert kernel.resolve(1, 2)("as given") == ({}, ("as given",))
    assert stats(kernel).misses == 1


def test_a_saved_launcher_is_shared_by_threads_and_follows_the_cache():
    kernel = specialize(echo, subscript=True, params={"n": Const()})(plain)
    launchers = [kernel[grid] for grid in range(4)]
    jobs = list(itertools.product(range(50), range(4)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: launchers[job[1]](job[0], job[0] % 3)[1], jobs))
    assert results == [(grid, x, x % 3, 8) for x, grid in jobs]
    kernel.replace(lambda *_: "replaced", 0, 0)
    assert launchers[0](0, 0) == "replaced"


def test_a_launcher_in_a_cycle_is_collected():
    class Grid: ...

    grid = Grid()
    grid.launcher = specialize(echo, subscript=True)(plain)[grid]
    gone = weakref.ref(grid)
    del grid
    gc.collect()
    assert gone() is None


def test_each_kind_of_kernel_refuses_the_other_kind_of_call():
    subscripted, ordinary = (specialize(echo, subscript=s)(plain) for s in (True, False))
    with pytest.raises(TypeError, match=r"called as plain\[\.\.\.\]\(\.\.\.\)"):
        subscripted(1, 2)
    with pytest.raises(TypeError, match="not subscriptable"):
        ordinary[4]
    assert not hasattr(ordinary, "__getitem__")
    assert not hasattr(guardcache.jit(plain), "__getitem__")
    with pytest.raises(TypeError, match="subscript must be True or False"):
        specialize(echo, subscript=1)


class Module:
    decorate = specialize(echo, subscript=True, default=Ignore())

    @decorate
    def method(self, x): ...

    @decorate
    @classmethod
    def of_class(cls, x): ...

    @decorate
    @staticmethod
    def static(x): ...

    def undecorated(self, x): ...


def test_a_subscripted_kernel_is_no_sequence():
    for kernel in (Module.method, Module().method):
        with pytest.raises(TypeError, match="not iterable"):
            iter(kernel)
        assert np.array(kernel).shape == ()


def test_methods_get_the_subscript_before_self():
    module = Module()
    assert module.method[4](1)[1] == Module.method[4](module, x=1)[1] == (4, module, 1)
    assert module.of_class[4](1)[1] == Module.of_class[4](1)[1] == (4, Module, 1)
    assert module.static[4](1)[1] == Module.static[4](1)[1] == (4, 1)
    assert Module.decorate(module.undecorated)[4](1)[1] == (4, module, 1)
    assert stats(module.method).entries == 1
    assert module.method.discard(module, 1)
    with pytest.raises(TypeError, match="has subscript=True"):
        module.method(1)


def helper_source(x):
    return x * SCALE


helper = specialize(echo, subscript=True)(helper_source)


class Owner:
    method = helper


owner = Owner()
saved_launcher, saved_method, saved_bound_launcher = helper[4], owner.method, owner.method[4]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: helper[4](x.replace),
        lambda x: saved_launcher(x),
        lambda x: owner.method[4](),
        lambda x: saved_method[4](),
        lambda x: saved_bound_launcher(),
    ],
)
def test_a_kernel_that_another_launches_is_guarded_and_in_its_key(function, monkeypatch):
    outer = specialize(lambda request: lambda x: request.key)(function)
    first = outer(1)
    helper[4](1)
    assert first is not None
    assert (outer(1), stats(outer).hits) == (first, 1)
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert outer(1) not in (first, None)


def test_jit_runs_a_launch_with_the_kernels_own_compiler():
    kernel = specialize(lambda _: lambda s, x: x + s, subscript=True, options=OPTIONS)(lambda x: 0)
    jitted = guardcache.jit(lambda x, grid: kernel[grid](x * 2, warps=8) * 3)
    for grid in (1, 2, 2):
        assert jitted(np.ones(1), grid).tolist() == [(2 + grid) * 3]
    assert stats(kernel).calls == 3
    assert stats(jitted).graphs >= 2


@pytest.mark.parametrize("module", ["pickle", "cloudpickle"])
def test_options_and_subscripts_are_pickled(module):
    dumps = pytest.importorskip(module).dumps
    settings = {"options": OPTIONS, "subscript": True, "params": {"x": Identity()}}
    data = dumps(specialize(echo, **settings)(plain)["grid"])
    gc.collect()  # or loading would find the original
    launcher = pickle.loads(data)
    assert launcher(len, 2, warps=8) == ({"warps": 8, "stages": 3}, ("grid", len, 2, 8))
    method = pickle.loads(dumps(Module().method))
    assert type(method[4](1)[1][1]) is Module


def test_a_kernel_that_goes_by_value_edits_its_own_cache():
    cloudpickle = pytest.importorskip("cloudpickle")
    kernel = specialize(echo, options=OPTIONS, subscript=True)(lambda x: x)
    copy = pickle.loads(cloudpickle.dumps(kernel))
    copy.replace(lambda *_: "replaced", 1, warps=8)
    assert copy[0](1, warps=8) == "replaced"
    assert stats(kernel).entries == 0


def test_a_profile_blames_an_option_and_gives_advice_that_fits_one():
    kernel = specialize(echo, options=OPTIONS)(plain)
    with guardcache.profile() as recorded:
        for warps in range(40):
            kernel(1, 2, warps=warps)
    assert "make the option `warps` a parameter with `Ignore()`" in " ".join(str(recorded).split())
