"""Reading and storing by index. Every index is checked before any memory is touched."""

from typing import Any, NamedTuple

import numpy as np

from guardcache._ops.lowering import NotLoweredError, lowering_for
from guardcache.backends.native._code import Int, Term, bounds, least, most, product, range_length
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._memory import (
    array_of,
    compute,
    copy_masked,
    count_true,
    in_scratch,
    packed,
    store,
)
from guardcache.backends.native._nests import Reduction, load
from guardcache.backends.native._scalars import as_int, as_value, cast, cast_scalar
from guardcache.backends.native._ufuncs import broadcast, expression, fit_into, loop_dtypes, select
from guardcache.backends.native._values import (
    Array,
    Either,
    Formula,
    Operand,
    Scalar,
    Selection,
    arrays_in,
    c_type,
    formula_of,
    gathered_in,
    is_dense,
    may_overlap,
    positions,
    scalar_of,
)
from guardcache.sir.internal import index_parts

_INT = np.dtype(np.int64)
_MAX_STEP = 2**15  # so that no stride overflows


class _Gather(NamedTuple):
    """The items of `array` at `offsets`, as an index with arrays of integers names them."""

    array: Array
    offsets: Formula
    order: tuple[int, ...]


def _from_end(index: Int, size: Int, function: str = "from_end") -> Int:
    low, high = bounds(index)
    if low >= 0 or high < 0:
        return index if low >= 0 else size + index
    return Term(f"{function}({index}, {size})", low, max(high, bounds(size)[1]))


def sliced(k: Kernel, part: slice, size: Int) -> tuple[Int, Int, Int]:
    """The first index, the length and the step."""
    step = 1 if part.step is None else as_int(k, part.step)
    if not isinstance(step, int):
        k.require_between(step, 1, _MAX_STEP)
    elif not 0 < abs(step) <= _MAX_STEP:
        raise NotLoweredError("the step is 0 or very large")
    is_forward = not isinstance(step, int) or step > 0
    low, high = (0, size) if is_forward else (-1, size - 1)

    def end(bound: Any, default: Int) -> Int:
        if bound is None:
            return default
        return k.code.named(least(most(_from_end(as_int(k, bound), size), low), high))

    start = end(part.start, low if is_forward else high)
    stop = end(part.stop, high if is_forward else low)
    length = k.code.named(range_length(start, stop, step))
    first, last = (0 if each is None else as_int(k, each) for each in (part.start, part.stop))
    if step == 1 and last - first == 1 and isinstance(length, Term):
        length = k.same_size(length, 1)  # only then can `a[i : i + 1]` be broadcast
    return start, length, step


def shifted(k: Kernel, array: Array, offset: Int) -> str:
    return (
        k.code.let(f"{c_type(array.dtype)} *", f"{array.data} + {offset}") if offset else array.data
    )


def window(k: Kernel, array: Array, axis: int, start: Int, length: Int) -> Array:
    shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
    return array.view(shape, array.strides, shifted(k, array, start * array.strides[axis]))


def vector_of(k: Kernel, items: Any, dtype: Any) -> Array:
    """The array of a list of scalars."""
    values = [cast(k, each, dtype, is_checked=True) for each in items]
    if not all(isinstance(each, Scalar) for each in values):
        raise NotLoweredError("a list holds arrays")
    array = k.allocate(dtype, (len(values),))
    for at, each in enumerate(values):
        k.code.line(f"{array.data}[{at}] = {each.text};")  # type: ignore[union-attr]
    return array


def _is_array(part: Any) -> bool:
    return isinstance(part, Array | Formula | Selection | list)


def _locate(k: Kernel, a: Array, index: Any) -> Array | _Gather:
    parts = list(index_parts(index))
    missing = len(a.shape) - sum(part is not None and part is not ... for part in parts)
    at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    # Beside an array, an int counts as one too.
    advanced = [at for at, x in enumerate(parts) if not (x is None or x is ... or type(x) is slice)]
    is_together = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    parts[at : at + 1] = [slice(None)] * missing
    if missing < 0:
        raise NotLoweredError("there are too many indices")
    shape: list[Int] = []
    strides: list[Int] = []
    offset: Int = 0
    terms, first = [], 0
    axes = zip(a.shape, a.strides, strict=True)
    for part in parts:
        size, stride = (1, 0) if part is None else next(axes)
        if part is None or type(part) is slice:
            start, length, step = (0, 1, 1) if part is None else sliced(k, part, size)
            shape.append(length)
            strides.append(stride * step)
            offset += start * stride
            continue
        first = len(shape) * is_together
        if _is_array(part):
            terms.append(_offsets(k, part, size, stride))
        else:
            position = k.code.named(_from_end(as_int(k, part), size, "item_from_end"))
            if bounds(position)[0] < 0 or bounds(position)[1] >= bounds(size)[0]:
                k.require(f"(u64){position} < {size}")
            offset += position * stride
    view = a.view(shape, strides, shifted(k, a, offset))
    return _gather(k, a, view, terms, first) if terms else view


