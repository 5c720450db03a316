"""`x.flat` and `x.flags`: objects that stand for one array, and are only asked about it."""

from collections.abc import Callable

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, GraphValue, NewInstance, Variable
from guardcache.core import AttributeExprNode
from guardcache.sir import Op, ValueKind

_ARRAY = "<array>"  # a field that no attribute is named like
_FLAGS = type(np.empty(0).flags)
_PARTS: dict[str, type] = {"flat": np.flatiter, "flags": _FLAGS}
_FLAG_NAMES = {"c_contiguous", "f_contiguous", "contiguous", "owndata", "writeable", "aligned"}


def attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Read `x.flat`, `x.flags` or `x.flags.name`. None for any other attribute."""
    if name in _PARTS and isinstance(owner, GraphValue) and owner.meta.kind is ValueKind.ARRAY:
        # The real object is made too, as it may be handed to plain Python.
        symbol = trace.graph.python_value(Op.of_attribute(name), owner.symbol)
        return NewInstance(Constant(_PARTS[name]), {_ARRAY: owner}, symbol=symbol)
    if name in _FLAG_NAMES and isinstance(owner, NewInstance) and owner.cls.value is _FLAGS:
        return _flag(trace, owner.fields[_ARRAY], name)
    return None


def _flag(trace: Trace, array: Variable, name: str) -> Variable:
    if array.source is None:
        return ndarrays.apply(trace, ops.read_flag, array, Constant(name))
    flag = AttributeExprNode(AttributeExprNode(array.source, "flags"), name)
    return Constant(trace.assume.truth(flag, flag.eval(trace.frame)))


def _on_the_array(function: Callable[..., object]) -> Callable[..., Variable]:
    def rule(trace: Trace, flat: Variable, /, *args: Variable) -> Variable:
        if not isinstance(flat, NewInstance) or flat.cls.value is not np.flatiter:
            raise Unsupported(f"{trace.describe(flat)} is indexed")
        return ndarrays.apply(trace, function, flat.fields[_ARRAY], *args)

    return rule


FLAT_RULES: dict[object, Callable[..., Variable]] = {
    np.flatiter.__getitem__: _on_the_array(ops.flat_item),
    np.flatiter.__setitem__: _on_the_array(ops.set_flat_item),
}
