"""Skipping unchanged objects never changes an answer. Each test runs with it on and off."""

import builtins
import collections
import itertools
import os
import random
import subprocess
import sys
import types

import numpy as np
import pytest

import guardcache
from guardcache import CodeCache, Frame
from guardcache import exprs as e
from guardcache import guards as g
from guardcache.core import cache_of
from guardcache.core.lookup.planner import plan_count
from guardcache.core.lookup.stamps import set_skipping
from guardcache.core.lookup.trie import first_plan

X = e.LocalVarExprNode("x")
WARM = 300


@pytest.fixture(autouse=True, params=[True, False], ids=["skipping", "not skipping"])
def is_skipping(request):
    yield set_skipping(request.param)
    set_skipping(os.environ.get("GUARDCACHE_SKIP_UNCHANGED") != "0")


@pytest.fixture(params=[e.AttributeExprNode, e.StoredAttributeExprNode])
def attribute(request):
    return request.param


def equals(expr, value):
    return g.GuardNode(g.ValueMatchGuard(value), [expr])


def warmed(chain, frame):
    cache = CodeCache()
    cache.insert(chain, "hit")
    assert all(cache.lookup(frame) == "hit" for _ in range(10))
    return cache


def make_object(dict_kind="split"):
    obj = type("Box", (type("Base", (), {}),), {})()
    if dict_kind == "combined":
        obj.__dict__ = {}
    obj.gain, obj.bias = 2, 0
    return obj


def test_unchanged_objects_are_skipped(is_skipping, attribute):
    obj = make_object("combined")
    frame = Frame({"x": obj}, {"scale": 1})
    chain = [equals(attribute(X, "gain"), 2), equals(e.GlobalVarExprNode("scale"), 1)]
    cache, before = warmed(chain, frame), plan_count()
    assert ({cache.lookup(frame) for _ in range(WARM)}, plan_count()) == ({"hit"}, before)
    obj.unrelated = 1
    assert [cache.lookup(frame) for _ in range(3)] == ["hit"] * 3
    assert plan_count() == before + is_skipping


def test_an_object_that_keeps_changing_is_checked_in_order(is_skipping, attribute):
    obj = make_object("combined")
    frame = Frame({"x": obj})
    cache, before = warmed([equals(attribute(X, "gain"), 2)], frame), plan_count()
    for obj.unrelated in range(1000):
        assert cache.lookup(frame) == "hit"
    assert is_skipping <= plan_count() - before <= 8
    obj.gain = 3
    assert cache.lookup(frame) is None


CHANGES = {
    "store": lambda obj: setattr(obj, "gain", 3),
    "delete": lambda obj: delattr(obj, "gain"),
    "update": lambda obj: vars(obj).update(gain=3),
    "pop": lambda obj: vars(obj).pop("gain"),
    "popitem": lambda obj: [vars(obj).popitem() for _ in range(2)],
    "clear": lambda obj: vars(obj).clear(),
    "new dict": lambda obj: setattr(obj, "__dict__", {"gain": 3}),
    "property": lambda obj: setattr(type(obj).__base__, "gain", property(lambda _: 3)),
    "getattribute": lambda obj: setattr(type(obj), "__getattribute__", lambda *_: 3),
    "class": lambda obj: setattr(obj, "__class__", type("New", (), {"gain": property(id)})),
}


@pytest.mark.parametrize("dict_kind", ["split", "combined"])
@pytest.mark.parametrize("change", CHANGES)
def test_every_change_of_an_attribute_is_seen(attribute, change, dict_kind):
    obj = make_object(dict_kind)
    frame = Frame({"x": obj})
    cache, old_dict = warmed([equals(attribute(X, "gain"), 2)], frame), vars(obj)
    CHANGES[change](obj)
    assert cache.lookup(frame) is None
    del old_dict