def _join_bits(k: Kernel, items: Formula) -> str:
    """The bitwise or of the items. Those of a vector are computed in order, by one thread."""
    found = k.scratch(_INT, ())
    compute(k, found.view(items.shape, [0] * len(items.shape)), items, Reduction("{} | {}", "0"))
    return load(found, 0)


def _offsets(k: Kernel, part: Any, size: Int, stride: Int) -> Formula:
    if isinstance(part, list):
        part = vector_of(k, [scalar_of(as_int(k, each)) for each in part], _INT)
    indices = array_of(k, part)
    if not indices.shape or indices.dtype.kind not in "iu" or indices.dtype == np.uint64:
        raise NotLoweredError("this kind of index is not lowered")
    is_outside = Formula(
        _INT, indices.shape, f"(u64)((i64){{}} + {size}) >= 2 * {size}", (indices,)
    )
    k.leave_if(_join_bits(k, is_outside))
    return Formula(_INT, indices.shape, f"from_end({{}}, {size}) * {stride}", (indices,))


def _gather(k: Kernel, a: Array, view: Array, terms: list[Formula], first: int) -> _Gather:
    """The axes of the indices go before axis `first` of the view."""
    middle, after = broadcast(k, [each.shape for each in terms]), len(view.shape) - first
    shape = (*view.shape[:first], *middle, *view.shape[first:])
    strides = (*view.strides[:first], *[0] * len(middle), *view.strides[first:])
    operands: list[Operand] = [positions(shape, strides)]
    for term in terms:
        indices = array_of(k, term.operands[0])
        indices = indices.with_axes([*range(len(indices.shape)), *[None] * after])
        operands.append(Formula(_INT, indices.shape, term.how, (indices,)))
    offsets = Formula(_INT, shape, " + ".join(["{}"] * len(operands)), tuple(operands))
    leading = range(first, first + len(middle))
    return _Gather(view, offsets, (*leading, *(x for x in range(len(shape)) if x not in leading)))


def _mask_in(k: Kernel, a: Any, index: Any) -> Array | None:
    """The index, if it is one mask."""
    if not isinstance(index, Array | Formula) or index.dtype.kind != "b":
        return None
    if not 0 < len(index.shape) <= len(a.shape):
        raise NotLoweredError("this kind of index is not lowered")
    for sizes in zip(index.shape, a.shape, strict=False):
        k.same_size(*sizes)
    return array_of(k, index)


@lowering_for("getitem", "native")
def _getitem(k: Kernel, a: Any, index: Any) -> Any:
    a = a if isinstance(a, Formula) else array_of(k, a)
    if mask := _mask_in(k, a, index):
        return Selection(a, mask) if len(mask.shape) == len(a.shape) else packed(k, a, mask)
    a = array_of(k, a)
    found = _locate(k, a, index)
    if isinstance(found, Array):
        return found
    how = load(found.array, "{}")
    return Formula(
        a.dtype, found.offsets.shape, how, (found.offsets,), gathers=a, order=found.order
    )


@lowering_for("setitem", "native")
def _setitem(k: Kernel, a: Any, index: Any, value: Any) -> None:
    a = array_of(k, a)
    value = vector_of(k, value, a.dtype) if type(value) in (tuple, list) else as_value(value)
    if isinstance(index, Array | Formula) and index.dtype.kind == "b":
        return _store_under_mask(k, a, index, value)
    found = _locate(k, a, index)
    value = cast(k, value, a.dtype, is_checked=True)
    if isinstance(found, _Gather):
        return scatter(k, found.array, found.offsets, value, "{1}")
    if found.shape or not isinstance(value, Scalar):
        return store(k, found, fit_into(k, value, found.shape))
    k.require(a.writable)
    return k.code.line(f"*{found.data} = {value.text};")


