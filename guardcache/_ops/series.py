"""Differences, integrals, interpolation and convolution of sampled values."""

from typing import Any

import numpy as np

from guardcache._ops.operands import normalize_axis
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, constant, refuse, replaced
from guardcache.sir import MetaInfo
from guardcache.sir.internal import Operands, Relation, is_array, is_unknown, product


def _diff_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    return Relation.COPY_OR_VIEW if new.shape == old.shape else Relation.COPY


@rule_for("diff", view=_diff_view, normalize=normalize_axis)
def _diff(call: Call, a: Any, n: Any = 1, axis: Any = -1, **ends: Any) -> Any:
    shape = call.shape(a)
    axis, n = call.axis(axis, len(shape)), call.size(constant(n))
    if not n and not is_array(a):
        refuse("with no difference to take, the argument is returned as it is")
    length = shape[axis]
    for end in ends.values() if n else ():  # `prepend` and `append`
        added = call.shape(end) or replaced(shape, axis, 1)
        if not call.same_shape(replaced(added, axis, 1), replaced(shape, axis, 1)):
            refuse("what is added at an end does not match the array")
        length += added[axis]
    return call.result(replaced(shape, axis, call.or_zero(length - n)))


@rule_for("ediff1d")
def _ediff1d(call: Call, ary: Any, /) -> Any:
    return call.result((call.or_zero(product(call.shape(ary)) - 1),))


@rule_for("gradient")
def _gradient(call: Call, f: Any, /, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    shape = call.shape(f)
    axes = call.axes(axis, len(shape))
    if not all(call.sizes.at_least(shape[each], constant(edge_order) + 1) for each in axes):
        refuse("there are too few points for a gradient")
    for spacing, position in zip(spacings, axes, strict=False):
        if call.shape(spacing) and not call.same_shape(call.shape(spacing), (shape[position],)):
            refuse("the coordinates do not match the array")
    call.stand_in_size = 3
    return call.result(shape) if len(axes) == 1 else call.results(*[shape] * len(axes))


@rule_for("trapezoid")
def _trapezoid(call: Call, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    shape = call.shape(y)
    position = call.axis(axis, len(shape))
    points = shape if x is None else call.shape(x)
    if call.shape(dx) or not call.same_shape(
        points, (shape[position],) if len(points) == 1 else shape
    ):
        refuse("the sample points do not match the array")
    return call.result(shape[:position] + shape[position + 1 :])


@rule_for("unwrap")
def _unwrap(call: Call, p: Any, /, *, axis: Any = -1) -> Any:
    constant(axis)
    return call.result(call.shape(p))


@rule_for("interp")
def _interp(call: Call, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if not call.same_shape(call.shape(xp), call.shape(fp)):
        refuse("the points and their values differ in number")
    return call.result(call.shape(x))


@rule_for("polyval")
def _polyval(call: Call, p: Any, x: Any) -> Any:
    if len(call.filled_shape(p)) != 1:
        refuse("the coefficients must be a vector")
    return call.result(call.shape(x))


@rule_for("convolve correlate")
def _convolve(call: Call, a: Any, v: Any, mode: Any = None) -> Any:
    (first,), (second,) = call.shape(a) or (1,), call.shape(v) or (1,)
    if any(not is_unknown(size) and call.sizes.equal(size, 0) for size in (first, second)):
        refuse("an empty array cannot be convolved")
    mode = mode or ("full" if call.op.function is np.convolve else "valid")
    if mode == "full":
        return call.result((first + second - 1,))
    shorter = call.smaller(first, second)
    longer = first + second - shorter
    if mode not in ("same", "valid"):
        refuse("the mode must be 'full', 'same' or 'valid'")
    return call.result((longer if mode == "same" else longer - shorter + 1,))