@pytest.mark.parametrize("dict_kind", ["split", "combined"])
@pytest.mark.parametrize("through_dict", [False, True])
def test_warm_stores_are_seen(attribute, dict_kind, through_dict):
    exec("def store(obj, value):\n    obj.gain = value", names := {})
    store, obj = names["store"], make_object(dict_kind)
    frame = Frame({"x": vars(obj) if through_dict else obj})
    expr = e.ItemExprNode(X, e.ConstantExprNode("gain")) if through_dict else attribute(X, "gain")
    cache = warmed([equals(expr, 2)], frame)
    for _ in range(WARM):
        store(obj, 3)
        assert cache.lookup(frame) is None
        store(obj, 2)
        assert [cache.lookup(frame) for _ in range(3)] == ["hit"] * 3


def test_a_finalizer_sees_the_store_that_triggered_it(attribute):
    exec("def store(obj, value):\n    obj.gain = value", names := {})
    obj, cache, seen = make_object("combined"), CodeCache(), []
    frame = Frame({"x": obj})

    class Noisy:
        def __del__(self):
            seen.append(cache.lookup(frame))

    cache.insert([g.GuardNode(g.TypeMatchGuard(Noisy), [attribute(X, "gain")])], "hit")
    for _ in range(WARM):
        names["store"](obj, Noisy())
        assert [cache.lookup(frame) for _ in range(3)] == ["hit"] * 3
        names["store"](obj, None)
    assert seen == [None] * WARM


def test_class_attributes_globals_and_builtins(monkeypatch):
    obj, module_names = make_object(), {}
    type(obj).__base__.shared = 1
    frame = Frame({"x": obj}, module_names)
    chain = [
        equals(e.StoredAttributeExprNode(e.TypeExprNode(X), "shared"), 1),
        equals(e.AttributeExprNode(X, "shared"), 1),
        g.GuardNode(g.IdMatchGuard(oct), [e.GlobalVarExprNode("oct")]),
    ]
    for owner, name in [(type(obj).__base__, "shared"), (obj, "shared"), (builtins, "oct")]:
        cache = warmed(chain, frame)
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, 2)
            assert cache.lookup(frame) is None
        vars(obj).pop("shared", None)
    cache = warmed(chain, frame)
    assert cache.lookup(Frame({"x": obj}, {"oct": hex})) is None
    module_names["oct"] = hex
    assert cache.lookup(frame) is None


def test_what_changes_without_notice_is_always_checked(attribute):
    class Slotted:
        __slots__ = ("__dict__", "gain")

    obj = Slotted()
    obj.gain, obj.items, obj.inner = 2, ([1],), make_object()
    frame = Frame({"x": obj})
    for node, change in [
        (equals(attribute(X, "gain"), 2), lambda: setattr(obj, "gain", 3)),
        (equals(attribute(X, "items"), ([1],)), obj.items[0].clear),
        (
            g.GuardNode(g.TypeMatchGuard(type(obj.inner)), [attribute(X, "inner")]),
            lambda: CHANGES["class"](obj.inner),
        ),
    ]:
        cache = warmed([node], frame)
        change()
        assert cache.lookup(frame) is None


def test_a_skipped_check_does_not_overtake_an_earlier_one():
    obj = types.SimpleNamespace(gain=2, bias=0)
    frame = Frame({"x": obj})
    divides = g.GuardNode(g.LambdaGuard(lambda obj: 1 / (1 - obj.bias)), [X])
    gain, bias = (e.AttributeExprNode(X, name) for name in ("gain", "bias"))
    cache = warmed([equals(gain, 2), divides, equals(bias, 0)], frame)
    obj.bias = 1
    with pytest.raises(ZeroDivisionError):
        cache.lookup(frame)


