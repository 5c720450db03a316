"""`default=`, `ByType`, `Fields` and the bounds of `Int`."""

import abc
import collections
import copy
import enum
import itertools
import numbers
import pickle
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import guardcache
from guardcache import Array, ByType, Const, Fields, Identity, Ignore, Int, Key, specialize, stats
from guardcache.core import ClassTable, GuardNode, IntClassGuard, LocalVarExprNode, NearestBaseGuard

Pair = collections.namedtuple("Pair", "first second")
WIDTHS = Int(bounds=(-(2**31), 2**31, 2**63))


class Base: ...


class Middle(Base): ...


class Leaf(Middle): ...


def build(request):
    """The built callable gives its request, which so stands for the entry."""
    return lambda *arguments: request


def sorter(spec, **settings):
    return specialize(build, default=spec, **settings)(lambda x: None)


def grouping(spec, *values):
    """For each value, the position of the first one of its class. Keys must group them alike."""
    kernel = sorter(spec)
    requests = [kernel(value) for value in values]
    assert all(kernel(value) is request for value, request in zip(values, requests, strict=True))
    keys = [request.key for request in requests]
    groups = [requests.index(request) for request in requests]
    assert None in keys or [keys.index(key) for key in keys] == groups
    return groups


def last_miss(spec, first, second):
    kernel = sorter(spec)
    kernel(first), kernel(second)
    return guardcache.explain(kernel).misses[-1].difference


def test_default_is_for_the_parameters_that_params_leaves_out():
    @specialize(build, params={"b": Ignore()}, default=Const())
    def kernel(a, b, *, c=5): ...

    assert kernel(1, 2).classes == {"a": 1, "b": None, "c": 5}
    assert kernel(1, 3) is kernel(1, 2) is not kernel(1, 2, c=6)


def test_starred_parameters_are_classed_item_by_item():
    @specialize(build, default=ByType({int: Const(), tuple: Ignore(), dict: Ignore()}))
    def by_type(*args, **kwargs): ...

    @specialize(build, default=Fields("real"))
    def fields(*args, **kwargs): ...

    assert by_type(1, 2.0, (3,), k=4).classes == {"args": (1, float, None), "kwargs": {"k": 4}}
    assert by_type(1, 5.0, (), k=4) is by_type(1, 2.0, (3,), k=4) is not by_type(1, 2.0, (), k=5)
    assert fields(1j, k=2).classes == {"args": ({"real": 0.0},), "kwargs": {"k": {"real": 2}}}


@pytest.mark.parametrize("divisor", [None, 3, 16])
def test_bounds_agree_with_arithmetic(divisor):
    rng = random.Random(divisor or 0)
    edges = [sign * 2**bits for sign in (1, -1) for bits in (0, 7, 30, 31, 63, 64, 200)]
    values = [edge + step for edge in edges for step in (-16, -1, 0, 1)]
    for kind in (np.int8, np.int32, np.int64, np.uint64):
        values += [kind(v) for v in values[:56] if np.iinfo(kind).min <= v <= np.iinfo(kind).max]
    for count in (1, 2, 5, 20):
        bounds = sorted(rng.sample(sorted(set(values[:56])), count))
        kernel = sorter(Int(equals_one=True, divisible_by=divisor, bounds=bounds))
        seen = set()
        for value in rng.sample(values, len(values)):
            n, record = int(value), kernel(value).classes["x"]
            low = max((bound for bound in bounds if bound <= n), default=None)
            high = min((bound for bound in bounds if bound > n), default=None)
            expected = (type(value), n == 1, divisor and n % divisor == 0, (low, high))
            assert (record.type, record.equals_one, record.divisible, record.between) == expected
            seen.add(expected)
        assert stats(kernel).misses == len(seen)


