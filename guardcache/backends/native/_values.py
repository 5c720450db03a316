"""What a symbol is while its kernel is being written."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends.native._code import HIGHEST, LOWEST, Int, Term, bounds, guess
from guardcache.core import kernel_runtime as runtime

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Int, ...]

NUMBERS = (bool, int, float, complex)
_NUMERIC = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")
_C_TYPES = {np.dtype(code).num: f"{code[0]}{8 * int(code[1:])}" for code in _NUMERIC}
_C_TYPES[np.dtype(bool).num] = "u8"


def has_c_type(dtype: Any) -> bool:
    return dtype.num in _C_TYPES and dtype.isnative and dtype.metadata is None


def c_type(dtype: DType) -> str:
    if not has_c_type(dtype):
        raise NotLoweredError(f"C has no {dtype}")
    return _C_TYPES[dtype.num]


@dataclass(frozen=True)
class Scalar:
    """A Python number or a NumPy scalar of the class `cls`, in a C variable or a literal."""

    cls: type
    text: str
    constant: Any = None
    term: Int | None = None  # an integer, with what is known of its range
    shape = ()

    @property
    def dtype(self) -> DType:
        return np.dtype(self.cls)

    @property
    def choices(self) -> tuple[Scalar, ...]:
        return (self,)


@dataclass(frozen=True)
class Either:
    """A scalar whose class depends on the path. `tag` is the position of the choice that holds."""

    tag: str
    choices: tuple[Scalar, ...]
    shape = ()


@dataclass(frozen=True)
class Opaque:
    """An object that C only passes on, by its place in the frame."""

    place: int


@dataclass(frozen=True)
class Array:
    """Items in memory, which the object at `place` in the frame owns. Strides count items.

    Without `data` there is no memory, and each item is its own offset, as in `np.arange`.
    """

    dtype: DType
    shape: Shape
    strides: Shape
    data: str = ""
    place: int = -1
    is_apart: bool = True  # from every array at another place of which this holds too
    writable: str = "1"
    is_owner: str = "0"  # a C test of whether it is that very object

    def view(self, shape: Sequence[Int], strides: Sequence[Int], data: str = "") -> Array:
        layout: dict[str, Any] = {"shape": tuple(shape), "strides": tuple(strides)}
        return replace(self, **layout, data=data or self.data, is_owner="0")

    def with_axes(self, axes: Sequence[int | None]) -> Array:
        """The view with these axes, in which None is a new one."""
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        return self.view(shape, [0 if axis is None else self.strides[axis] for axis in axes])

    def strides_in(self, ndim: int) -> Shape:
        """The strides when it is broadcast to `ndim` axes."""
        own = (0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True))
        return (0,) * (ndim - len(self.shape)) + tuple(own)


@dataclass(eq=False)
class Formula:
    """An array that is not computed yet, so that its reader can compute it item by item.

    `how` is a C expression with a `{}` field for each operand, or with `is_loop` one of NumPy's
    inner loops. `gathers` is an array that the expression reads at offsets of its own.
    """

    dtype: DType
    shape: Shape
    how: str
    operands: tuple[Operand, ...]
    is_loop: bool = False
    gathers: Array | None = None
    order: tuple[int, ...] | None = None  # of the axes in memory, if not that of the operands
    stored: Array | None = None  # once something has needed it in memory

    def __post_init__(self) -> None:
        pending = [each for each in self.operands if is_pending(each)]
        self.weight: int = 1 + sum(each.weight for each in pending if isinstance(each, Formula))


@dataclass(eq=False)
class Selection:
    """`source[mask]`, not packed yet. A store under the same mask never needs it packed."""

    source: Operand
    mask: Array
    stored: Array | None = None

    @property
    def dtype(self) -> DType:
        return self.source.dtype


Operand: TypeAlias = Scalar | Array | Formula
Value: TypeAlias = Operand | Selection | Either | Opaque | None  # nothing will read a None


def is_value(operand: object) -> bool:
    """False for a constant of the graph."""
    return isinstance(operand, Scalar | Either | Array | Formula | Selection)


def is_pending(value: object) -> bool:
    return isinstance(value, Formula | Selection) and value.stored is None


def formula_of(value: Operand, shape: Shape, order: Sequence[int] | None = None) -> Formula:
    """A new array with the items of `value`."""
    return Formula(value.dtype, shape, "{}", (value,), order=tuple(order) if order else None)


def positions(shape: Shape, strides: Shape) -> Array:
    return Array(np.dtype(np.int64), shape, strides)


def parts_of(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """All that a value is computed from, each before its readers, and then the value."""
    seen = set() if seen is None else seen
    if id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Formula):
            for operand in [value.stored] if value.stored else value.operands:
                yield from parts_of(operand, seen)
        elif isinstance(value, Selection):
            for operand in [value.stored] if value.stored else [value.source, value.mask]:
                yield from parts_of(operand, seen)
        yield value


def arrays_in(value: Any) -> list[Array]:
    return [part for part in parts_of(value) if isinstance(part, Array)]


def gathered_in(value: Any) -> list[Array]:
    formulas = [part for part in parts_of(value) if isinstance(part, Formula)]
    return [each.gathers for each in formulas if each.gathers and not each.stored]


def scalar_of(value: Int, cls: type = int) -> Scalar:
    return literal(cls(value)) if isinstance(value, int) else Scalar(cls, str(value), term=value)


def literal(value: Any) -> Scalar:
    cls = type(value)
    if cls not in NUMBERS and not isinstance(value, np.number | np.bool_):
        raise NotLoweredError(f"an operand is a {cls.__name__}")
    dtype = np.dtype(cls)
    ctype = c_type(dtype)
    if dtype.kind == "c":
        text = f"__builtin_complex({_real(value.real)}, {_real(value.imag)})"
        return Scalar(cls, f"(({ctype}){text})", value)
    if dtype.kind == "f":
        return Scalar(cls, f"(({ctype}){_real(value)})", value)
    if cls is int and not LOWEST <= value <= HIGHEST:
        raise NotLoweredError("an int has more than 64 bits")
    term = int(value) if LOWEST < int(value) <= HIGHEST else None
    return Scalar(cls, f"(({ctype}){int(value)}ULL)", value, term)


def _real(value: float) -> str:
    if math.isfinite(value):
        return float(value).hex()
    sign = "-" if math.copysign(1, value) < 0 else ""
    return sign + ('__builtin_nan("")' if math.isnan(value) else "__builtin_inf()")


def limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    bits, is_signed = 8 * dtype.itemsize, dtype.kind == "i"
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)


def range_of(value: Scalar) -> tuple[int, int]:
    return limits(value.dtype) if value.term is None else bounds(value.term)


def term_of(value: Scalar) -> Int:
    """An integer scalar that fits 64 bits with a sign."""
    if value.term is not None:
        return value.term
    low, high = range_of(value)
    text = value.text if c_type(value.dtype) == "i64" else f"((i64){value.text})"
    return Term(text, low, min(high, HIGHEST))


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from the outermost."""
    strides: list[Int] = [0] * len(shape)
    step: Int = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def is_dense(array: Array, order: Sequence[int] | None = None) -> bool:
    dense = replace(array, strides=dense_strides(array.shape, order))
    return dense.strides_in(0) == array.strides_in(0)