@pytest.mark.parametrize("seed", range(5))
def test_random_changes_to_a_graph_of_objects(attribute, seed):
    choices = random.Random(seed)
    objects = [make_object(kind) for kind in ("split", "combined") * 2]
    for obj in objects:
        obj.inner = choices.choice(objects)
    inner = attribute(X, "inner")
    places = [attribute(owner, "gain") for owner in (X, inner, attribute(inner, "inner"))]
    cache, root = CodeCache(4), objects[0]
    for _ in range(3000):
        if choices.random() < 0.1:
            obj, root = choices.choice(objects), choices.choice([root, root, *objects])
            if choices.random() < 0.5:
                obj.gain = choices.randrange(2)
            else:
                obj.inner = choices.choice(objects)
        state = (root.gain, root.inner.gain, root.inner.inner.gain)
        found = cache.lookup(Frame({"x": root}))
        if found is None:
            cache.insert(list(map(equals, places, state)), state)
        assert found in (None, state)


def test_the_order_and_the_entries_of_an_ordered_dict():
    table = collections.OrderedDict(a=1, b=2)
    frame = Frame({"x": table})
    order = e.CallExprNode(tuple, e.CallExprNode(collections.OrderedDict.keys, X))
    has_c = e.CallExprNode(dict.__contains__, X, e.ConstantExprNode("c"))
    for node, change in [
        (equals(order, ("a", "b")), lambda: table.move_to_end("a")),
        (equals(at("a")(X), 1), lambda: table.update(a=5)),
        (equals(has_c, False), lambda: table.setdefault("c")),
    ]:
        cache = warmed([node], frame)
        change()
        assert cache.lookup(frame) is None


class Slots:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner


def closure_over(inner):
    return lambda: inner


def at(key):
    return lambda owner: e.ItemExprNode(owner, e.ConstantExprNode(key))


def inner_of(owner):
    return e.StoredAttributeExprNode(owner, "inner")


def with_default(inner):
    return lambda first=inner: first


def default_of(owner):
    return at(0)(e.AttributeExprNode(owner, "__defaults__"))


def with_inner(dict_kind):
    def make(inner):
        (obj := make_object(dict_kind)).inner = inner
        return obj

    return make


def setting(name):
    return lambda owner, inner: setattr(owner, name, inner)


# How to make a holder, the expression for its content, and how to replace that if it can be done.
HOLDERS = [
    (lambda inner: [0, inner], at(-1), lambda items, inner: items.__setitem__(-1, inner)),
    (lambda inner: [inner], at(0), lambda items, inner: items.insert(0, inner)),
    (lambda inner: (0, inner), at(1), None),
    (lambda inner: {"key": inner}, at("key"), lambda table, inner: table.update(key=inner)),
    (lambda inner: {5: inner}, at(5), lambda table, inner: table.update({5: inner})),
    (Slots, inner_of, setting("inner")),
    (with_inner("split"), inner_of, setting("inner")),
    (with_inner("combined"), inner_of, setting("inner")),
    (lambda inner: type("Holder", (), {"inner": inner}), inner_of, setting("inner")),
    (with_default, default_of, lambda function, inner: setattr(function, "__defaults__", (inner,))),
    (
        closure_over,
        lambda owner: e.CellExprNode(owner, "inner"),
        lambda function, inner: setattr(function.__closure__[0], "cell_contents", inner),
    ),
]
# A guard, and how to make a new value that passes it and one that does not.
LEAVES = [
    (g.ValueMatchGuard(1000.5), lambda: float("1000.5"), lambda: float("1001.5")),
    (g.ValueMatchGuard((1, "a")), lambda: tuple([1, "a"]), lambda: tuple([2, "a"])),  # noqa: C409
    (g.ValueMatchGuard([[1], 2.5]), lambda: [[1], float("2.5")], lambda: [[1], float("3.5")]),
    (g.LengthMatchGuard(1), lambda: [0], lambda: [0, 0]),
    (g.LengthMatchGuard(0), dict, lambda: {"a": 1}),
    (g.DictKeysMatchGuard(["a"]), lambda: {"a": 1}, lambda: {"b": 1}),
    (g.TypeMatchGuard(Slots), lambda: Slots(0), lambda: type("Other", (Slots,), {})(0)),
    (g.FunctionMatchGuard(closure_over(0)), lambda: closure_over(0), lambda: with_default(0)),
]


