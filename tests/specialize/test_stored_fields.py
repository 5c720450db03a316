"""`Fields` reads stored attributes from memory. It must agree with `getattr`, whatever changes."""

import contextlib
import gc
import random
import sys
import types
import weakref

import pytest

import guardcache
from guardcache import Fields, specialize

NAMES = ["a", "b", "c"]
VALUES = [0, 1, True, 1.0, 2**70, "a", None, int, float, (1, 2)]


def classes():
    class Plain:
        pass

    class Other:
        b = 1

    class Slotted:
        __slots__ = ("__dict__", "a")

    class Large:
        def __init__(self):
            for index in range(40):
                setattr(self, f"extra{index}", index)

    class Failure(Exception):
        pass

    return [Plain, Other, Slotted, Large, Failure, types.SimpleNamespace]


def change(rng, owner, kinds):
    name, value = rng.choice(NAMES), rng.choice(VALUES)
    actions = [
        *[lambda: setattr(owner, name, value)] * 8,
        lambda: delattr(owner, name),
        lambda: vars(owner).update({"".join(["", name]): value, f"new{rng.random()}": 0}),
        lambda: setattr(owner, "__dict__", dict.fromkeys(rng.sample(NAMES, 3), value)),
        lambda: setattr(owner, "__class__", rng.choice(kinds)),
        lambda: setattr(type(owner), name, value),
        lambda: setattr(type(owner), name, property(lambda self: value)),
        lambda: setattr(type(owner), "__getattr__", lambda self, name: value),
        *[lambda: delattr(type(owner), rng.choice([name, "__getattr__"]))] * 3,
    ]
    with contextlib.suppress(AttributeError, TypeError):
        rng.choice(actions)()


@pytest.mark.parametrize("seed", range(20))
def test_a_hit_has_the_fields_that_getattr_gives(seed):
    rng, kinds = random.Random(seed), classes()

    def make():
        made = rng.choice(kinds)()
        for name in rng.sample(NAMES, 3):
            with contextlib.suppress(AttributeError):
                setattr(made, name, rng.choice(VALUES[:2]))
        return made

    def build(request):
        return lambda x: repr([*request.classes["x"].values()])

    kernel = specialize(build, default=Fields("a", "b", "inner.c"))(lambda x: x)
    owners = [make() for _ in range(4)]
    for owner in owners:
        owner.inner = make()
    for _ in range(150):
        owner = rng.choice(owners)
        with contextlib.suppress(AttributeError):
            if rng.random() < 0.3:
                change(rng, rng.choice([owner, owner.inner]), kinds)
        try:
            expected = repr([owner.a, owner.b, owner.inner.c])
        except AttributeError:
            with pytest.raises(TypeError, match="without the attribute"):
                kernel(owner)
            owners[owners.index(owner)] = owner = make()
            owner.inner = make()
        else:
            assert kernel(owner) == expected
    assert guardcache.stats(kernel).hits > 30


class Buffer:
    def __init__(self, dtype, ndim):
        self.dtype, self.ndim = dtype, ndim


def test_a_miss_names_the_field_of_the_nearest_entry(compiler):
    kernel = specialize(compiler, default=Fields("dtype", "ndim"))(lambda x: x)
    for each in (Buffer(int, 1), Buffer(float, 1), Buffer(float, 2)):
        kernel(each)
    assert "x.ndim: expected 1, got 2" in str(guardcache.explain(kernel))


def test_more_and_longer_paths_than_one_guard_takes(compiler):
    paths = [*"abcdefghij", "me.me.me.z"]
    owner = types.SimpleNamespace(**dict.fromkeys([*"abcdefghijz"], 0))
    owner.me = owner
    kernel = specialize(compiler, default=Fields(*paths))(lambda x: x)
    for count, name in enumerate("abcdefghijz", 1):
        setattr(owner, name, 1)
        assert [kernel(owner), kernel(owner)] == [count, count]


def test_an_entry_does_not_keep_a_class_alive():
    kernel = specialize(lambda request: id, default=Fields("dtype"))(lambda x: x)
    dtype = type("Scalar", (), {})
    kernel(Buffer(dtype, 1))
    reference = weakref.ref(dtype)
    del dtype
    gc.collect()
    assert reference() is None
    kernel(Buffer(None, 1))
    assert guardcache.stats(kernel).hits == 0


def test_no_python_runs_on_a_hit():
    kernel, events = specialize(lambda r: id, default=Fields("dtype", "ndim"))(lambda x: x), []
    kernel(buffer := Buffer(int, 1))
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, _: events.append(event))
    kernel(buffer)
    sys.setprofile(before)
    assert "call" not in events
    assert guardcache.stats(kernel).hits == 1
