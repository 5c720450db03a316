import array
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import pickle
import sys
import types
import weakref

import numpy as np
import pytest

from guardcache import Frame, GuardTree
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import (
    AttributeMatchGuard,
    DictKeysMatchGuard,
    GuardNode,
    LengthMatchGuard,
    ValueMatchGuard,
)

NAN = float("nan")
NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
ZONE = datetime.timezone(datetime.timedelta(hours=1))
Point = collections.namedtuple("Point", "x y")


class Mode(enum.IntEnum):
    ONE = 1


class Text(str):
    pass


@dataclasses.dataclass
class Config:
    gain: object


STRINGS = np.array(["a"], "T")
# Pairwise different, although many are equal to Python.
VALUES = [
    *(None, ..., 0, 1, True, False, 2**80, Mode.ONE, 1.0, 0.0, -0.0, NAN, 1 + 0j, complex(1, -0.0)),
    *("a", "1", Text("a"), b"a", bytearray(b"a"), (), [], (1,), (True,), [1], [1.0], ((0.0,),)),
    *(((-0.0,),), (NAN,), (1, 2), Point(1, 2), Point(1, 2.0), {1}, {True}, frozenset({1}), set()),
    *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {1: 0}, {True: 0}, {"a": [1]}, {"a": [True]}),
    *(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)),
    *(collections.defaultdict(int), collections.defaultdict(list), collections.deque([1])),
    *(slice(1), slice(True), range(0), range(1, 1), Config(1), Config(True), int, len, np.exp),
    *(types.SimpleNamespace(a=0.0), types.SimpleNamespace(a=-0.0), fractions.Fraction(1)),
    *(pathlib.PurePosixPath("a"), np.dtype("<f4"), np.dtype(">f4"), np.float64(1), np.float32(1)),
    *(np.float64(0.0), np.float64(-0.0), np.longdouble(1), np.array(1.0), np.ones(1), np.ones(2)),
    *(np.array([NAN]), np.array([1], object), np.array([True], object), STRINGS),
    *(collections.UserList([1]), collections.UserList([True]), np.dtype("f4", metadata={"a": 1})),
    *(np.ma.array([1.0], mask=[0]), np.ma.array([1.0], mask=[1])),
    np.zeros(1, np.dtype([("a", "i1"), ("b", "f8")], align=True)),
    *map(decimal.Decimal, ("0", "-0", "1.0", "1.00", "NaN")),
    *(NOON, NOON.replace(fold=1), NOON.astimezone(ZONE), NOON.timetz(), NOON.time()),
    *(ZONE, datetime.timezone(ZONE.utcoffset(None), "CET")),
]


def copied(value):
    # NumPy 2.0 crashes in a deep copy of variable-width strings.
    return copy.deepcopy(value, {id(STRINGS): STRINGS.copy()})


@pytest.mark.parametrize("index", range(len(VALUES)), ids=lambda i: repr(VALUES[i])[:30])
def test_a_value_matches_its_copy_and_nothing_else(index):
    guard = ValueMatchGuard(VALUES[index])
    assert [i for i, value in enumerate(copied(VALUES)) if guard.check(value)] == [index]
    assert guard == ValueMatchGuard(copied(VALUES[index]))


def test_hashing_finds_every_value_among_all_the_others():
    x = LocalVarExprNode("x")
    tree = GuardTree([[GuardNode(ValueMatchGuard(value), [x])] for value in VALUES])
    found = [tree.lookup(Frame({"x": value})) for value in copied(VALUES)]
    assert found == list(range(len(VALUES)))


def test_a_fresh_nan_and_an_unpickled_dtype_match():
    assert ValueMatchGuard([float("nan")]).check([float("nan")])
    assert ValueMatchGuard(np.dtype("f4")).check(pickle.loads(pickle.dumps(np.dtype("f4"))))


def test_sets_match_in_any_order_but_count_their_nans():
    assert ValueMatchGuard({0, 8}).check({8, 0})
    assert not ValueMatchGuard({NAN, 1.0}).check({float("nan"), float("nan")})


