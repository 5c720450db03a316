import collections
import dataclasses
import enum
import fractions
import functools
import gc
import math
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import Array, Const, Identity, Ignore, Int, Key, specialize


class Mode(enum.IntEnum):
    FAST = 1
    SAFE = 2


@dataclasses.dataclass
class Tile:
    size: int
    order: str


@dataclasses.dataclass(slots=True)
class SlotTile:
    order: str


class Thing:
    def method(self): ...


Pair = collections.namedtuple("Pair", "left right")
THING, OTHER = Thing(), Thing()
BYTES = np.zeros(256, np.uint8)
ALIGNED = BYTES[-BYTES.ctypes.data % 16 :]
z = np.zeros

# In each row, a list holds the values of one class.
CLASSES = [
    (None, [[1, 2], [1.0, math.nan], [True], [False], [1j, 2j], [None], ["a"], ["b"], [b"a"]]),
    (None, [[np.float32(1), np.float32(2)], [np.float64(1)], [np.True_], [np.False_], [1.0]]),
    (None, [[np.timedelta64(1, "s"), np.timedelta64(2, "s")], [np.timedelta64(1, "ms")]]),
    (None, [[fractions.Fraction(1, 2), fractions.Fraction(1, 3)], [Mode.FAST], [Mode.SAFE], [1]]),
    (None, [[np.dtype("f4"), np.dtype(np.float32)], [np.dtype(">f4")], [np.float32], [float]]),
    (None, [[z(3), np.ones(3)], [z(4)], [z(3, "f4")], [z(6)[::2]], [z((3, 2))], [z((2, 3)).T]]),
    (None, [[math.sin], [math.cos], [np.sin], [np.sum], [math], [np], [Thing], [Thing.method]]),
    (None, [[THING.method, THING.method], [OTHER.method], [functools.partial(max, 1)]]),
    (None, [[(1, "a"), (2, "a")], [(1, "b")], [[1, "a"]], [(1,)], [()], [Pair(1, "a")]]),
    (None, [[{"a": 1}, {"a": 2}], [{"b": 1}], [{"a": 1.0}], [collections.OrderedDict(a=1)]]),
    (None, [[Tile(1, "C"), Tile(2, "C")], [Tile(1, "F")], [SlotTile("C")], [SlotTile("F")]]),
    (Const(), [[1], [2], [1.0], [True], [0.0], [-0.0], [math.nan, math.nan], [10**5000]]),
    (Const(), [[[1, 2], [1, 2]], [[1, 3]], [{1}, {1}], [z(2), z(2)], [np.ones(2)], [slice(1)]]),
    (Const(), [[Tile(1, "C"), Tile(1, "C")], [Tile(2, "C")], [(math.sin, 1)], [THING], [OTHER]]),
    (Int(), [[1, 16], [np.int32(1)], [None]]),
    (Int(equals_one=True, divisible_by=16), [[16, 0, -32, 2**70], [1], [17, 2], [np.int8(16)]]),
    (Array("rank"), [[z(3), z(0), z(1)], [z((3, 3))], [z(3, "i8")], [z(())], [None]]),
    (Array(["any", "exact"]), [[z((2, 8)), z((5, 8))], [z((2, 9))]]),
    (Array(["pow2"]), [[z(5), z(8)], [z(4), z(3)], [z(9), z(16)], [z(2)], [z(1)], [z(0)]]),
    (Array("rank", align=16), [[ALIGNED[1:], ALIGNED[8:]], [ALIGNED, ALIGNED[32:]]]),
    (Identity(), [[THING], [OTHER], [BYTES], [THING.method, THING.method], [BYTES.sum, BYTES.sum]]),
    (Key(len), [["ab", [1, 2]], ["abc"]]),
    (Ignore(), [[1, THING, z(3)]]),
]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("spec", "classes"), CLASSES, ids=map(str, range(len(CLASSES))))
def test_each_class_is_built_once_whichever_comes_first(compiler, spec, classes, reverse):
    f = specialize(compiler, params={"x": spec} if spec else {})(lambda x: 1 / 0)
    classes = classes[::-1] if reverse else classes
    for _ in range(2):
        for number, values in enumerate(classes, 1):
            assert [f(value) for value in values] == [number] * len(values)
    assert guardcache.stats(f).misses == guardcache.stats(f).entries == len(classes)
    keys = [key for key in compiler.keys if key is not None]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("name", ["torch", "paddle", "jax.numpy"])
