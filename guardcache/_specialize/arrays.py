"""The class of an array or a tensor under an `Array` spec."""

import sys
from typing import Any

import numpy as np

from guardcache._inspect.packages import package_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import Form, class_name, form_of
from guardcache._specialize.request import ArrayClass
from guardcache._specialize.specs import Array
from guardcache.core import ArrayClassGuard, ExprNodeBase, GuardBase, TensorClassGuard
from guardcache.frameworks import describe_tensor

_ANY_SIZE = (0, sys.maxsize)


def classify_array(
    expr: ExprNodeBase, value: Any, spec: Array
) -> tuple[ArrayClass, GuardBase, Form] | None:
    """The description, guard and form of the class; None if the value is no array or tensor."""
    guard: GuardBase
    if isinstance(value, np.ndarray):
        flags = value.flags
        ranges, shape = _size_ranges(expr, value.shape, spec)
        guard = ArrayClassGuard(value, ranges, spec.align)
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "strided"
        address = None if spec.align is None else value.ctypes.data
        described = ArrayClass(
            type(value), value.dtype, shape, layout, "cpu",
            _is_aligned(address, spec.align), flags.writeable, False,
        )  # fmt: skip
        rest: object = flags.aligned
        dtype = form_of(value.dtype)
    elif (tensor := describe_tensor(value)) is not None:
        ranges, shape = _size_ranges(expr, tensor.shape or (), spec)
        guard = TensorClassGuard(value, ranges, spec.align)
        described = ArrayClass(
            type(value), tensor.dtype, shape, tensor.layout, tensor.device,
            _is_aligned(tensor.address, spec.align), None, tensor.requires_grad,
        )  # fmt: skip
        rest = tensor.is_conj, tensor.is_neg, tensor.is_allocated, tensor.traits
        dtype = str(tensor.dtype)
    else:
        return None
    c = described
    facts = (ranges, c.layout, str(c.device), spec.align, c.aligned, c.writeable)
    form = f"{class_name(c.type)} {dtype} {facts} {c.requires_grad} {rest}"
    return described, guard, dtype and form


def reject_unusable_array(found: Sourced) -> None:
    value, expr = found
    is_from_jax = package_of(type(value)) in ("jax", "jaxlib")
    if is_from_jax and isinstance(value, sys.modules["jax"].Array):
        raise TypeError(
            f"{expr} is a JAX array without plain data: it was deleted, is being traced, or "
            "holds random keys"
        )


def _is_aligned(address: int | None, align: int | None) -> bool | None:
    return None if align is None else address is not None and address % align == 0


def _size_ranges(
    expr: ExprNodeBase, sizes: tuple[int, ...], spec: Array
) -> tuple[list[tuple[int, int]], tuple[int | range | None, ...]]:
    """The inclusive range of each size, and the shape as a compiler is told it."""
    if spec.shape == "exact":
        return [(size, size) for size in sizes], sizes
    rules = ["any"] * len(sizes) if spec.shape == "rank" else spec.shape
    if len(rules) != len(sizes):
        raise ValueError(f"{expr} has {len(sizes)} axes, but its spec has rules for {len(rules)}")
    ranges: list[tuple[int, int]] = []
    shape: list[int | range | None] = []
    for size, rule in zip(sizes, rules, strict=True):
        if rule == "pow2":
            high = size and min(1 << (size - 1).bit_length(), sys.maxsize)
            low = size and high // 2 + 1
            ranges.append((low, high))
            shape.append(range(low, high + 1))
        else:
            ranges.append((size, size) if rule == "exact" else _ANY_SIZE)
            shape.append(size if rule == "exact" else None)
    return ranges, tuple(shape)
