"""Python's object model: each case is captured whole, and notices a change to what it relied on."""

import abc
import collections
import collections.abc
import copy
import dataclasses
import functools
import operator
import re
import types
import typing
import weakref

import numpy as np
import pytest

from guardcache import explain, jit, stats

X = np.arange(3.0)


def described(value):
    """All that can be seen of a result, including classes and the order of keys and members."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return value
    state = described(vars(value)) if hasattr(value, "__dict__") else None
    if isinstance(value, dict):
        base = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
        return type(value), [described(pair) for pair in base.items(value)], state
    if isinstance(value, list | tuple | set | frozenset):
        return type(value), [described(item) for item in value], state
    return type(value), value if state is None else state


def outcome(function, *args):
    try:
        return described(function(*args))
    except (AttributeError, KeyError, TypeError) as error:
        return type(error)


def follows(function, *args, changes=()):
    """It has one graph and hits. After each change the result differs, and is still right."""
    fast = jit(function)
    for _ in range(20):  # enough for a plan to take over
        assert outcome(fast, *args) == (before := outcome(function, *args))
    assert (stats(fast).hits, stats(fast).breaks) == (19, 0)
    for change in changes:
        change()
        assert outcome(function, *args) != before
        for _ in range(20):
            assert outcome(fast, *args) == (before := outcome(function, *args))


def setting(owner, name, value):
    return lambda: setattr(owner, name, value)


def test_a_class_with_its_own_getattribute():
    class Base:
        def __getattribute__(self, name):
            overrides = super().__getattribute__("__dict__").get("overrides", {})
            return overrides[name] if name in overrides else super().__getattribute__(name)

    class Other:
        def __getattribute__(self, name):
            return {} if name == "aliases" else 99

    class Config(Base):
        aliases: typing.ClassVar = {"size": "width"}
        depth = 5

        def __getattribute__(self, name):
            return super().__getattribute__(super().__getattribute__("aliases").get(name, name))

    config = Config()
    config.width = 2
    follows(
        lambda x, c: x * c.size + getattr(c, "bias", 0) + isinstance(c, dict),
        *(X, config),
        changes=[
            setting(config, "width", 3),
            setting(config, "bias", 1),
            lambda: Config.aliases.update(size="depth"),
            setting(Config, "depth", property(lambda self: 7)),
            setting(config, "overrides", {"depth": 8}),
            setting(Base, "__getattribute__", object.__getattribute__),
            lambda: delattr(config, "bias"),
            setting(Config, "__getattr__", lambda self, name: 4),
            setting(Config, "__bases__", (Other,)),
        ],
    )


def test_stores_behind_a_getattribute_reach_later_reads():
    class Logged:
        def __getattribute__(self, name):
            return object.__getattribute__(self, name)

    def function(x, first, second):
        first.gain = 2
        before = second.gain
        vars(first)["gain"] = 3
        return x * before * second.gain, second.__dict__["gain"]

    first, second = Logged(), Logged()
    second.gain = 5
    follows(function, X, first, second, changes=[setting(second, "__dict__", vars(first))])


def test_an_attribute_error_in_a_property_reaches_getattr():
    class Lazy:
        @property
        def gain(self):
            return self.inner.gain

        def __getattr__(self, name):
            if name == "gain":
                return 2
            raise AttributeError(name)

    lazy = Lazy()
    changes = [setting(lazy, "inner", types.SimpleNamespace(gain=3)), setting(lazy, "other", 1)]
    follows(lambda x, o: x * o.gain + hasattr(o, "other"), X, lazy, changes=changes)


def test_attributes_of_a_metaclass():
    class Meta(type):
        shared = 1

        @property
        def size(cls):
            return len(cls.__name__)

        def __getattr__(cls, name):
            return 10

    class Thing(metaclass=Meta):
        size = 0

    follows(
        lambda x: (x * Thing.size + Thing.shared + Thing.missing, str(Thing), Thing.__mro__[1]),
        X,
        changes=[
            setting(Thing, "__name__", "Longer"),
            setting(Thing, "__qualname__", "Renamed"),
            setting(Meta, "shared", 2),
            setting(Thing, "shared", 3),
            setting(Thing, "missing", 4),
            lambda: delattr(Meta, "size"),
            setting(Meta, "__getattribute__", lambda cls, name: (0, 0) if "_" in name else 6),
        ],
    )


def test_a_module_with_a_getattr():
    module = types.ModuleType("lazy")
    follows(
        lambda x, m: x * getattr(m, "gain", 1),
        *(X, module),
        changes=[setting(module, "__getattr__", lambda name: 2), setting(module, "gain", 3)],
    )


def test_attributes_of_functions_and_methods():
    def inner(x, mask=None):
        return x

    def outer(*args):
        return args

    class Owner:
        method = inner

    def function(x, owner):
        wrapped = getattr(outer, "__wrapped__", inner)
        names = wrapped.__code__.co_varnames, owner.method.__name__, inner.__defaults__
        return x * ("mask" in names[0]), names, owner.method.__self__ is owner, len.__name__

    changes = [
        setting(inner, "__name__", "other"),
        setting(inner, "__defaults__", (1,)),
        setting(inner, "__code__", (lambda x, y: x).__code__),
        setting(outer, "__wrapped__", outer),
    ]
    follows(function, X, Owner(), changes=changes)


def test_a_new_function_keeps_its_annotations_and_attributes():
    def original(x):
        """Documented."""

    def function(x):
        def typed(y: np.ndarray | None, sizes: tuple[int, ...] = ()) -> Point | None:
            return y

        wrapper = functools.wraps(original)(lambda y: typed(y) * 2)
        wrapper.tag = typed.__name__
        return wrapper(x), wrapper, typed

    fast = jit(function, fullgraph=True)
    for original.__doc__ in ("one", "one", "two"):
        for got, want in zip(fast(X)[1:], function(X)[1:], strict=True):
            for name in (*functools.WRAPPER_ASSIGNMENTS[:4], "__annotations__", "__dict__"):
                assert getattr(got, name) == getattr(want, name)
    assert stats(fast).hits >= 1


def test_isinstance_with_an_abc_a_union_and_a_hook():
    class Shape(abc.ABC):  # noqa: B024
        pass

    class Flagged(type):
        def __instancecheck__(cls, instance):
            return super().__instancecheck__(instance) or getattr(instance, "flag", False)

    class Parameter(metaclass=Flagged):
        pass

    class Root:
        pass

    class Branch:
        pass

    class Thing(Root):
        pass

    def function(x, thing):
        classes = Shape, Parameter, int | Branch | None, collections.abc.Mapping, Point
        return x + 1, [isinstance(thing, each) for each in classes], issubclass(Thing, Shape)

    thing = Thing()
    changes = [
        lambda: Shape.register(Root),
        setting(thing, "flag", True),
        setting(Thing, "__bases__", (Branch,)),
        setting(thing, "__class__", type("Proxy", (), {"__class__": property(lambda _: Point)})),
    ]
    follows(function, X, thing, changes=changes)


class Output(collections.OrderedDict):
    """Keeps each field both as an attribute and as an item."""

    def __post_init__(self):
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                self[field.name] = value

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        super().__setattr__(key, value)

    def __getitem__(self, key):
        return dict(self.items())[key] if isinstance(key, str) else tuple(self.values())[key]


@dataclasses.dataclass
class Result(Output):
    loss: object = None
    logits: object = None


class Counter(dict):
    def __missing__(self, key):
        return 0

    def __setitem__(self, key, value):
        super().__setitem__(key.lower(), value)


class Stack(list):
    def top(self):
        return self[-1]


class Point(tuple):
    def __new__(cls, x, y):
        made = super().__new__(cls, (x, y))
        made.total = x + y
        return made


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left


class Squares:
    def __getitem__(self, index):
        return [0, 1, 4][index]

    def __len__(self):
        return 3


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __rmul__(self, other):
        return Scale(self.factor * other)

    def __gt__(self, other):
        return self.factor > other


class Same:
    def __eq__(self, other):
        return True


def changed_sets(x):
    names = {"b", "a", 8, 0, 16}
    alias, before = names, names | {24}
    names -= {0}
    names.add(32)
    names.discard("a")
    return alias, before, list(names), frozenset(names) & before, names <= before, x + len(names)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Result(logits=x + 1),
        lambda x: (Result(x, x * 2)[1], dict(Result(x)), {**Result(logits=x)}, len(Result())),
        lambda x: (Output(a=x, b=1), Output([("a", 1)]).setdefault("b", x)),
        lambda x: (Counter(A=x), Counter()["absent"], collections.defaultdict(list, a=[x])),
        lambda x: (Stack([1, x]), Stack((1, 2)).top(), len(Stack()), 2 in Stack([2])),
        lambda x: (Point(x, 2), Point(1, 2)[1], [*Point(3, 4)], Point(1, 2) == (1, 2)),
        lambda x: (
            list(Countdown(3)),
            next(Countdown(0), 7),
            list(reversed(Squares())),
            *Squares(),
        ),
        lambda x: (2 * Scale(x), 1 < Scale(3), Scale(1) == "a", [x] == "a", {1: 2} == {1: 2}),  # noqa: SIM300
        lambda x: ({Point: x, Stack: 1}[Point], {(Point, 1): 2}, Stack in {Point, Stack}),
        lambda x: ({"a": x, "b": 1}.keys() - {"a"}, set("abc").isdisjoint(["d"]), sorted({3, 1})),
        lambda x: types.MappingProxyType({"a": x}).get("a"),
        lambda x: (Same() != 1, Scale(1) != Same(), operator.iadd([x], {1: 2}.values())),
        lambda x: Counter(A=x).copy(),
        changed_sets,
    ],
)
def test_new_objects(function):
    follows(function, X)


def test_a_new_object_is_changed_after_it_escapes():
    def function(x, holder):
        holder.made = result, counts, members = Result(logits=x), Counter(A=1), {1}
        result["loss"], counts["B"], vars(result)["extra"] = x * 2, counts["missing"], 1
        members |= {2}
        return holder

    follows(function, X, types.SimpleNamespace())


def test_objects_that_do_not_escape_leave_no_statement():
    def function(x):
        table = collections.OrderedDict(a=Result(logits=x))
        double = functools.partial(np.multiply, len({"a", "b"}))
        return double(types.SimpleNamespace(y=table["a"].logits).y)

    fast = jit(function, fullgraph=True)
    assert fast(X).tolist() == (2 * X).tolist()
    assert re.findall(r" = ([\w.]+)", str(explain(fast)).partition("def function")[2]) == [
        "np.multiply"
    ]


def test_outside_subclasses_of_containers():
    result, counts, stack, point = (
        Result(logits=X),
        Counter(a=1, seen=0),
        Stack([1, 2]),
        Point(1, 2),
    )

    def function(x):
        counts["SEEN"] = counts["a"]
        return x * result[0] + counts["b"] + stack.top() + point[0] * point.total, {**counts}

    changes = [
        lambda: result.__setitem__("logits", X + 1),
        lambda: result.__setitem__("loss", X + 2) or result.move_to_end("logits"),
        lambda: counts.update(b=3),
        lambda: stack.append(5),
        setting(point, "total", 9),
        setting(Stack, "__getitem__", lambda self, index: 0),
    ]
    try:
        follows(function, X, changes=changes)
    finally:
        del Stack.__getitem__


def test_objects_and_classes_as_keys():
    first, second = Scale(1), Scale(2)
    holder, known, gains = [first, second], {Scale}, {first: 3}

    def function(x):
        distinct, addresses = set(holder), {id(each): 0 for each in holder}
        return x * len(distinct) * gains.get(holder[1], 1), len(addresses), Scale in known

    changes = [known.clear, lambda: gains.update({second: 5}), lambda: holder.__setitem__(1, first)]
    follows(function, X, changes=changes)


def test_changes_to_an_outside_set_reach_later_reads():
    def function(x, first, second):
        first.add("seen")
        first.discard("gone")
        return x * ("seen" in second), "gone" in second, first

    fast = jit(function, fullgraph=True)
    for is_shared in (False, True, False, True):
        got, want = ([{"gone"}] * 2 if is_shared else [{"gone"}, {"gone"}] for _ in range(2))
        assert outcome(fast, X, *got) == outcome(function, X, *want)
    assert stats(fast).hits == 2


def test_a_cached_class_method():
    class Model:
        width = 2

        @classmethod
        @functools.cache
        def doubled(cls):
            return cls.width * 2

    def widen():
        Model.width = 3
        Model.doubled.cache_clear()

    Model.doubled()
    follows(lambda x: x * Model().doubled(), X, changes=[widen])


def test_a_bound_builtin_from_outside_follows_its_receiver_and_its_name():
    first, second = [], [5]
    fast = jit(lambda x, note: note(1) or x + 1, fullgraph=True)
    for note in (first.append, second.append, first.remove):
        assert fast(X, note).tolist() == [1, 2, 3]
    assert (first, second, stats(fast).hits) == ([], [5, 1], 1)


def test_an_address_is_not_taken_to_differ_from_a_stored_one():
    first, second = Scale(1), Scale(2)
    fast = jit(lambda thing, address: id(thing) in {address})
    assert [fast(thing, id(first)) for thing in (second, first, second)] == [False, True, False]


def test_copies():
    scale = Scale({"sizes": [1, 2], "pair": (1, [2])})
    scale.alias = scale.factor["sizes"]

    def function(x):
        deep, shallow = copy.deepcopy(scale), copy.copy(scale)
        deep.alias.append(3)
        return x + 1, deep, shallow, shallow.factor is scale.factor

    changes = [
        lambda: scale.alias.append(7),
        setting(scale, "alias", [1, 2, 7]),
        setting(scale, "__deepcopy__", lambda memo: types.SimpleNamespace(alias=[])),
    ]
    follows(function, X, changes=changes)


def test_a_weak_reference():
    kept = [Scale(2)]
    reference = weakref.ref(kept[0])

    def function(x):
        scale = kept[0]
        return x * scale.factor if reference() is scale else x

    follows(function, X, changes=[lambda: kept.__setitem__(0, Scale(3))])


def test_a_computed_read_is_repeated_after_a_change():
    class Aliased:
        def __getattribute__(self, name):
            return object.__getattribute__(self, names.get(name, name))

    def function(options):
        names["size"] = "width"
        first = options.size, options.size
        names["size"] = "height"
        second = options.size
        options.height += 1
        return first, second, options.size

    names, options = {}, Aliased()
    fast = jit(function, fullgraph=True)
    for _ in range(3):
        options.width, options.height = 2, 5
        assert fast(options) == ((2, 2), 5, 6)
    assert stats(fast).hits >= 1
