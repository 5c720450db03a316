"""Fourier transforms."""

from typing import Any

import numpy as np

from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, Shape, constant, describe, refuse, replaced, stand_in
from guardcache.sir import MetaInfo
from guardcache.sir.internal import is_unknown


def _transformed(call: Call, a: Any, lengths: Any, axes: Any) -> Shape:
    """The shape of the result. `lengths` has the points along each of `axes`, or is None."""
    shape = call.shape(a)
    positions = call.axes(axes, len(shape))
    name = call.op.name.removeprefix("np.fft.")
    if lengths is None:
        points = [shape[position] for position in positions]
        if name.startswith(("irfft", "hfft")):
            points[-1] = 2 * (points[-1] - 1)
    else:
        points = list(call.new_shape(lengths))
    if not points or not all(is_unknown(n) or call.sizes.at_least(n, 1) for n in points):
        refuse("there are no points to transform")
    if name.startswith(("rfft", "ihfft")):
        points[-1] = points[-1] // 2 + 1
    for position, size in zip(positions, points, strict=True):
        shape = replaced(shape, position, size)
    call.stand_in_size = 2
    return shape


@rule_for("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft")
def _fft(call: Call, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> MetaInfo:
    shape = _transformed(call, a, None if n is None else (n,), (axis,))
    return describe(call.probe(a, None, axis, norm), shape)


@rule_for("fft.fftn fft.ifftn fft.rfftn fft.irfftn")
def _fftn(call: Call, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> MetaInfo:
    if s is not None and axes is None:
        refuse("`s` needs `axes`")
    shape = _transformed(call, a, s, axes)
    return describe(call.probe(a, None, axes, norm), shape)


@rule_for("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2")
def _fft2(call: Call, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> MetaInfo:
    return _fftn(call, a, s, axes, norm)


@rule_for("fft.fftshift fft.ifftshift")
def _fftshift(call: Call, x: Any, axes: Any = None) -> Any:
    constant(axes)
    return call.result(call.shape(x))


@rule_for("fft.fftfreq fft.rfftfreq")
def _fftfreq(call: Call, n: Any, d: Any = 1.0) -> MetaInfo:
    count = call.range_length(call.size(n))
    if not call.sizes.at_least(count, 1) or call.shape(d):
        refuse("there must be points, with a scalar spacing")
    is_real = call.op.function is np.fft.rfftfreq
    return describe(call.probe(type(stand_in(n))(2), d), (count // 2 + 1 if is_real else count,))
