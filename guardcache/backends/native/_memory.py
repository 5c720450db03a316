"""Decides when a formula goes to memory, and stores safely where operands overlap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends.native._code import Int, Term, bounds, guess, least, listed, most, product
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._nests import SHORT, Reduction, copy_call, write_loops
from guardcache.backends.native._values import (
    Array,
    Formula,
    Operand,
    Selection,
    Shape,
    arrays_in,
    c_type,
    dense_strides,
    gathered_in,
    is_dense,
    is_pending,
    may_overlap,
    order_of,
    parts_of,
)


def in_memory(k: Kernel, value: Any) -> Any:
    """Compute a formula or a selection, once. Any other value stays as it is."""
    if not isinstance(value, Formula | Selection):
        return value
    if value.stored is None and isinstance(value, Selection):
        value.stored = packed(k, value.source, value.mask)
    elif value.stored is None and isinstance(value, Formula):
        array = k.allocate(value.dtype, value.shape, order_of(value))
        _store_shared_parts(k, value, is_kept=True)
        write_loops(k, array, value)
        value.stored = array
    return value.stored


def _store_shared_parts(k: Kernel, value: Operand, is_kept: bool = False) -> None:
    """Keep in memory what `value` shares with later readers, unless it is cheap to redo."""
    if not isinstance(value, Formula) or value.stored:
        return
    seen = {id(value)} if is_kept else set()
    shared = {id(part) for each in k.needed for part in parts_of(each, seen)}
    k.needed.append(value)
    for part in reversed(list(parts_of(value))):  # each reader comes before its operands
        is_shared = id(part) in shared and is_pending(part) and not _is_cheap(part)
        if is_shared and any(each is part for each in parts_of(value)):
            in_memory(k, part)
    k.needed.pop()


def _is_cheap(formula: Formula) -> bool:
    steps = [each for each in parts_of(formula) if is_pending(each)]
    large = {
        each for each in arrays_in(formula) if long_axes(each.shape) >= long_axes(formula.shape)
    }
    is_slow = any(x.is_loop or x.gathers or "/" in x.how or "sqrt" in x.how for x in steps)
    return len(steps) <= 3 and len(large) <= 1 and not is_slow


def in_c_order(k: Kernel, value: Operand) -> Array:
    """The items in a row, where they are or as a copy that only the current statement uses."""
    if isinstance(value, Formula) and value.stored:
        value = value.stored
    if not (isinstance(value, Array) and value.data):
        return in_scratch(k, value, range(len(value.shape)))
    if is_dense(value):
        return value
    strides, data = (
        dense_strides(value.shape),
        k.code.variable(f"{c_type(value.dtype)} *", value.data),
    )
    with k.code.block(f"if ({' || '.join(map('{} != {}'.format, value.strides, strides))})"):
        copy = k.scratch(value.dtype, value.shape, on_heap=True)
        k.code.line(f"{copy_call(copy, value)} {data} = {copy.data};")
    return value.view(value.shape, strides, data)


def count_true(k: Kernel, mask: Array) -> Int:
    """The mask is in C order."""
    size = product(mask.shape)
    return Term(k.code.variable("i64", f"gc_count({mask.data}, {size})"), 0, bounds(size)[1])


def copy_masked(k: Kernel, whole: Array, part: Array, mask: Array, unpacks: bool) -> None:
    """All three are in C order, and `mask` covers the first axes of `whole`."""
    size, row = product(mask.shape), product(part.shape[1:]) * part.dtype.itemsize
    arguments = whole.data, part.data, mask.data, size, part.shape[0], row, int(unpacks)
    k.code.line(f"gc_copy_masked({listed(arguments)});")
    k.spend(size)


def packed(k: Kernel, source: Operand, mask: Array) -> Array:
    whole, mask = in_c_order(k, source), in_c_order(k, mask)
    part = k.allocate(whole.dtype, (count_true(k, mask), *whole.shape[len(mask.shape) :]))
    copy_masked(k, whole, part, mask, unpacks=False)
    return part


def array_of(k: Kernel, value: Any) -> Array:
    if not isinstance(array := in_memory(k, value), Array):
        raise NotLoweredError("an operand is not an array")
    return array


def in_scratch(k: Kernel, value: Operand, order: Sequence[int] | None = None) -> Array:
    """A copy that only the current statement uses."""
    array = k.scratch(value.dtype, value.shape, order_of(value) if order is None else order)
    compute(k, array, value)
    return array


def compute(k: Kernel, target: Array, value: Operand, reduction: Reduction | None = None) -> None:
    """Write to each item of `target`, which overlaps no other item that `value` reads.

    A reduction's target has a stride of 0 along the axes that are reduced.
    """
    _store_shared_parts(k, value)
    write_loops(k, target, value, reduction)


def store(k: Kernel, target: Array, value: Operand) -> None:
    """Like `compute`, but as if all of `value` were read first."""
    k.require(target.writable)
    if isinstance(value, Array) and _is_same(target, value):
        return None
    value = _with_small_copies(k, target, value, {})
    read = [each for each in arrays_in(value) if not _is_same(target, each)] + gathered_in(value)
    in_place = any(_is_same(target, each) for each in arrays_in(value))
    if not (doubtful := [each for each in read if may_overlap(target, each)]):
        return write_loops(k, target, value, in_place=in_place)
    if bounds(product(target.shape))[1] <= SHORT:
        return compute(k, target, in_scratch(k, value))
    # One nest serves both cases: it writes either to the target or to a spare array.
    code = k.code
    is_spared = code.let("int", " || ".join(overlap(k, target, each) for each in doubtful))
    data = code.variable(f"{c_type(target.dtype)} *", target.data)
    with code.block(f"if ({is_spared})"):
        spare = k.scratch(target.dtype, target.shape, order_of(target), on_heap=True)
        code.line(f"{data} = {spare.data};")
    strides = [
        own
        if own == new
        else Term(code.let("i64", f"{is_spared} ? {new} : {own}"), guess=guess(own))
        for own, new in zip(target.strides, spare.strides, strict=True)
    ]
    write_loops(k, target.view(target.shape, strides, data), value, in_place=in_place)
    code.line(f"if ({is_spared}) {copy_call(target, replace(spare, data=data))}")
    return None


def _is_same(target: Array, other: Array) -> bool:
    ndim = len(target.shape)
    is_alike = (target.data, target.dtype) == (other.data, other.dtype)
    return is_alike and target.strides_in(ndim) == other.strides_in(ndim)


def overlap(k: Kernel, a: Array, b: Array) -> str:
    """A C test of whether the ranges of addresses meet."""

    def end(array: Array, pick: Callable[[Int, Int], Int], extra: int) -> str:
        pairs = zip(array.shape, array.strides, strict=True)
        offset = sum(pick(most(size - 1, 0) * step, 0) for size, step in pairs) + extra
        return k.code.let("u64", f"(u64)({array.data} + {offset})")

    test = f"{end(a, least, 0)} < {end(b, most, 1)} && {end(b, least, 0)} < {end(a, most, 1)}"
    steps = {step for each in (a, b) for step in each.strides_in(0)} - {0}
    if all(isinstance(step, int) for step in steps):
        steps = {math.gcd(*steps)}  # type: ignore[arg-type]
    if len(steps) == 1 and a.dtype == b.dtype and (step := steps.pop()) not in (0, 1):
        # The columns of a matrix interleave, and have no item in common.
        distance = f"(i64){a.data} - (i64){b.data}"
        rest = f"modulo({distance}, {step * a.dtype.itemsize})"
        test += f" && ({rest} == 0 || ({distance}) % {a.dtype.itemsize})"
    return f"({test})"


def _with_small_copies(k: Kernel, target: Array, value: Operand, done: dict[int, Any]) -> Any:
    """Copying a row that is broadcast over its own matrix is cheaper than sparing the matrix."""
    if id(value) not in done:
        done[id(value)] = value
        if isinstance(value, Formula) and not value.stored:
            operands = tuple(_with_small_copies(k, target, each, done) for each in value.operands)
            done[id(value)] = replace(value, operands=operands)
        elif isinstance(value, Array) and value.place == target.place:
            is_small = long_axes(value.shape) < long_axes(target.shape)
            done[id(value)] = in_scratch(k, value) if is_small else value
    return done[id(value)]


def long_axes(shape: Shape) -> int:
    return sum(size != 1 for size in shape)
