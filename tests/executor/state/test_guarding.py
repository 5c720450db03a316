"""A change to what was used is a miss; a change to anything else is not."""

import collections
import gc
import weakref

import numpy as np
import pytest

from guardcache import jit, stats

X = np.arange(4.0)


def test_passed_through_values_are_not_guarded():
    f = jit(lambda x, tag, unused: (x + 1, tag), fullgraph=True)
    for tag in (1, "a", [], X):
        assert f(X, tag, tag)[1] is tag
    assert (stats(f).hits, stats(f).graphs) == (3, 1)


def test_only_the_used_part_of_a_container_is_guarded(captures):
    def f(x, options, terms):
        return x * options["gain"] + terms[0]

    result = captures(f, (X, {"gain": 2}, [1]), (X, {"a": 0, "gain": 2}, [1, "b"]))
    assert result.misses == 1


def test_a_tested_number_is_guarded_by_its_truth(captures):
    assert captures(lambda x, n: x + 1 if n else x - 1, (X, 1), (X, 2), (X, 0)).misses == 2


def test_fresh_closures_share_an_entry():
    def scaler(gain):
        return lambda x: x * gain

    f = jit(lambda x, callback: callback(x), fullgraph=True)
    assert [f(X, scaler(X + k))[1] for k in range(3)] == [1, 2, 3]
    assert stats(f).hits == 2


def test_changes_to_a_callee_are_seen():
    def callee(x, gain=2, *, bias=0):
        return x * gain + bias

    f = jit(lambda x: callee(x), fullgraph=True)
    assert f(X)[1] == 2
    callee.__defaults__ = (3,)
    assert f(X)[1] == 3
    callee.__kwdefaults__["bias"] = 1
    assert f(X)[1] == 4
    callee.__code__ = (lambda x, gain, *, bias: x - gain).__code__
    assert f(X)[1] == -2


@pytest.mark.parametrize(
    "change",
    [
        lambda cls: setattr(cls, "gain", property(lambda self: 5, lambda self, value: None)),
        lambda cls: setattr(cls, "__getattribute__", lambda self, name: 5),
        lambda cls: setattr(cls, "__setattr__", lambda s, n, v: object.__setattr__(s, n, 5)),
    ],
)
def test_changes_to_a_class_are_seen(change):
    class Box:
        pass

    @jit
    def f(x, box):
        box.gain = 2
        return x * box.gain

    assert [f(X, Box())[1] for _ in range(2)] == [2, 2]
    assert stats(f).hits == 1
    change(Box)
    assert f(X, Box())[1] == 5


def test_super_sees_a_method_added_to_a_middle_class():
    class Top:
        def apply(self, x):
            return x + 1

    class Middle(Top):
        pass

    class Bottom(Middle):
        def apply(self, x):
            return super().apply(x)

    f = jit(lambda x, layer: layer.apply(x), fullgraph=True)
    assert f(X, Bottom())[0] == 1
    Middle.apply = lambda self, x: x + 2
    assert f(X, Bottom())[0] == 2


def test_a_named_tuple_that_gains_its_own_indexing():
    Pair = collections.namedtuple("Pair", "first second")
    reads = []
    f = jit(lambda x, pair: x * pair[0])
    assert f(X, Pair(1, 2))[1] == 1
    Pair.__getitem__ = lambda self, index: reads.append(index) or 7
    assert f(X, Pair(1, 2))[1] == 7
    assert reads == [0]
    assert stats(f).graphs == 2


def test_user_code_runs_only_when_the_function_runs_it():
    reads = []

    class Spy:
        def __getattr__(self, name):
            reads.append(name)
            return 2

    f = jit(lambda x, spy: x * spy.gain)
    for _ in range(3):
        f(X, Spy())
    assert reads == ["gain"] * 3


def test_arguments_are_released_without_a_collection():
    f = jit(lambda xs: [x + 1 for x in xs], fullgraph=True)
    x = np.ones(3)
    reference = weakref.ref(x)
    gc.disable()
    try:
        f([x])
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_an_entry_does_not_keep_a_class_alive():
    class Layer:
        def apply(self, x):
            return type(self)(), x + 1

    f = jit(lambda x, layer: layer.apply(x), fullgraph=True)
    f(X, Layer())
    reference = weakref.ref(Layer)
    del Layer
    gc.collect()
    assert reference() is None
    assert stats(f).entries == 0


@pytest.mark.parametrize(
    "scalars",
    [
        [np.timedelta64(1, "s"), np.timedelta64(1, "ms")],
        [np.datetime64(1, "s"), np.datetime64(1, "D")],
        [np.str_("abc"), np.str_("abcde")],
        [np.bytes_(b"abc"), np.bytes_(b"abcde")],
        [np.zeros((), "i4,i4")[()], np.zeros((), "f8,f8")[()]],
    ],
)
def test_the_unit_or_length_of_a_scalar_is_guarded(scalars):
    f = jit(lambda scalar: np.result_type(scalar), fullgraph=True)
    assert [f(each) for each in scalars * 2] == [each.dtype for each in scalars * 2]
    assert stats(f).hits == 2
