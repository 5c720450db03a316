"""What a lowering works with. A lowering rewrites one primitive for one kind of backend.

It takes a builder and then, by name, the operands that it can honour. A statement in which any
other operand is not at its default runs as it was written.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from guardcache._ops.operands import parameters_of
from guardcache._ops.registry import PRIMITIVES, RuleT
from guardcache.sir import MetaInfo, Statement, Symbol
from guardcache.sir.internal import Operands, Primitive, meta_of, symbols_in


class NotLoweredError(Exception):
    """The statement has to run in NumPy. The message says why."""


class Builder(Protocol):
    """Writes the calls of a tensor framework. `backends/_offload/builder.py` has the details."""

    primitive: Primitive
    result: MetaInfo

    def call(self, name: str, /, *args: Any) -> Symbol: ...
    def tensor(self, operand: Any, dtype: np.dtype[Any] | None = None) -> Symbol: ...
    def sizes(self, structure: Any) -> Any: ...


def lowering_for(names: str, backend: str = "offload") -> Callable[[RuleT], RuleT]:
    """Give these primitives a lowering. "offload" stands for every tensor framework."""

    def decorate(lowering: RuleT) -> RuleT:
        for name in names.split():
            PRIMITIVES[name].lowerings[backend] = lowering
        return lowering

    return decorate


def apply_lowering(
    backend: str, builder: object, statement: Statement, operands: Operands | None = None
) -> Any:
    """`operands` are the statement's, unless the backend has put its own values into them."""
    primitive, operands = statement.primitive, operands or statement.operands
    lowering = primitive.lowerings[backend]
    honoured, defaults = parameters_of(lowering)[0], parameters_of(primitive.rule)[2]
    for name in operands.keys() - honoured:
        value, default = operands.pop(name), defaults.get(name, NotImplemented)
        if type(value) is not type(default) or value != default:
            raise NotLoweredError("only the plain call is lowered")
    return lowering(builder, **operands)


def require_array(operand: Any, *, kinds: str = "biufc") -> MetaInfo:
    """The meta of an operand that has to be an array with at least one axis."""
    if not isinstance(operand, Symbol) or not meta_of(operand).ndim:
        raise NotLoweredError("an operand is a scalar or a sequence")
    if meta_of(operand).dtype.kind not in kinds:
        raise NotLoweredError(f"it is not lowered for {meta_of(operand).dtype.name}")
    return meta_of(operand)


def require_constant(value: Any) -> Any:
    if symbols_in(value):
        raise NotLoweredError("an option is not a constant")
    return value


def as_booleans(build: Builder, a: Any) -> Symbol:
    if isinstance(a, Symbol) and meta_of(a).dtype.kind == "c":
        raise NotLoweredError("it is not lowered for complex numbers")
    return build.tensor(a, np.dtype(bool))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype with this kind and size that frameworks know: `long long` becomes `int64`."""
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")
