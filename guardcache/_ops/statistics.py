"""Averages, quantiles, covariances and histograms."""

from typing import Any

import numpy as np

from guardcache._ops.reductions import reduced
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, constant, describe, describe_each, refuse, stand_in
from guardcache.sir import MetaInfo, Size, SymbolicSize
from guardcache.sir.internal import is_array, is_unknown


@rule_for("median")
def _median(call: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return call.result(reduced(call, a, axis, keepdims, needs_items=True))


@rule_for("percentile quantile")
def _quantile(
    call: Call, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    call.filled_shape(a)
    shape = call.shape(q) + reduced(call, a, axis, keepdims)
    result = describe(call.example(), shape)
    # A lone result that is NaN is an item of `a`, and keeps its dtype.
    dtype = np.asarray(stand_in(a)).dtype
    if not result.shape and dtype.kind == "f" and result.dtype.type is not dtype.type:
        refuse("the result's dtype depends on whether the array holds a NaN")
    return result


@rule_for("average")
def _average(
    call: Call,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Any:
    if weights is not None:
        if constant(returned):
            refuse("the type of the sum of the weights depends on their shape")
        shape, weighted = call.shape(a), call.shape(weights)
        if len(weighted) != len(shape):
            shape = tuple(shape[position] for position in call.axes(axis, len(shape)))
        if not call.same_shape(weighted, shape):
            refuse("the weights do not match the array")
    shape = reduced(call, a, axis, keepdims, needs_items=True)
    return call.results(shape, shape) if constant(returned) else call.result(shape)


def _variables(call: Call, observations: Any, rowvar: Any) -> tuple[Size, Size]:
    """How many variables there are, and how many observations of each."""
    shape = call.shape(observations)
    if len(shape) == 1:
        return 1, shape[0]
    rows, columns = shape
    if not all(call.sizes.at_least(size, 2) for size in shape):
        refuse("a matrix of observations needs two rows and two columns")
    return (rows, columns) if constant(rowvar) else (columns, rows)


@rule_for("cov corrcoef")
def _cov(
    call: Call,
    m: Any,
    /,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    constant((bias, ddof, dtype))
    count, observed = _variables(call, m, rowvar)
    if y is not None:
        more, also_observed = _variables(call, y, rowvar)
        if not call.same_size(observed, also_observed):
            refuse("the variables differ in their number of observations")
        count += more
    call.stand_in_size = 2  # the result for one variable is squeezed
    return call.result(() if count == 1 else (count, count))


@rule_for("histogram")
def _histogram(
    call: Call, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    shape = call.shape(a)
    if weights is not None and not call.same_shape(call.shape(weights), shape):
        refuse("the weights do not match the array")
    count: Size
    if isinstance(bins, str):
        count = SymbolicSize.unknown()
    elif call.shape(bins):
        count = call.filled_shape(bins)[0] - 1
        call.aliases += filter(is_array, [bins])
    else:
        count, bins = call.count(bins), 1
        if not is_unknown(count) and not call.sizes.at_least(count, 1):
            refuse("there must be at least one bin")
    # An empty range is widened by a Python float, which would promote integer bounds.
    limits = None if range is None else tuple(map(stand_in, range, (0, 1)))
    example = call.probe(a, bins, limits, constant(density), weights)
    return describe_each(example, [(count,), (count + 1,)])


@rule_for("bincount")
def _bincount(call: Call, x: Any, /, weights: Any = None, minlength: Any = 0) -> MetaInfo:
    call.shape(x), call.count(minlength)
    if weights is not None and not call.same_shape(call.filled_shape(x), call.shape(weights)):
        refuse("the weights do not match the array")
    return describe(call.probe(x, weights), (SymbolicSize.unknown(),))