@pytest.mark.parametrize("seed", range(60))
def test_random_paths_whose_objects_are_replaced_at_the_same_addresses(seed):
    choices = random.Random(seed)
    path = [HOLDERS[3], *choices.choices(HOLDERS, k=3)]
    guard, good, bad = choices.choice(LEAVES)
    places = [X]
    for _, read, _ in path:
        places.append(read(places[-1]))

    def build(depth, is_good):
        if depth == len(path):
            return good() if is_good else bad()
        return path[depth][0](build(depth + 1, is_good))

    frame = Frame({"x": build(0, True)})
    cache = warmed([g.GuardNode(guard, [places[-1]])], frame)
    for _ in range(30):
        depth, is_good = choices.randrange(len(path)), choices.random() < 0.6
        if replace := path[depth][2]:
            owner = places[depth].eval(frame)
            replace(owner, None)  # so that the new objects can take the addresses of the old
            replace(owner, build(depth + 1, is_good))
            del owner
            answers = {cache.lookup(frame) for _ in range(choices.choice([1, 3, 40]))}
            assert answers == {"hit" if is_good else None}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="3.11 needs no watcher")
def test_without_a_free_watcher_id_everything_is_checked(is_skipping):
    program = """
import ctypes
callback = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
try:
    while True:
        ctypes.pythonapi.PyDict_AddWatcher(callback)
except RuntimeError:
    from guardcache.core.lookup.stamps import set_skipping
    print(set_skipping(True))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "False\n", result.stderr


@pytest.mark.parametrize("count", [2, 20, 200])
def test_objects_that_take_turns_each_get_a_plan(is_skipping, count):
    def total(model, x):
        return x * sum(part.gain for part in model)

    function, x = guardcache.jit(total), np.ones(1)
    part = type(make_object())
    models = [[part() for _ in range(20)] for _ in range(count)]
    for each in itertools.chain(*models):
        each.__dict__ = {"gain": 2}
    before = plan_count()
    assert {function(model, x)[0] for _ in range(20) for model in models} == {40}
    assert guardcache.stats(function).misses == 1
    if is_skipping:
        left, _ = first_plan(cache_of(function))
        assert len(left) <= 4 if count < 128 else len(left) > 20
        assert plan_count() - before <= (count if count < 128 else 10)
    models[1][7].gain = 3
    assert [function(model, x)[0] for model in models[:2] * 6] == [40, 41] * 6


def test_a_change_now_and_then_does_not_cost_a_plan_each_time():
    obj = make_object("combined")
    frame = Frame({"x": obj})
    cache, before = warmed([equals(e.AttributeExprNode(X, "gain"), 2)], frame), plan_count()
    for obj.unrelated in range(100):
        assert {cache.lookup(frame) for _ in range(200)} == {"hit"}
    assert plan_count() - before <= 10


def test_changing_a_tree_and_making_a_plan_run_no_audit_hook():
    """One that is written in Python would let another thread in, halfway through the change."""
    program = """
import sys, types
from guardcache import CodeCache, Frame, exprs as e, guards as g
x = e.LocalVarExprNode("x")
chains = [[g.GuardNode(g.ValueMatchGuard(n), [e.AttributeExprNode(x, "n")])] for n in range(3)]
cache, frame, events = CodeCache(), Frame({"x": types.SimpleNamespace(n=1)}), []
sys.addaudithook(lambda event, args: events.append(event))
for chain in chains:
    cache.insert(chain, "hit")
print({cache.lookup(frame) for _ in range(9)}, events.count("builtins.id"))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "{'hit'} 0\n", result.stderr
