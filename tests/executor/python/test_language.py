"""Python as people write it gives plain results from one graph."""

import collections
import dataclasses
import enum
import functools
import math
import operator

import numpy as np
import pytest

from guardcache import jit

X = np.arange(1.0, 7.0).reshape(2, 3)
Point = collections.namedtuple("Point", "x y")


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


@dataclasses.dataclass
class State:
    value: np.ndarray
    gain: float = 2.0


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: np.ndarray


class Base:
    offset = 3

    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def __call__(self, x):
        return x * self.gain + self.offset

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def halve(x):
        return x / 2


class Derived(Base):
    def __call__(self, x):
        return super().__call__(x) - self.double

    @property
    def double(self):
        return 2 * self.gain

    @double.setter
    def double(self, value):
        self.gain = value / 2


class Stack:
    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __iter__(self):
        return iter(self.items)

    def __add__(self, other):
        return Stack(*self, *other)


def affine(x, gain=2.0, /, shift=1.0, *terms, power=1, **named):
    return (x * gain + shift + sum(terms) + sum(named.values())) ** power


@jit
def decorated(x):
    return x * 3


PARTIAL = functools.partial(affine, X, power=2)


def call_forms(x):
    options = {"power": 2, "extra": 1.0}
    return affine(x), affine(x, 3, shift=2), affine(x, *[1, 2, 3], **options, gain=4)


def wrappers(x):
    return decorated(x) + PARTIAL(3.0)


def closures(x):
    count = 0

    def bump(step=1, *, scale=2):
        nonlocal count
        count += step * scale
        return x * count

    return bump() + bump(2, scale=3), count


def comprehensions(x):
    i = "kept"
    rows = [x[i] * j for i in range(2) for j in (1, 2) if i != j]
    return rows, {f"k{n:02d}{i!r}": row for n, row in enumerate(rows, 1)}, i


def generators(x):
    def powers(limit):
        for n in range(limit):
            yield x**n

    first = next(powers(3))
    return sum(p * w for p, w in zip(powers(3), [1, 2, 3], strict=True)), first


def unpacking(x):
    top, bottom = x
    first, *middle, last = [top, bottom, top + 1, bottom + 1]
    (rows, columns), _ = x.shape, None
    return (*middle, first * rows), [last * columns, *middle]


def loops(x):
    n = 0
    while True:
        n += 1
        if n % 2:
            continue
        x = x + n
        if n > 4:
            break
    for _ in ():
        break
    else:
        x = -x
    return x


def conditions(x):
    missing = None
    gain = missing or (0 < x.ndim <= 2 and 5)
    return x * gain if missing is None and "a" in ("a", "b") and 3 not in {1, 2} else x


def list_methods(x):
    items = [x, 1]
    items.append(x + 1)
    items.insert(0, 2)
    items += (3, 4)
    items[1] = items.pop()
    del items[0]
    items.reverse()
    return items[::2], items.copy() * 2, [1, 2].index(2), (1, 1).count(1)


def dict_methods(x):
    table = dict(zip("a", [x], strict=True), b=2)
    table.setdefault("c", x * 2)
    table.update({"a": 1}, d=4)
    table["b"] = table.pop("b")
    return {**table, "e": table.get("z")}, list(table), [*table.items()], "c" in table


def builtins(x):
    sizes = sorted(x.shape, key=lambda n: -n)
    numbers = max(sizes), min(3, 1.0), divmod(7, 2), round(2.5), math.prod(sizes), math.sqrt(2)
    tests = isinstance(x, np.ndarray), isinstance(1, str | bytes), hasattr(x, "nope"), all(sizes)
    text = "-".join(map(str, reversed(sizes))).upper()
    return abs(x), numbers, tests, text, functools.reduce(operator.add, [x, x, x]), type(x)


def classes(x):
    layer = Derived.unit()
    layer.double = 6
    return layer(x) + layer.halve(x), isinstance(layer, Base), getattr(layer, "no", 1), layer.gain


def records(x):
    point = Point(x + 1, y=2)
    return State(point.x * point[1]), Frozen(x), point


def special_methods(x):
    stack = Stack(x) + Stack(x + 1)
    return [item * len(stack) for item in stack], stack[-1], bool(Stack())


def enums(x):
    mode = Mode.SCALE
    return x * mode.value if mode == Mode.SCALE and mode is not Mode.ADD else x


def recursion(x, n=5):
    return x if n == 0 else recursion(x + n, n - 1)


def array_forms(x):
    y = np.zeros((2, 3), dtype=x.dtype)
    y[:, 1:] += x[..., :-1]
    return np.add.reduce(y, axis=0), y.T @ x, np.concatenate([x, y]).reshape(-1, x.size)


def numpy_queries(x):
    limits = np.finfo(x.dtype).eps, np.iinfo(np.int8).max
    kinds = np.result_type(x, 1j), issubclass(x.dtype.type, np.floating)
    return x + limits[0], limits, kinds, np.ndim(x), np.shape(x), np.size((1, 2))


def harmless_try(x):
    try:
        gain = {"gain": 2}["gain"]
    except KeyError:
        gain = 1
    return x * gain


@pytest.mark.parametrize(
    "function",
    [
        *(call_forms, wrappers, closures, comprehensions, generators, unpacking, loops),
        *(conditions, list_methods, dict_methods, builtins, classes, records, special_methods),
        *(enums, recursion, array_forms, numpy_queries, harmless_try),
    ],
)
def test_is_captured_whole(captures, function):
    assert captures(function, (X,), (X + 1,)).misses == 1


def test_outside_records(captures):
    def f(point, state, window):
        return point.x[window] * point.y + state.value * state.gain

    captures(f, *[(Point(X, k), State(X, k), slice(k, None)) for k in (0, 1)])


def test_large_temporaries_keep_the_layout_of_plain_numpy():
    def nested(a, b):
        return a * 2 + b

    def named(a, b):
        doubled = a * 2
        return doubled + b

    a, b = np.ones((300, 300)).T, np.ones((300, 300))
    for function in (nested, named):
        assert jit(function, fullgraph=True)(a, b).strides == function(a, b).strides