def strides_for(layout: int, shape: Shape, unknown: Iterator[str]) -> Shape:
    """The strides of an array with one of the runtime's layouts. `unknown` names the others."""
    if layout in (runtime.C_ORDER, runtime.F_ORDER):
        return dense_strides(shape, range(len(shape))[:: 1 if layout == runtime.C_ORDER else -1])
    strides = [Term(next(unknown), guess=guess(step)) for step in dense_strides(shape)]
    return (*strides[:-1], 1) if layout == runtime.DENSE_ROWS else tuple(strides)


def layouts_of(array: Array) -> set[int]:
    holds = {
        runtime.C_ORDER: is_dense(array),
        runtime.F_ORDER: is_dense(array, range(len(array.shape))[::-1]),
        runtime.DENSE_ROWS: array.strides[-1:] == (1,),
        runtime.STRIDED: True,
    }
    return {layout for layout in holds if holds[layout]}


def memory_order(arrays: Sequence[Array], ndim: int) -> list[int]:
    """The axes from the outermost, as NumPy orders them: C order, unless all arrays disagree."""
    strides = [[abs(guess(step)) for step in each.strides_in(ndim)] for each in arrays]
    order: list[int] = []
    for axis in reversed(range(ndim)):
        position = 0
        for at, inner in enumerate(order):
            votes = [each[axis] < each[inner] for each in strides if each[axis] and each[inner]]
            if not all(votes):
                break
            position = at + 1 if votes else position
        order.insert(position, axis)
    return order


def order_of(value: Operand) -> Sequence[int]:
    """How NumPy lays out the axes of this value."""
    if isinstance(value, Formula) and not value.stored:
        if value.order is not None:
            return value.order
        shapes = [(each.shape, order_of(each)) for each in value.operands if len(each.shape) > 1]
        arrays = [Array(value.dtype, shape, dense_strides(shape, order)) for shape, order in shapes]
        return _remembered(value, memory_order(arrays, len(value.shape)))
    return memory_order(arrays_in(value), len(value.shape))


def _remembered(formula: Formula, order: Sequence[int]) -> Sequence[int]:
    formula.order = tuple(order)
    return formula.order


def may_overlap(a: Array, b: Array) -> bool:
    if min(a.place, b.place) < 0:
        return False
    return a.place == b.place or not (a.is_apart and b.is_apart)