@pytest.mark.parametrize(
    ("value", "mutate"),
    [
        ([1], lambda v: v.append(2)),
        (([1],), lambda v: v[0].clear()),
        ({"a": {"b": 1}}, lambda v: v["a"].update(b=2)),
        (collections.OrderedDict(a=1, b=2), lambda v: v.move_to_end("a")),
        ({1}, lambda v: v.add(2)),
        (bytearray(b"a"), lambda v: v.append(0)),
        (np.zeros(2), lambda v: v.fill(1)),
        (Config([1]), lambda v: v.gain.pop()),
        (array.array("b", [1]), lambda v: v.pop()),
        (np.dtype([("a", "i1")]), lambda v: setattr(v, "names", ("b",))),
        (np.dtype(([("a", "i1")], 2)), lambda v: setattr(v.base, "names", ("b",))),
    ],
)
def test_later_mutation_of_the_expected_value_is_not_followed(value, mutate):
    before, guard = copy.deepcopy(value), ValueMatchGuard(value)
    mutate(value)
    assert guard.check(before)
    assert not guard.check(value)


def test_objects_without_equality_are_held_weakly_by_identity():
    class Plain:
        pass

    obj, ones = Plain(), np.ones(2)
    guard = ValueMatchGuard([obj, ones])
    assert guard.check([obj, np.ones(2)])
    assert not guard.check([Plain(), np.ones(2)])
    references = weakref.ref(obj), weakref.ref(ones)
    del obj, ones
    assert [reference() for reference in references] == [None, None]


def test_values_that_cannot_be_snapshot_are_refused():
    class Elementwise:
        def __eq__(self, other):
            return [True]

    cyclic = []
    cyclic.append(cyclic)
    with pytest.raises(ValueError, match="py_value contains itself"):
        ValueMatchGuard(cyclic)
    with pytest.raises(TypeError, match="py_value holds a Elementwise"):
        ValueMatchGuard((Elementwise(),))
    x = LocalVarExprNode("x")
    tree = GuardTree([[GuardNode(ValueMatchGuard(value), [x])] for value in ([[1]], [[2]])])
    assert tree.lookup(Frame({"x": cyclic})) is None


def test_attribute_guard():
    obj = types.SimpleNamespace(gain=[1])
    guard = AttributeMatchGuard(obj, "gain")
    obj.gain.append(2)
    assert guard.check(Config([1]))
    assert not any(guard.check(value) for value in (obj, Config([True]), 3, None))


@pytest.mark.parametrize("gain", [[1], [2]])
def test_attribute_checks_leak_no_reference(gain):
    guard, obj = AttributeMatchGuard(Config([1]), "gain"), Config(gain)
    before = sys.getrefcount(gain), sys.getrefcount(obj)
    for _ in range(100):
        guard.check(obj)
    assert (sys.getrefcount(gain), sys.getrefcount(obj)) == before


def test_length_guard():
    guard = LengthMatchGuard(2)
    assert all(guard.check(v) for v in ([1, 2], "ab", {1, 2}, {1: 1, 2: 2}, np.ones((2, 3))))
    assert not any(guard.check(v) for v in ([1], 2, None, np.array(2), iter([1, 2]), list))


def test_an_error_in_a_users_len_propagates():
    class Broken:
        def __len__(self):
            raise TypeError("from __len__")

    with pytest.raises(TypeError, match="from __len__"):
        LengthMatchGuard(0).check(Broken())


def test_dict_keys_guard():
    guard = DictKeysMatchGuard(["ab", "c"])
    assert guard.check({"ab": 1, "c": 2})
    assert guard.check({"".join("ab"): 3, "c": 4})
    others = [{"c": 2, "ab": 1}, {"ab": 1}, {Text("ab"): 1, "c": 2}, ["ab", "c"]]
    assert not any(guard.check(value) for value in others)