def test_tensors(compiler, name):
    xp = pytest.importorskip(name)
    f = specialize(compiler, params={"y": Array("rank", align=16)})(lambda x, y, dtype: None)
    a, b, half = xp.zeros([2]), xp.zeros([3]), xp.zeros([2], dtype=xp.float16)
    calls = [(a, a, a.dtype), (a, b, a.dtype), (b, a, a.dtype), (half, a, a.dtype)]
    assert [f(*call) for call in [*calls, (a, a, half.dtype)]] == [1, 1, 2, 3, 4]
    assert compiler.requests[0].classes["y"].shape == (None,)
    assert len(set(compiler.keys) - {None}) == 4


def test_a_mutated_argument_is_classed_again(compiler):
    f = specialize(compiler, params={"sizes": Const()})(lambda sizes, tile: None)
    sizes, tile = [1], Tile(1, "C")
    assert f(sizes, tile) == 1
    sizes.append(2)
    assert f(sizes, tile) == 2
    tile.order = "F"
    assert f(sizes, tile) == 3
    tile.extra = True
    assert f(sizes, tile) == 4
    assert len(set(compiler.keys) - {None}) == 4


def test_what_the_compiler_is_told(compiler):
    params = {"x": Array(["any", "pow2", "exact"], align=1), "n": Int(divisible_by=4), "c": Const()}
    f = specialize(compiler, params={**params, "rest": Int()})(lambda x, n, c, d, *rest: None)
    f(x := z((2, 3, 5), "f4"), 8, 7, {"a": (1.5, "s")}, 1)
    (request,) = compiler.requests
    assert request.function is f.__wrapped__
    assert request.arguments["x"] is x
    array, number, const, nested, rest = request.classes.values()
    assert (array.type, array.dtype, array.shape) == (np.ndarray, "f4", (None, range(3, 5), 5))
    assert (array.layout, array.aligned, array.ndim, array.device) == ("C", True, 3, "cpu")
    assert (number.type, number.equals_one, number.divisible) == (int, None, True)
    assert (const, nested, rest[0].type) == (7, {"a": (float, "s")}, int)


@pytest.mark.parametrize(
    ("spec", "value", "error", "message"),
    [
        (None, THING, TypeError, r"x is a Thing.*Identity\(\), Key\(fn\), Ignore\(\)"),
        (None, {"a": [THING]}, TypeError, r"x\['a'\]\[0\] is a Thing"),
        (None, {1}, TypeError, "x is a set"),
        (Array(), [1], TypeError, "x must be an array or a tensor"),
        (Array(["any"]), z((1, 1)), ValueError, "x has 2 axes"),
        (Int(), 1.0, TypeError, "x must be an integer"),
        (Int(), True, TypeError, "x must be an integer"),
    ],
)
def test_values_that_cannot_be_classed(compiler, spec, value, error, message):
    f = specialize(compiler, params={"x": spec} if spec else None)(lambda x: None)
    with pytest.raises(error, match=message):
        f(value)
    assert not compiler.requests


@pytest.mark.parametrize("params", [{}, {"x": Const()}])
def test_a_list_that_contains_itself(compiler, params):
    loop = []
    loop += [loop, loop]
    with pytest.raises(ValueError, match="x contains itself"):
        specialize(compiler, params=params)(lambda x: None)(loop)


def test_entries_keep_no_argument_alive():
    f = specialize(lambda request: max, params={"thing": Identity()})(lambda x, thing, fn: None)
    arguments = [z(3), Thing(), lambda: None]
    references = [weakref.ref(argument) for argument in arguments]
    f.resolve(*arguments)
    arguments.clear()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert guardcache.stats(f).entries == 0