@pytest.mark.parametrize("equals_one", [False, True])
@pytest.mark.parametrize("divisor", [None, 1, 2, 16, 2**30, 2**31, 2**40])
def test_an_entry_alone_serves_exactly_its_class(equals_one, divisor):
    """With no branch to take, nothing but the entry's own guard keeps other integers out."""
    values = [0, 1, -1, 2, 15, 16, -16, 17, 2**30 - 1, 2**30, -(2**30), 2**31, 2**32 + 1, 2**64]
    for bounds in [(), (1,), (2,), (-1, 16), (2**31,), (-(2**70), -(2**31), 2**30, 2**70)]:

        def traits(n, bounds=bounds):
            return equals_one and n == 1, n % (divisor or 1) == 0, [b <= n for b in bounds]

        for first in values:
            guard = IntClassGuard(first, equals_one, divisor, bounds)
            tree = guardcache.GuardTree([[GuardNode(guard, [LocalVarExprNode("x")])]])
            for n in values:
                is_served = tree.lookup(guardcache.Frame({"x": n})) is not None
                assert is_served == (traits(n) == traits(first))


def test_bounds_split_the_key_and_are_optional():
    assert grouping(WIDTHS, 0, 2**31 - 1, 2**31, 2**63, 10**5000, -(2**31) - 1) == [
        0,
        0,
        2,
        3,
        3,
        5,
    ]
    assert sorter(Int())(3).classes["x"].between is None
    assert Int(bounds=np.array([1, 2])) == Int(bounds=(1, 2))


def test_integers_of_many_types_branch_without_asking_other_values():
    class Refuses:
        def __index__(self):
            raise AssertionError

    class Own(np.int32): ...

    kernel, level = sorter(WIDTHS), enum.IntEnum("level", "LOW HIGH")
    for value in (1, 2**40, np.int8(1), Own(1), level.LOW) * 2:
        assert kernel(value).classes["x"].type is type(value)
    assert stats(kernel).hits == 5
    for value in (Refuses(), np.timedelta64(1, "s"), True, 1.0):
        with pytest.raises(TypeError, match="x must be an integer"):
            kernel(value)


def test_the_nearest_base_wins_in_any_order():
    for pairs in itertools.permutations({Base: Ignore(), Middle: Fields(), int: Ignore()}.items()):
        values = (Base(), 3, Leaf(), Middle(), Leaf(), Base(), 4)
        assert grouping(ByType(dict(pairs)), *values) == [0, 1, 2, 3, 2, 0, 1]


def test_a_spec_that_ignores_the_type_serves_only_its_own_base():
    spec = ByType({Base: Key(lambda x: 0), str: Ignore(), float: Ignore()})
    assert grouping(spec, Base(), Leaf(), "a", "b", 1.0, np.float64(2), 1) == [0, 0, 2, 2, 4, 4, 6]


def test_a_bool_is_not_an_int():
    assert grouping(ByType({int: Ignore()}), 1, True, False, 0) == [0, 1, 2, 0]
    assert grouping(ByType({int: Ignore(), bool: Fields()}), 1, True, False) == [0, 1, 1]
    assert grouping(ByType({int: Int(), object: Ignore()}), 1, True, "a", (1,)) == [0, 1, 1, 1]


def test_new_bases_are_noticed():
    class Moved(Middle): ...

    kernel = sorter(ByType({Base: Ignore(), Middle: Ignore()}))
    before = kernel(Moved())
    Moved.__bases__ = (Base,)
    assert kernel(Moved()) is kernel(Base()) is not before


def test_abstract_classes_take_their_virtual_subclasses():
    spec = ByType({numbers.Real: Ignore(), numbers.Integral: WIDTHS, object: Ignore()})
    values = ("a", 1, 2, 2**40, np.int8(1), 1.0, 2.0, "b", True)
    assert grouping(spec, *values) == [0, 1, 1, 3, 4, 5, 5, 0, 8]


def test_unlisted_tuples_are_classed_item_by_item():
    spec = ByType({int: Int(equals_one=True), str: Ignore()})
    values = [(2, "a"), (3, "b"), (1, "a"), Pair(2, "a"), Pair(3, "b"), ((2,), "a"), ((1,), "a")]
    assert grouping(spec, *values, ((4,), "c"), (2,), ()) == [0, 0, 2, 3, 3, 5, 6, 5, 8, 9]
    assert sorter(spec)(("a", (None, 2.0))).classes["x"] == (None, (None, float))
    assert grouping(ByType({Pair: Ignore(), tuple: spec}), Pair(1, 2), Pair(3, 4), (1,), (2,)) == [
        0, 0, 2, 3,
    ]  # fmt: skip


