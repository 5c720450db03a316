"""What a meta rule works with.

Rules compute shapes only. For the dtype, and for whether the result is an array or a scalar, they
run the real operator on stand-ins of one element, so they agree with whichever NumPy is installed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from guardcache._errors import GuardCacheError, NotSupportedTensorArgumentError
from guardcache._support.quiet import quietly
from guardcache.sir import MetaInfo, Op, Size, Symbol, ValueKind
from guardcache.sir.internal import (
    SizeOracle,
    is_array,
    is_unknown,
    map_symbols,
    meta_of,
    symbols_in,
)

Shape: TypeAlias = tuple[Size, ...]

NUMPY_SCALAR_TYPES = tuple(
    np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
)
_INT64_LIMIT = 2**63
_MAX_STAND_IN_ITEMS = 4096


class UnsupportedCallError(GuardCacheError):
    """No rule describes this call exactly, or NumPy would reject it."""


def is_supported_dtype(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc" and dtype.metadata is None


def refuse(reason: str) -> NoReturn:
    raise UnsupportedCallError(reason)


def is_number(value: Any) -> bool:
    """Whether `value` is a Python number, constant or not."""
    if isinstance(value, Symbol):
        return meta_of(value).kind is ValueKind.NUMBER
    return type(value) in (bool, int, float, complex)


def is_unknown_scalar(value: Any) -> bool:
    """Whether `value` is a scalar that is only known once the graph runs."""
    if not isinstance(value, Symbol):
        return False
    meta = meta_of(value)
    return not meta.shape and (meta.value is None or is_unknown(meta.value))


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def constant(value: Any) -> Any:
    """`value`, which the rule can only use if there is no symbol in it."""
    for symbol in symbols_in(value):
        if is_number(symbol):
            reason = "the result's shape or type depends on the value of a number"
            raise NotSupportedTensorArgumentError(reason, symbol.name)
        refuse("the result's shape or type depends on the contents of an array")
    return value


def stand_in(value: Any, fill: int = 1) -> Any:
    """`value` with each symbol replaced by a value of its type, dtype and rank."""

    def make(symbol: Symbol) -> Any:
        meta = meta_of(symbol)
        if meta.kind is ValueKind.ARRAY:
            return np.full((1,) * meta.ndim, fill, meta.dtype)
        return meta.python_type(fill)

    return map_symbols(value, make)


def rank(value: Any) -> int:
    """The number of axes of `np.asarray(value)`."""
    if isinstance(value, Symbol):
        return value.meta.ndim if value.meta else refuse(f"{value} is an opaque object")
    if isinstance(value, tuple | list | range):
        return 1 + rank(value[0]) if value else 1
    return int(np.ndim(value))


def describe(example: Any, shape: Iterable[Size] = ()) -> MetaInfo:
    """The meta of a value that is like `example` in all but its sizes."""
    shape = tuple(shape)
    if not is_supported_dtype(getattr(example, "dtype", None)):
        refuse("the result is not a NumPy value of booleans or numbers")
    if example.ndim != len(shape):
        refuse("this form of the call is not supported")
    kind = ValueKind.ARRAY if type(example) is np.ndarray else ValueKind.SCALAR
    return MetaInfo(shape, example.dtype, kind=kind)


def describe_each(examples: Any, shapes: Iterable[Iterable[Size]]) -> Any:
    """Metas in the same kind of list or tuple as `examples`."""
    metas = [describe(*pair) for pair in zip(examples, shapes, strict=True)]
    return getattr(type(examples), "_make", type(examples))(metas)


class Call:
    """The call that a rule is asked about. The rule adds to `mutates` and `aliases`."""

    def __init__(
        self, op: Op, args: tuple[Any, ...], kwargs: Mapping[str, Any], oracle: SizeOracle | None
    ) -> None:
        self.op = op
        self.args = args
        self.kwargs = kwargs
        self.sizes = oracle or SizeOracle()
        self.unknown = self.sizes.unknowns.of  # equal arguments give the same unknown size
        self.mutates: list[Symbol] = []
        self.aliases: list[Symbol] = []
        self.stand_in_size = 1  # along each axis. A rule raises it if its operator needs more
        self._array_likes: dict[int, Any] = {}

    def probe(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the operator on stand-ins for these arguments."""
        keywords = {name: self._stand_in(value) for name, value in kwargs.items()}
        return quietly(lambda: self.op(*map(self._stand_in, args), **keywords))

    def _stand_in(self, value: Any) -> Any:
        """A sequence whose `shape` was asked for is an array, and shrinks as arrays do."""
        if is_array(value) or id(value) in self._array_likes:
            small = np.asarray(stand_in(value))
            if self.stand_in_size**small.ndim > _MAX_STAND_IN_ITEMS:
                refuse("the array has too many axes")
            if small.size == self.stand_in_size == 1:
                return small
            return np.ones((self.stand_in_size,) * small.ndim, small.dtype)
        if type(value) in (tuple, list):
            return type(value)(map(self._stand_in, value))
        return stand_in(value)

    def example(self) -> Any:
        """Run the call itself on stand-ins."""
        return self.probe(*self.args, **self.kwargs)

    def result(self, shape: Iterable[Size], out: Any = None) -> MetaInfo | Symbol:
        """The result of the call, given its shape, and its `out` argument if it has one."""
        example = self.example()
        if out is None:
            return describe(example, shape)
        if not is_array(out) or not self.same_shape(self.shape(out), tuple(shape)):
            refuse("`out` is not an array of the result's shape")
        if type(example) is not np.ndarray:  # as from `np.dot` with an `out` that has no axes
            refuse("the result is a scalar, and not `out`")
        self.mutates.append(out)
        return out  # type: ignore[no-any-return]

    def result_or_number(self, shape: Shape = ()) -> MetaInfo:
        """The result of a call that, by the types of its arguments, may be a Python number."""
        example = self.example()
        if is_number(example):
            return MetaInfo.from_number_type(type(example))
        return describe(example, shape)

    def results(self, *shapes: Iterable[Size]) -> Any:
        """The results of a call that gives a list, a tuple or a named tuple of them."""
        return describe_each(self.example(), shapes)

    def shape(self, value: Any) -> Shape:
        """The shape of `np.asarray(value)`."""
        if isinstance(value, Symbol):
            if meta_of(value).python_type is int:
                self._require_int64(value)
            return meta_of(value).shape
        if isinstance(value, tuple | list | range):
            self._array_likes[id(value)] = value
        if isinstance(value, tuple | list):
            first, *others = [self.shape(item) for item in value] or [()]
            if not all(self.same_shape(first, other) for other in others):
                refuse("the items of a sequence differ in shape")
            return (len(value), *first)
        if isinstance(value, range):
            return (len(value),)
        if not is_number(value) and not isinstance(value, np.generic):
            refuse(f"{value!r} is not an array or a number")
        return ()

    def _require_int64(self, symbol: Symbol) -> None:
        """NumPy picks the dtype of a lone Python int by its value."""
        value = self.size(symbol)
        if not isinstance(value, int) and str(value) in self.sizes.minimums:
            return
        if is_unknown(value) and str(value).isidentifier():
            return
        at_least = self.sizes.at_least
        if at_least(value, _INT64_LIMIT) or not at_least(value, -_INT64_LIMIT):
            constant(symbol)

    def size(self, value: Any) -> Size:
        """An integer argument, which may be symbolic."""
        if isinstance(value, Symbol) and (size := meta_of(value).value) is not None:
            return size
        if type(constant(value)) is not int and not isinstance(value, np.integer):
            refuse(f"{value!r} is not an integer")
        return int(value)

    def size_list(self, value: Any) -> Shape:
        """An argument that is an integer or a sequence of them."""
        return tuple(map(self.size, value if isinstance(value, tuple | list) else (value,)))

    def new_shape(self, value: Any) -> Shape:
        return tuple(map(self.count, value if isinstance(value, tuple | list) else (value,)))

    def count(self, value: Any) -> Size:
        """An integer argument that NumPy rejects if it is negative. It may depend on data."""
        if is_unknown_scalar(value) and meta_of(value).dtype.kind in "iu":
            size = meta_of(value).value
            return self.unknown("value", value) if size is None else size
        size = self.size(value)
        if not self.sizes.at_least(size, 0):
            refuse("negative dimensions are not allowed")
        return size

    def range_length(self, size: Size) -> Size:
        """A size from which NumPy makes a range. Near the end of int64 that comes out empty."""
        if is_unknown(size) or str(size) in self.sizes.minimums:
            return size
        if self.sizes.at_least(size, _INT64_LIMIT // 2):
            refuse("the size is too large")
        return size

    def filled_shape(self, value: Any) -> Shape:
        """The shape of an operand for which NumPy has another path, should it be empty."""
        shape = self.shape(value)
        if not all(self.sizes.at_least(size, 1) for size in shape):
            refuse("an empty array is not supported")
        return shape

    def smaller(self, left: Size, right: Size) -> Size:
        if is_unknown(left) or is_unknown(right):
            return left if left == right else self.unknown("min", left, right)
        return right if self.sizes.at_least(left, right) else left

    def or_zero(self, size: Size) -> Size:
        """`max(size, 0)`."""
        if is_unknown(size):
            return self.unknown("max", size, 0)
        return size if self.sizes.at_least(size, 0) else 0

    def axis(self, axis: Any, ndim: int) -> int:
        return normalize_axis_index(constant(axis), ndim)

    def axes(self, axes: Any, ndim: int) -> tuple[int, ...]:
        """An argument that is an axis, several, or None for all."""
        return tuple(range(ndim)) if axes is None else normalize_axis_tuple(constant(axes), ndim)

    def same_shape(self, left: Sequence[Size], right: Sequence[Size]) -> bool:
        if left == right:
            return True
        return len(left) == len(right) and all(map(self.same_size, left, right))

    def same_size(self, left: Size, right: Size) -> bool:
        """For sizes that NumPy requires to be equal. The statement compares the unknown ones."""
        return is_unknown(left) or is_unknown(right) or self.sizes.equal(left, right)

    def broadcast(self, *shapes: Shape) -> Shape:
        distinct = set(shapes) - {()}
        if len(distinct) < 2:
            return next(iter(distinct), ())
        ndim = max(map(len, shapes))
        result: list[Size] = [1] * ndim
        for shape in shapes:
            for axis, size in enumerate(shape, ndim - len(shape)):
                result[axis] = self._broadcast_sizes(result[axis], size)
        return tuple(result)

    def _broadcast_sizes(self, left: Size, right: Size) -> Size:
        if left == 1 or right == 1:
            return right if left == 1 else left
        if left != right and (is_unknown(left) or is_unknown(right)):
            unknown, other = (left, right) if is_unknown(left) else (right, left)
            if is_unknown(other):
                return self.unknown("broadcast", frozenset((left, right)))
            return unknown if self.sizes.equal(other, 1) else other
        if self.sizes.equal(left, right):
            return right if isinstance(right, int) else left
        if self.sizes.equal(left, 1):
            return right
        if not self.sizes.equal(right, 1):
            refuse(f"sizes {left} and {right} cannot be broadcast together")
        return left

    def require_broadcasts_to(self, shape: Shape, target: Shape) -> None:
        if not self.same_shape(self.broadcast(target, shape), target):
            refuse(f"shape {shape} cannot be broadcast to {target}")
