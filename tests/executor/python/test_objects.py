"""Attribute hooks, descriptors, class attributes, dataclasses and enums."""

import collections
import dataclasses
import enum
import functools
import re
import sys
import types

import numpy as np
import pytest

from guardcache import jit, stats

X = np.arange(4.0)


class Layer:
    """Keeps its parameters as the layers of the tensor frameworks do."""

    def __init__(self, **parameters):
        self._parameters = collections.OrderedDict(parameters)

    def __getattr__(self, name):
        if "_parameters" in self.__dict__:
            parameters = self.__dict__["_parameters"]
            if name in parameters:
                return parameters[name]
        raise AttributeError(name)

    @property
    def doubled(self):
        return self.weight * 2


class Positive:
    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return owner.__name__ if instance is None else instance.__dict__[self.name]

    def __set__(self, instance, value):
        instance.__dict__[self.name] = abs(value)

    def __delete__(self, instance):
        del vars(instance)[self.name]


class Checked:
    def __set__(self, instance, value):
        vars(instance)["limit"] = value + 1


class Box:
    size = Positive()
    limit = Checked()

    def __init__(self, size):
        self.size = size
        self.limit = self.reads = 0

    @functools.cached_property
    def area(self):
        self.reads += 1
        return self.size**2


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    position: np.ndarray
    step: int = 0
    history: list = dataclasses.field(default_factory=list)


class Mode(enum.Enum):
    SUM = "sum"
    MEAN = "mean"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


Point = collections.namedtuple("Point", "x y")
GAINS = {Mode.SUM: 1.0, Mode.MEAN: 0.25}


def resize(x, box):
    box.size = -3
    first = box.size
    del box.size
    return x * first, list(vars(box)), Box.size, box.limit


def forget(x, space):
    del space.a
    space.c = x + 1
    delattr(space, "b")
    return hasattr(space, "a"), list(vars(space))


def new_namespace(x):
    space = types.SimpleNamespace(a=x, b=2)
    space.c = space.a * space.b
    del space.a
    return space, list(vars(space))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x, layer: x * layer.weight + layer.doubled, Layer(weight=X)),
        (lambda x, w: x * Layer(weight=w).weight, X),
        (resize, Box(2)),
        (lambda x, size: (x * Box(size).size, Box(size)), -2),
        (lambda x, box: x * box.area + box.area + box.reads, Box(2)),
        (lambda x, size: x * Box(size).area, 3),
        (forget, types.SimpleNamespace(a=1, b=2)),
        (lambda x, _: new_namespace(x), None),
        (lambda x, s: dataclasses.replace(s, position=s.position + x), State(X)),
        (lambda x, step: State(x + 1, step), 2),
        (lambda x, s: [x * 2 for field in dataclasses.fields(s) if field.name], State(X)),
        (lambda x, p: p._replace(x=x + p.y), Point(1, 2)),
        (lambda x, p: (Point._make([x + 1, p.y])._asdict(), p._fields), Point(1, 2)),
    ],
)
def test_objects(captures, function, argument):
    captures(function, (X, argument))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, mode: x * GAINS[mode],
        lambda x, mode: x * len(Mode) + (Mode(mode.value) is Mode["SUM"]),
        lambda x, mode: {Mode.SUM: np.sum, Mode.MEAN: np.mean}[mode](x),
        lambda x, mode: {key: x * gain for key, gain in GAINS.items() if key is not mode},
        lambda x, mode: [x * len(each.name) for each in Mode if each != mode],
        lambda x, mode: x + (mode in (Mode.SUM,)) + (mode.value == "sum"),
    ],
)
def test_enums(function):
    wrapper = jit(function, fullgraph=True)
    for mode in [*Mode, *Mode]:
        assert repr(wrapper(X, mode)) == repr(function(X, mode))
    assert (stats(wrapper).hits, stats(wrapper).fallbacks) == (2, 0)


def test_integer_enums_compare_by_value():
    f = jit(lambda level: (level >= Level.HIGH, level == 1), fullgraph=True)
    assert [f(level) for level in [*Level, *Level]] == [(False, True), (True, False)] * 2
    assert stats(f).hits == 2


def test_an_attribute_that_appears_goes_before_getattr():
    f, layer = jit(lambda layer: layer.weight, fullgraph=True), Layer(weight=1)
    assert f(layer) == 1
    layer._parameters["weight"] = 2
    assert (f(layer), stats(f).hits) == (2, 1)
    Child = type("Child", (Layer,), {})
    child = Child(weight=3)
    assert f(child) == 3
    Child.weight, layer.weight = 4, 5
    assert (f(child), f(layer)) == (4, 5)


def test_getattr_answers_for_a_property_that_fails():
    class Lenient:
        size = property(lambda self: self.inner.missing)
        inner = Box(1)

        def __getattr__(self, name):
            return name

    assert jit(lambda a: a.size)(Lenient()) == "size"


def test_a_cached_property_is_computed_once():
    f, box = jit(lambda box: box.area, fullgraph=True), Box(3)
    assert [f(box), f(box), f(box), box.reads, stats(f).hits] == [9, 9, 9, 1, 1]


def test_a_store_in_a_class_is_seen_by_its_instances_and_subclasses():
    class Base:
        scale = X

    class Child(Base):
        pass

    @jit(fullgraph=True)
    def f(x, child):
        Base.scale = x
        inherited = child.scale
        type(child).scale = x + 1
        return inherited, Base.scale, child.scale

    assert f(X, Child())[0] is X
    del Child.scale
    other = X + 5
    assert [each[0] for each in f(other, Child())] == [5, 5, 6]
    assert stats(f).hits == 1
    assert [each[0] for each in f(X, Child())] == [6, 0, 1]
    assert (Base.scale[0], Child.scale[0]) == (0, 1)


def test_a_method_that_is_replaced_runs_plain():
    class Owner:
        def size(self):
            return 1

    @jit
    def f(owner):
        Owner.size = lambda self: 2
        return owner.size()

    assert f(Owner()) == 2


def test_a_memoized_function_is_really_called():
    @functools.lru_cache
    def table(n):
        return np.arange(n)

    f = jit(lambda n: table(n))
    assert f(3) is f(3) is table(3)
    assert table.cache_info().misses == 1


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_lazy_import_in_a_module_is_resolved():
    module = types.ModuleType("lazily")
    exec("lazy import math", vars(module))
    assert jit(lambda module: module.math)(module) is sys.modules["math"]


def test_c_methods_that_need_their_class_are_bound():
    pattern = re.compile("a+")
    wrapper = jit(lambda text, x: (pattern.match(text).end() * x, pattern.search))
    for _ in range(2):
        scaled, method = wrapper("aab", X)
        assert np.array_equal(scaled, 2 * X)
        assert method == pattern.search
    assert stats(wrapper).hits == 1


def test_methods_of_none_are_bound():
    assert jit(lambda value: value.__repr__, fullgraph=True)(None)() == "None"


def test_a_slot_with_two_names_is_one_place():
    class Point:
        __slots__ = ("x",)

    Point.first = Point.x

    def f(point, value):
        point.x = value
        made = Point()
        made.x, made.first = 0, value
        return point.first, made.x

    wrapper, point = jit(f), Point()
    point.x = 0
    assert [wrapper(point, value) for value in (1, 2)] == [(1, 1), (2, 2)]


def test_the_flags_of_an_array_have_only_their_own_attributes(captures):
    captures(lambda x: (x + 1, hasattr(x.flags, "base"), x.flags.writeable), (X,))