def test_other_unlisted_values_are_classed_as_without_a_spec():
    spec = ByType({int: Const()})
    values = ([1], [2], 1.0, 2.0, "a", "b", None, np.ones(2), np.zeros(2), np.ones(3))
    assert grouping(spec, *values) == [0, 0, 2, 2, 4, 5, 6, 7, 7, 9]
    with pytest.raises(TypeError, match=r"x\[1\] is a Base, which could change unseen"):
        sorter(spec)((1, Base()))


def test_limits_apply_only_to_what_is_taken_apart():
    loop, deep = [], ()
    loop.append(loop)
    for _ in range(200):
        deep = (deep,)
    assert sorter(ByType({list: Identity()}))((loop,)).classes["x"][0] is loop
    for value in (deep, (loop,)):
        with pytest.raises(ValueError, match="nested more than 100 deep"):
            sorter(ByType({}))(value)


def test_a_table_of_many_classes_asks_no_metaclass():
    class Unhashable(type):
        __hash__ = __eq__ = None

    classes = [Unhashable(f"C{number}", (), {}) for number in range(300)]
    table = ClassTable(classes[::2])
    for number, cls in enumerate(classes):
        value = Unhashable("Child", (cls,), {})()
        assert table.nearest_base(value) is (None if number % 2 else cls)
        assert NearestBaseGuard(table, cls()).check(value)
        assert NearestBaseGuard(table, 0).check(value) == number % 2


def thing(dtype="f4", ordinal=0, **others):
    return SimpleNamespace(dtype=dtype, device=SimpleNamespace(ordinal=ordinal), **others)


def test_fields_are_the_type_and_the_attributes():
    class Other(SimpleNamespace): ...

    spec = Fields("dtype", "device.ordinal")
    values = [thing(), thing(size=3), thing("f8"), thing(ordinal=1), thing(ordinal=True)]
    assert grouping(spec, *values, Other(**vars(thing())), None) == [0, 0, 2, 3, 4, 5, 6]
    assert sorter(spec)(thing()).classes["x"] == {"dtype": "f4", "device.ordinal": 0}
    assert grouping(Fields(), 1, 2, True, False, Base(), Base(), None) == [0, 0, 2, 2, 4, 4, 6]
    assert sorter(Fields())(1).classes["x"] == {}
    assert sorter(Fields("real"))(0).key != sorter(Fields("imag"))(0).key


def test_a_field_that_changes_in_place_is_noticed():
    kernel, value = sorter(Fields("dtype", "device.ordinal")), thing(dtype=[1])
    for _ in range(20):  # often enough for checks to be skipped
        kernel(value)
    value.device.ordinal = 2
    assert kernel(value).classes["x"]["device.ordinal"] == 2
    value.dtype.append(2)
    kernel(value)
    assert stats(kernel).misses == 3


def test_a_field_that_is_a_subclass_of_tuple_is_compared_in_full():
    class Masked(tuple):
        __slots__ = ()
        __len__, __iter__ = (lambda self: 9), (lambda self: iter(()))

    class Tagged(tuple): ...

    tagged = Tagged([1])
    tagged.unit = "m"
    dtypes = [Masked([1]), Masked([1]), Masked([1.0]), Masked([1, 2]), (1,), Tagged([1]), tagged]
    kernel = sorter(Fields("dtype"))
    requests = [kernel(thing(dtype)) for dtype in dtypes]
    assert [requests.index(request) for request in requests] == [0, 0, 2, 3, 4, 5, 6]


def test_a_missing_field_is_named():
    kernel, value = sorter(Fields("device.ordinal")), thing()
    kernel(value)
    del value.device.ordinal
    with pytest.raises(TypeError, match=r"x.device is a SimpleNamespace without .* 'ordinal'"):
        kernel(value)


