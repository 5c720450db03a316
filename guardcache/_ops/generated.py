"""The primitives that the executor and the passes put into graphs. No user's call spells them."""

import builtins
from typing import Any, NoReturn

import numpy as np

from guardcache._ops.indexing import basic_index
from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for
from guardcache._ops.operands import OWN_OPERATORS
from guardcache._ops.registry import PRIMITIVES, Operator, Rule
from guardcache._ops.rule import Call
from guardcache.sir import POSITIONS_OF, RESHAPE_LIKE, WRITE_BACK, MetaInfo, Op, Symbol
from guardcache.sir.internal import BUILD, CONSTANT, Primitive, meta_of

ERRORS = {
    name: cls
    for name, cls in vars(builtins).items()
    if type(cls) is type and issubclass(cls, Exception) and cls.__module__ == "builtins"
} | {"LinAlgError": np.linalg.LinAlgError}


def _define(op: Op, rule: Rule) -> Operator:
    PRIMITIVES[op.name] = primitive = Primitive(op.name, rule)
    return OWN_OPERATORS.setdefault(id(op.function), Operator(op, primitive, rule))


def size_of(array: Any, axis: int) -> Any:
    return array.shape[axis]


def _size_of(call: Call, a: Symbol, axis: int) -> MetaInfo:
    return MetaInfo.from_number_type(int, call.shape(a)[axis])


def sum_of(*terms: float) -> float:
    """From Python 3.12 on, a sum of floats is more exact than a chain of additions."""
    return sum(terms)


def scatter(array: Any, index: Any, value: Any) -> Any:
    result = np.copy(array)
    result[index] = value
    return result


def raise_error(name: str, *args: Any, formats: tuple[str, ...] | None = None) -> NoReturn:
    """With `formats`, the arguments are the parts of one f-string."""
    if name not in ERRORS:  # a saved program can give any name
        raise ValueError(f"no built-in exception is named {name!r}")
    raise ERRORS[name](*(args if formats is None else ["".join(map(format, args, formats))]))


RAISE = _define(Op.of_function(raise_error), lambda call, name, *args, formats=None: None)
SIZE_OF = _define(Op.of_function(size_of), _size_of)
SUM_OF = _define(Op.of_function(sum_of), lambda call, *terms: MetaInfo.from_number_type(float))
SCATTER = _define(Op.of_function(scatter), lambda call, a, index, value: a.meta)
_define(RESHAPE_LIKE, lambda call, value, like: MetaInfo(like.meta.shape, value.meta.dtype))
_define(POSITIONS_OF, lambda call, a: MetaInfo(a.meta.shape, np.dtype(np.intp)))
_define(WRITE_BACK, lambda call, a, value: call.mutates.append(a))
_define(BUILD, lambda call, value: None)  # the result is an opaque object
_define(CONSTANT, lambda call, value: MetaInfo.from_number_type(type(value)))


@lowering_for("scatter")
def _lower_scatter(build: Builder, a: Any, index: Any, value: Any) -> Symbol:
    dtype = meta_of(value).dtype if isinstance(value, Symbol) else None
    if dtype is not None and dtype.kind == "c" and build.result.dtype.kind != "c":
        raise NotLoweredError("NumPy warns of a complex value")
    is_scalar = not meta_of(value).ndim if isinstance(value, Symbol) else np.isscalar(value)
    if is_scalar and isinstance(index, Symbol):
        mask = meta_of(index)
        if mask.dtype.kind == "b" and mask.shape == build.result.shape:
            condition = build.tensor(index, mask.dtype)
            return build.call("where", condition, build.tensor(value), build.tensor(a))
    return build.call("scatter", build.tensor(a), basic_index(build, index), build.tensor(value))


@lowering_for("reshape_like")
def _lower_reshape_like(build: Builder, value: Any, like: Any) -> Symbol:
    return build.call("reshape_like", build.tensor(value), build.tensor(like))