def _store_under_mask(k: Kernel, a: Array, index: Any, value: Any) -> None:
    if len(index.shape) != len(a.shape) or not a.shape:
        raise NotLoweredError("the mask does not cover the array")
    for sizes in zip(index.shape, a.shape, strict=True):
        k.same_size(*sizes)
    mask = index.stored or index if isinstance(index, Formula) else index
    if isinstance(mask, Array) and mask.place == a.place and mask != a:
        raise NotLoweredError("the mask is a view of its target")
    if isinstance(value, Selection) and not value.stored and value.mask == mask:
        value = value.source
    elif isinstance(value, Array | Formula | Selection):
        part = cast(k, value, a.dtype)
        if len(part.shape) != 1 or part.shape == (1,) or not is_dense(a):
            raise NotLoweredError("this store under a mask is not lowered")
        flags, items = in_scratch(k, mask, range(len(a.shape))), in_scratch(k, part)
        k.same_size(count_true(k, flags), part.shape[0])
        k.require(a.writable)
        return copy_masked(k, a, items, flags, unpacks=True)
    return store(k, a, select(k, mask, cast(k, value, a.dtype, is_checked=True), a, a.dtype))


def scatter(k: Kernel, target: Array, offsets: Operand, value: Operand, how: str) -> None:
    """Join items one after another, since an offset may repeat. `how` takes the old and the new."""
    shape = offsets.shape

    def in_a_row(items: Operand) -> Operand:
        is_read = any(may_overlap(target, x) for x in (*arrays_in(items), *gathered_in(items)))
        if isinstance(items, Scalar) or (len(shape) == 1 and not is_read):
            return items
        copy = in_scratch(k, formula_of(items, shape), range(len(shape)))
        return copy.view([product(shape)], [1])

    operands = in_a_row(offsets), in_a_row(fit_into(k, value, shape))
    k.require(target.writable)
    step = f"({target.data}[{{0}}] = {how.format(load(target, '{0}'), '{1}')}, 0)"
    _join_bits(k, Formula(_INT, (product(shape),), step, operands))


@lowering_for("add.at subtract.at maximum.at minimum.at", "native")
def _update_at(k: Kernel, a: Any, indices: Any, operands: Any) -> None:
    a, value, ufunc = array_of(k, a), as_value(operands[0]), k.statement.op.function.__self__  # type: ignore[attr-defined]
    if isinstance(value, Either):
        raise NotLoweredError("the dtype depends on the path")
    strong = cast(k, value, value.dtype)  # here a Python number is not weak
    how, found = expression(ufunc.__name__, a.dtype), _locate(k, a, indices)
    if how is None or set(loop_dtypes(ufunc, [a, strong])) != {a.dtype} or isinstance(found, Array):
        raise NotLoweredError(
            "only arrays of indices, with values of the target's dtype, are lowered"
        )
    scatter(k, found.array, found.offsets, cast(k, strong, a.dtype), how)


@lowering_for("size_of", "native")
def _size_of(k: Kernel, a: Any, axis: int) -> Scalar:
    return scalar_of((a if isinstance(a, Formula) else array_of(k, a)).shape[axis])


@lowering_for("searchsorted", "native")
def _searchsorted(k: Kernel, a: Any, v: Any, side: Any) -> Scalar:
    code, a, v = k.code, array_of(k, a), as_value(v)
    if not isinstance(v, Scalar) or len(a.shape) != 1 or side not in ("left", "right"):
        raise NotLoweredError("only the search for one number is lowered")
    if (dtype := np.result_type(a.dtype, v.dtype)).kind == "c":
        raise NotLoweredError("it is not lowered for complex numbers")
    key = cast_scalar(k, v, dtype).text
    low, high = code.variable("i64"), code.variable("i64", a.shape[0])
    with code.block(f"while ({low} < {high})"):
        middle = Term(code.variable("i64", f"({low} + {high}) >> 1"))
        item = code.variable(c_type(dtype), load(a, middle * a.strides[0]))
        x, y = (item, key) if side == "left" else (key, item)
        is_less = f"({x} < {y}) | ({x} == {x}) & ({y} != {y})"  # NaN sorts last
        is_after = code.variable("int", is_less if side == "left" else f"!({is_less})")
        code.line(f"{low} = {is_after} ? {middle + 1} : {low};")
        code.line(f"{high} = {is_after} ? {high} : {middle};")
    return scalar_of(Term(low, 0, bounds(a.shape[0])[1]), np.intp)
