import collections.abc
import gc
import types
import weakref

import pytest

from guardcache import Frame, GuardTree
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import (
    FunctionMatchGuard,
    GuardBase,
    GuardGroup,
    GuardNode,
    IdMatchGuard,
    InstanceCheckGuard,
    LambdaGuard,
    LayerMatchGuard,
    LengthMatchGuard,
    TypeMatchGuard,
    WeakRefMatchGuard,
    merge_guard,
)


class Thing:
    training = True

    def first(self):
        pass

    def second(self):
        pass


def test_exact_type_against_isinstance():
    assert TypeMatchGuard(int).check(1)
    assert not TypeMatchGuard(int).check(True)
    assert InstanceCheckGuard(int).check(True)
    assert InstanceCheckGuard((str, (bytes, int | None))).check(None)
    assert InstanceCheckGuard(collections.abc.Sequence).check([])
    assert not InstanceCheckGuard((str, bytes)).check(1)


@pytest.mark.parametrize("make", [IdMatchGuard, WeakRefMatchGuard, LayerMatchGuard])
def test_a_new_object_at_a_dead_ones_address_fails(make):
    reused = 0
    for _ in range(100):
        obj = Thing()
        address, guard = id(obj), make(obj)
        assert guard.check(obj)
        del obj
        successor = Thing()
        reused += id(successor) == address
        assert not guard.check(successor)
        assert not guard.check(None)
        assert guard != make(successor)
    assert reused


def test_an_object_without_weak_references_is_kept_alive():
    guard = IdMatchGuard([])
    assert not any(guard.check([]) for _ in range(100))


@pytest.mark.parametrize("make", [TypeMatchGuard, InstanceCheckGuard])
def test_classes_are_held_weakly(make):
    cls = type("Local", (), {})
    guard, reference = make(cls), weakref.ref(cls)
    del cls
    gc.collect()
    assert reference() is None
    assert not guard.check(type("Local", (), {})())
    assert not guard.check(None)


def test_a_bound_method_is_its_function_and_its_object():
    obj = Thing()
    guard = WeakRefMatchGuard(obj.first)
    assert guard.check(obj.first)
    assert not any(guard.check(v) for v in (obj.second, Thing().first, Thing.first, obj))
    reference = weakref.ref(obj)
    del obj
    assert reference() is None
    assert not guard.check(None)


def test_a_builtin_method_is_its_function_and_its_object():
    members = set()
    guard = WeakRefMatchGuard(members.add)
    assert guard.check(members.add)
    assert not any(guard.check(v) for v in (members.discard, set().add, members))
    assert WeakRefMatchGuard(len).check(len)


def test_layer_guard_follows_training():
    layer = Thing()
    guard = LayerMatchGuard(layer)
    layer.training = False
    assert not guard.check(layer)
    layer.training = True
    assert guard.check(layer)
    assert not guard.check(Thing())


def test_function_guard_compares_code_and_globals():
    def make(k):
        return lambda: k

    function = make(1)
    guard = FunctionMatchGuard(function)
    assert guard.check(make(2))
    assert not guard.check(types.FunctionType(function.__code__, {}, closure=function.__closure__))
    function.__code__ = function.__code__.replace(co_name="other")
    assert not guard.check(function)
    assert not guard.check(len)


@pytest.mark.parametrize("combine", [GuardGroup, merge_guard])
def test_groups_run_in_order_and_stop_at_a_failure(combine):
    guard = combine([TypeMatchGuard(list), LengthMatchGuard(1), LambdaGuard(lambda v: v[0])])
    assert [guard.check(v) for v in ([1], [0], [], 3)] == [True, False, False, False]
    assert combine([]).check(None)


def test_groups_nest_without_limit():
    guard = TypeMatchGuard(int)
    for _ in range(100_000):
        guard = GuardGroup([guard, guard])
    assert guard.check(1)
    assert not guard.check("")


def test_a_guard_written_in_python():
    class Multiple(GuardBase):
        def __init__(self, factor):
            self.factor = factor

        def check(self, value):
            return value % self.factor == 0

    tree = GuardTree([[GuardNode(Multiple(n), [LocalVarExprNode("x")])] for n in (2, 3)])
    assert [tree.lookup(Frame({"x": x})) for x in (4, 9, 5)] == [0, 1, None]
