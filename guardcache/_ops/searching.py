"""Sorting, searching and sets."""

from typing import Any

import numpy as np

from guardcache._ops.lowering import Builder, as_booleans, lowering_for
from guardcache._ops.operands import normalize_axis
from guardcache._ops.reductions import along
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, Shape, constant, describe, refuse, replaced
from guardcache.sir import MetaInfo, Symbol, SymbolicSize


@rule_for("sort argsort", methods="argsort", normalize=normalize_axis)
def _sorted(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return call.result(along(call, a, axis))


@rule_for(methods="sort=sort_in_place", mutates=True, normalize=normalize_axis)
def _sort(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    call.axis(axis, len(call.shape(a)))
    call.example()


@rule_for("partition argpartition", methods="argpartition")
def _partitioned(call: Call, a: Any, kth: Any, axis: Any = -1) -> MetaInfo:
    shape = along(call, a, axis)
    call.size_list(kth)
    return describe(call.probe(a, 0, axis), shape)


@rule_for("lexsort")
def _lexsort(call: Call, keys: Any, /) -> MetaInfo:
    shape = call.filled_shape(keys)
    if len(shape) < 2:
        refuse("each key must be an array")
    return describe(call.example(), shape[1:])


@rule_for("searchsorted", methods="searchsorted")
def _searchsorted(call: Call, a: Any, v: Any, side: Any = "left") -> Any:
    call.shape(a)
    return call.result(call.shape(v))


@rule_for("digitize")
def _digitize(call: Call, x: Any, bins: Any, right: Any = False) -> Any:
    call.shape(bins)
    return call.result(call.shape(x))


@rule_for("isin")
def _isin(call: Call, element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    call.shape(test_elements)
    return call.result(call.shape(element))


@rule_for("nonzero", methods="nonzero")
def _nonzero(call: Call, a: Any, /) -> tuple[MetaInfo, ...]:
    count = call.unknown("nonzero", a)
    return tuple(describe(example, (count,)) for example in call.example())


@rule_for("where", layout="K")
def _where(call: Call, condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if len(call.args) == 1:
        return _nonzero(call, condition)
    return call.result(call.broadcast(*map(call.shape, call.args)))


@lowering_for("where")
def _lower_where(build: Builder, condition: Any, x: Any, y: Any) -> Symbol:
    return build.call("where", as_booleans(build, condition), build.tensor(x), build.tensor(y))


@rule_for("flatnonzero unique_values")
def _some_items(call: Call, a: Any, /) -> Any:
    call.shape(a)
    return call.result(
        (call.unknown("nonzero" if call.op.function is np.flatnonzero else "unique", a),)
    )


@rule_for("argwhere")
def _argwhere(call: Call, a: Any, /) -> Any:
    return call.result((call.unknown("nonzero", a), len(call.shape(a))))


@rule_for("union1d intersect1d setxor1d setdiff1d extract")
def _some_of_two(call: Call, first: Any, second: Any, /) -> Any:
    call.shape(first), call.shape(second)
    return call.result((SymbolicSize.unknown(),))


@rule_for("compress")
def _compress(call: Call, condition: Any, a: Any, axis: Any = None) -> Any:
    call.shape(condition)
    shape = along(call, a, axis)
    return call.result(replaced(shape, call.axis(axis or 0, len(shape)), SymbolicSize.unknown()))


@rule_for("unique")
def _unique(
    call: Call,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    count = SymbolicSize.unknown()
    shape = call.shape(ar)
    if constant(axis) is None:
        shapes: list[Shape] = [(count,)]
        inverse = shape
    else:
        position = call.axis(axis, len(shape))
        shapes, inverse = [replaced(shape, position, count)], (shape[position],)
    extras = ((return_index, (count,)), (return_inverse, inverse), (return_counts, (count,)))
    shapes += [extra for is_wanted, extra in extras if constant(is_wanted)]
    return call.results(*shapes) if len(shapes) > 1 else call.result(shapes[0])
