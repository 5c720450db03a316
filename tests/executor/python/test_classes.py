"""Classes can lie, can change between calls, and can have metaclasses that run code."""

import abc
import collections.abc
import typing
import weakref

import pytest

from guardcache import jit, stats


class Target:
    pass


class Pretender:
    __class__ = Target


def assert_change_is_seen(function, make_args, change):
    wrapper = jit(function)
    before = function(*make_args())
    assert [wrapper(*make_args()), wrapper(*make_args())] == [before, before]
    assert (stats(wrapper).hits, stats(wrapper).fallbacks) == (1, 0)
    change()
    assert wrapper(*make_args()) == function(*make_args()) != before


def pretend(self, name):
    return Target if name == "__class__" else object.__getattribute__(self, name)


ASK_FOR_CLASS = [lambda a: isinstance(a, Target), lambda a: a.__class__ is Target]


@pytest.mark.parametrize("ask", ASK_FOR_CLASS)
@pytest.mark.parametrize("way", ["bases", "getattribute", "assignment"])
def test_a_class_that_starts_to_lie_is_seen(ask, way):
    class Meta(type):
        __class__ = type  # lets an assignment reach the class's own namespace

    class Base(metaclass=Meta if way == "assignment" else type):
        pass

    class Child(Base):
        pass

    change = {
        "bases": (Child, "__bases__", (Pretender,)),
        "getattribute": (Base, "__getattribute__", pretend),
        "assignment": (Base, "__class__", Target),
    }[way]
    assert_change_is_seen(ask, lambda: [Child()], lambda: setattr(*change))


@pytest.mark.parametrize("ask", ASK_FOR_CLASS)
def test_a_proxy_is_asked_for_its_class(ask):
    target = Target()
    for proxy in (weakref.proxy(target), type("Proxy", (), {"__getattribute__": pretend})()):
        assert jit(ask)(proxy) is True


def test_a_class_that_becomes_abstract_is_not_made():
    class Base(abc.ABC):  # noqa: B024
        pass

    f = jit(lambda: Base())
    assert type(f()) is Base
    assert stats(f).fallbacks == 0
    Base.__abstractmethods__ = frozenset({"run"})
    with pytest.raises(TypeError, match="abstract"):
        f()


def test_a_new_subclass_gets_its_reflected_operator_first():
    class Left(Target):
        def __add__(self, other):
            return "left"

    class Right(Target):
        def __radd__(self, other):
            return "right"

    assert_change_is_seen(
        lambda a, b: a + b, lambda: [Left(), Right()], lambda: setattr(Right, "__bases__", (Left,))
    )


def test_a_default_that_becomes_a_descriptor_is_seen():
    class Default:
        pass

    class Owner:
        size = Default()

    def f(owner):
        owner.size = 1
        return owner.size

    def change():
        Default.__set__ = lambda self, owner, value: None
        Default.__get__ = lambda self, owner, cls: 2

    assert_change_is_seen(f, lambda: [Owner()], change)


def add_in_place(pair):
    pair += (3,)
    return pair


@pytest.mark.parametrize(
    ("name", "function", "result"),
    [
        ("__add__", lambda p: p + (3,), 0),  # noqa: RUF005
        ("__radd__", lambda p: (3,) + p, 0),  # noqa: RUF005
        ("__iadd__", add_in_place, 0),
        ("__mul__", lambda p: p * 2, 0),
        ("__rmul__", lambda p: 2 * p, 0),
        ("__eq__", lambda p: p == (1, 2), 0),
        ("__eq__", lambda p: (1, 2) in [p], False),
        ("__ne__", lambda p: p != (1, 3), 0),
        ("__contains__", lambda p: 1 in p, False),
        ("__bool__", lambda p: not p, False),
        ("__reversed__", lambda p: list(reversed(p)), ()),
        ("__len__", lambda p: len(p), 0),
        ("count", lambda p: p.count(1), 0),
    ],
)
def test_a_patched_named_tuple_is_seen(name, function, result):
    Pair = collections.namedtuple("Pair", "a b")
    assert_change_is_seen(
        function, lambda: [Pair(1, 2)], lambda: setattr(Pair, name, lambda *_: result)
    )


def test_a_named_tuple_that_gains_a_finalizer_is_made():
    Pair = collections.namedtuple("Pair", "a b")
    f, log = jit(lambda: Pair(1, 2).a), []
    assert (f(), stats(f).fallbacks) == (1, 0)
    Pair.__del__ = lambda self: log.append("freed")
    assert (f(), log) == (1, ["freed"])


@pytest.mark.parametrize("hook", ["__eq__", "__hash__", "__getattribute__"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.size,
        lambda a: a.default is None,
        lambda a: not a,
        lambda a: (len(a), 1 in a),
        lambda a: type(a)().size,
        lambda a: isinstance(a, int),
        lambda a: len(list(a.table)),
        lambda a: setattr(a, "default", 1),
    ],
)
def test_translation_runs_no_code_of_a_metaclass(hook, function):
    log = []

    def spy(cls, *args):
        log.append(args)
        return getattr(type, hook)(cls, *args)

    class Spied(metaclass=type("Meta", (type,), {hook: spy})):
        size = 2

        def __len__(self):
            return 2

        def __contains__(self, item):
            return True

    subject = Spied()
    Spied.default = Spied()
    subject.table = {Spied(): 1}
    log.clear()
    expected = function(subject)
    plain_log = log.copy()
    log.clear()
    assert (jit(function)(subject), log) == (expected, plain_log)


def test_an_abstract_class_with_a_protocol_among_its_subclasses():
    class Listing(collections.abc.Iterable, typing.Protocol):
        def first(self): ...

    class New:
        pass

    wrapper = jit(lambda x: isinstance(x, collections.abc.Iterable), fullgraph=True)
    assert [wrapper(New()), wrapper(New())] == [False, False]
    assert (stats(wrapper).breaks, stats(wrapper).hits) == (0, 1)
    assert Listing in collections.abc.Iterable.__subclasses__()