def test_a_hit_runs_no_python():
    spec = ByType({int: WIDTHS, np.ndarray: Array("rank"), Base: Ignore(), object: Fields("dtype")})
    kernel, calls = specialize(lambda request: id, default=spec)(lambda *args: None), []
    dtypes = ("a", int, Pair(1, 2), Pair(1, 3))
    launches = [(n, np.ones(2), Leaf(), thing(t)) for n in (0, 2**40, 2**70) for t in dtypes]
    for arguments in launches:
        kernel(*arguments)
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        for arguments in launches:
            kernel(*arguments)
    finally:
        sys.setprofile(previous)
    assert (calls, stats(kernel).hits) == ([], 12)


@pytest.mark.parametrize(
    ("spec", "first", "second", "text"),
    [
        (Int(bounds=(0, 8)), 3, 8, "x: expected any int, at least 0, below 8, got 8"),
        (Int(bounds=(0,)), -1, 0, "x: expected any int, below 0, got 0"),
        (
            Fields("device.ordinal"),
            thing(),
            thing(ordinal=1),
            "x.device.ordinal: expected 0, got 1",
        ),
        (Fields(), 1, 2.0, "type(x): expected int, got float"),
        (ByType({int: Ignore()}), 1, True, "type(x): expected int, got bool"),
        (ByType({int: Ignore()}), "a", 1, "type(x): expected none of (int), got int"),
        (ByType({int: Const()}), (0, (1,)), (0, (2,)), "x[1][0]: expected 1, got 2"),
    ],
)
def test_a_miss_is_explained(spec, first, second, text):
    assert last_miss(spec, first, second) == text


def test_specs_are_values():
    source = {int: WIDTHS, type(None): Ignore(), Base: ByType({Leaf: Fields("a.b", "c")})}
    spec = ByType(source)
    source.clear()
    for again in (pickle.loads(pickle.dumps(spec)), copy.deepcopy(spec)):
        assert again == spec != ByType({})
        assert hash(again) == hash(spec)
        assert grouping(again, 1, 2, 2**40) == [0, 0, 2]
    assert repr(spec.specs[Base]) == "ByType({Leaf: Fields('a.b', 'c')})"


def test_a_pickled_kernel_keeps_its_default():
    cloudpickle = pytest.importorskip("cloudpickle")
    kernel = pickle.loads(cloudpickle.dumps(sorter(ByType({int: WIDTHS}))))
    assert kernel(2**40).classes["x"].between == (2**31, 2**63)


@pytest.mark.parametrize(
    ("declare", "error", "text"),
    [
        (lambda: Int(bounds=16), TypeError, "bounds must be a tuple of ints, not int"),
        (lambda: Int(bounds=(1, 2.0)), TypeError, "must hold ints, not a float"),
        (lambda: Int(bounds=(True,)), TypeError, "must hold ints, not a bool"),
        (lambda: Int(bounds=(2, 1)), ValueError, "1 comes after 2"),
        (lambda: Int(bounds=(2, 2)), ValueError, "must ascend"),
        (lambda: IntClassGuard(1, bounds=(2, 1)), ValueError, "ascending"),
        (lambda: Fields(["a", "b"]), TypeError, "each name as a str, not a list"),
        (lambda: Fields("a..b"), ValueError, "not 'a..b'"),
        (lambda: Fields("shape[0]"), ValueError, "names such as"),
        (lambda: ByType([int]), TypeError, "a dict of specs, not a list"),
        (lambda: ByType({None: Const()}), TypeError, "must be one class, not None"),
        (lambda: ByType({int | str: Const()}), TypeError, "must be one class"),
        (lambda: ByType({int: Int}), TypeError, r"of int in ByType is a class: write Int\(...\)"),
        (lambda: ByType({int: None}), TypeError, "of int in ByType must be an Array"),
        (lambda: specialize(build, default="any"), TypeError, "default must be an Array"),
    ],
)
def test_a_wrong_spec_is_refused_when_declared(declare, error, text):
    with pytest.raises(error, match=text):
        declare()


def test_a_virtual_base_that_is_registered_later_applies():
    base, late = abc.ABCMeta("Base", (), {}), type("Late", (), {"width": 1})
    spec = ByType({base: Fields("width"), object: Ignore()})
    kernel = specialize(lambda request: lambda x: request.classes["x"], default=spec)(lambda x: 0)
    assert [kernel(late()) for _ in range(20)] == [None] * 20
    base.register(late)
    assert kernel(late()) == {"width": 1}
