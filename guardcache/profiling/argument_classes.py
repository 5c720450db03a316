"""Guards for the class of any call, close to those of `specialize`.

They accept every argument, and neither making, checking nor explaining them runs code of the
user's: a value is only looked at once its exact type has passed.
"""

import enum
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from guardcache.core import (
    ArrayClassGuard,
    ConstantExprNode,
    DummyGuardNode,
    ExprNodeBase,
    GuardBase,
    GuardNode,
    GuardNodeBase,
    IdMatchGuard,
    ItemExprNode,
    LengthMatchGuard,
    LocalVarExprNode,
    StoredAttributeExprNode,
    TensorClassGuard,
    TypeMatchGuard,
    ValueMatchGuard,
)
from guardcache.frameworks import describe_tensor

_MAX_GUARDS = 256
_MAX_DEPTH = 3
_MAX_ITEMS = 16
_MAX_LABEL_LENGTH = 256

_TENSOR_PACKAGES = ("torch", "paddle", "jax", "jaxlib")

_Checks = Iterator[tuple[GuardBase, ExprNodeBase]]


def chain_for(arguments: Mapping[str, Any]) -> list[GuardNodeBase]:
    """The chain that passes calls whose arguments are of the same classes as these."""
    share = _MAX_GUARDS // max(len(arguments), 1)
    chain: list[GuardNodeBase] = [
        GuardNode(guard, [expr])
        for name, value in arguments.items()
        for guard, expr in itertools.islice(_checks(LocalVarExprNode(name), value, 0), share)
    ]
    return chain or [DummyGuardNode()]


def _checks(expr: ExprNodeBase, value: Any, depth: int) -> _Checks:
    cls = type(value)
    if (array_guard := _array_guard(value)) is not None:
        yield array_guard, expr
        return
    yield TypeMatchGuard(cls), expr
    if cls is str or cls is bytes:
        if len(value) <= _MAX_LABEL_LENGTH:
            yield ValueMatchGuard(value), expr
        else:  # data, which the guard would keep alive
            yield LengthMatchGuard(len(value)), expr
    elif cls is bool or cls is np.bool_ or issubclass(cls, np.dtype):
        yield ValueMatchGuard(value), expr
    elif cls is types.FunctionType or cls is type or cls is np.ufunc:
        yield IdMatchGuard(value), expr
    elif type.__subclasscheck__(enum.Enum, cls):
        name = object.__getattribute__(value, "__dict__").get("_name_")
        if type(name) is str:
            yield ValueMatchGuard(name), StoredAttributeExprNode(expr, "_name_")
    elif cls is tuple or cls is list or cls is dict:
        yield LengthMatchGuard(len(value)), expr
        if depth < _MAX_DEPTH and len(value) <= _MAX_ITEMS:
            for key, item in list(value.items() if cls is dict else enumerate(value)):
                if type(key) is str or type(key) is int:
                    place = ItemExprNode(expr, ConstantExprNode(key))
                    yield from _checks(place, item, depth + 1)


def _array_guard(value: Any) -> GuardBase | None:
    cls = type(value)
    if issubclass(cls, np.ndarray):
        shape = vars(np.ndarray)["shape"].__get__(value)  # a subclass may have a property
        return ArrayClassGuard(value, [(size, size) for size in shape])
    module = vars(type)["__module__"].__get__(cls)
    if type(module) is str and module.partition(".")[0] in _TENSOR_PACKAGES:
        tensor = describe_tensor(value)
        if tensor is not None and tensor.shape is not None:
            return TensorClassGuard(value, [(size, size) for size in tensor.shape])
    return None
