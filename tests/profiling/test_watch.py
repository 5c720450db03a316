"""Watching undecorated functions through the frame hook."""

import enum
import threading
import types
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import hook
from guardcache.profiling.watch import Watcher

SOURCE = """
import dataclasses

def f(x):
    return x

def flexible(a, /, b=1, *rest, c=None, **more):
    return lambda: a

def nothing():
    return [n for n in range(2)]

@dataclasses.dataclass
class Box:
    def method(self):
        yield f(1)
"""
Colour = enum.Enum("Colour", "RED GREEN")


def load(name="shop", file="shop.py"):
    module = types.ModuleType(name)
    module.__file__ = file
    exec(compile(SOURCE, file, "exec"), vars(module))
    return module


def watched(action, module="shop"):
    with guardcache.profile() as recorded, Watcher([module]).watching():
        action()
    return {cache.name: cache for cache in recorded.caches}


def misses_of(*values):
    """How many classes the values fall into. Each is passed twice, and must hit the second time."""
    f = load().f
    cache = watched(lambda: [f(value) for value in values * 2])["f"]
    assert cache.calls == 2 * len(values)
    return cache.misses


def test_arguments_of_one_class_hit():
    assert misses_of(1, 2, 10**30) == 1
    assert misses_of(np.ones((2, 3)), np.zeros((2, 3))) == 1
    assert misses_of([1.0, {"a": (1,)}], [2.0, {"a": (2,)}]) == 1
    assert misses_of(object(), object()) == 1
    assert misses_of("a" * 1000, "b" * 1000) == 1


def test_arguments_of_different_classes_miss():
    square = np.ones((2, 2))
    values = (
        1, 1.0, True, False, None, "a", "b", "a" * 1000, b"a", Colour.RED, Colour.GREEN, int, float,
        load, watched, np.add, np.dtype("f4"), np.dtype("f8"), np.float32(1), (), (1,), (1.0,), [1],
        {"a": 1}, {"b": 1}, {"a": 1.0}, square, square.T, square.astype("f4"), square[0],
    )  # fmt: skip
    assert misses_of(*values) == len(values)


def test_tensors_are_classed_by_dtype_and_shape():
    torch = pytest.importorskip("torch")
    assert misses_of(torch.ones(2), torch.zeros(2), torch.ones(3), torch.ones(2).int()) == 3


def test_huge_and_endless_containers_are_classed():
    endless = []
    endless += [endless] * 16
    assert misses_of(endless, list(range(10**5)), {(1, 2): 3}) == 3


def test_no_code_of_an_argument_runs():
    touched = []
    spies = {
        name: lambda *_, name=name: touched.append(name)
        for name in ("__eq__", "__repr__", "__len__", "__iter__", "__bool__", "__getattribute__")
    }
    values = [type("Spy", (base,), spies)() for base in (object, list, dict, str, int)]
    values.append(np.ones(2).view(type("Spy", (np.ndarray,), spies)))
    plain = ("a", True, np.ones(2), [1], {"a": 1}, int)
    count = misses_of(*plain, *values, *([value] for value in values))
    assert (count, touched) == (len(plain) + 2 * len(values), [])


def test_no_argument_is_kept_alive():
    f = load().f
    with guardcache.profile() as recorded, Watcher(["shop"]).watching():
        for make in (lambda: np.ones(3), threading.Event, lambda: lambda: 0):
            value = make()
            life = weakref.ref(value)
            f(value), f([value]), f({"key": value})
            del value
            assert life() is None
    assert recorded.calls == 9


def test_a_miss_is_explained_in_the_users_names():
    f = load().f
    cache = watched(lambda: [f(np.ones(size)) for size in (32, 17)])["f"]
    [miss] = [cause.example for cause in cache.causes if cause.example.cause == "shape"]
    assert (cache.kind, cache.file, cache.line) == ("watched", "shop.py", 4)
    assert miss.difference == "x.shape[0]: expected 32, got 17"
    assert miss.called_from.startswith(__file__)


def test_every_kind_of_parameter_is_classed_and_only_written_functions_count():
    shop = load()

    def action():
        for _ in range(2):
            assert shop.flexible(5)() == 5
            shop.flexible(1, 2, 3), shop.flexible(1, c="x"), shop.flexible(1, d=1)
            shop.nothing(), list(shop.Box().method())

    assert {name: (cache.hits, cache.misses) for name, cache in watched(action).items()} == {
        "flexible": (4, 4),
        "flexible.<locals>.<lambda>": (1, 1),
        "nothing": (1, 1),
        "f": (1, 1),
    }


def test_calls_are_seen_below_a_caller_that_is_not_watched():
    f = load().f

    def caller():
        f(1)

    assert watched(lambda: [caller() for _ in range(50)])["f"].calls == 50


def test_new_threads_are_watched_and_all_is_undone_afterwards():
    thread = threading.Thread(target=load().f, args=[1])
    before = threading.getprofile()
    assert watched(lambda: (thread.start(), thread.join()))["f"].calls == 1
    assert threading.getprofile() is before
    assert hook.set_eval_frame(None) is None


@pytest.mark.parametrize(
    ("name", "watch", "is_seen"),
    [
        ("shop.cart", "shop", True),
        ("shopping", "shop", False),
        ("shop", "shop.cart", False),
        ("__main__", "train", True),
        ("__main__", "shop", False),
    ],
)
def test_which_modules_a_name_covers(name, watch, is_seen):
    module = load(name, "/app/train.py")
    watcher = Watcher([watch])
    with guardcache.profile() as recorded, watcher.watching():
        module.f(1)
    assert (recorded.calls, watcher.never_ran) == ((1, []) if is_seen else (0, [watch]))
