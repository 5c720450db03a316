"""The classifier of `specialize`, limited to what a program that is watched cannot notice.

It accepts every argument and keeps none alive. Neither making, checking nor explaining its guards
runs code of the user's: a value is only looked at once its exact type has passed.
"""

import enum
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from guardcache._inspect.lookup import is_one_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.classifier import Classifier
from guardcache.core import (
    ArrayClassGuard,
    DummyGuardNode,
    GuardNode,
    GuardNodeBase,
    LengthMatchGuard,
    LocalVarExprNode,
    TypeMatchGuard,
)
from guardcache.frameworks import describe_tensor

_MAX_GUARDS = 256
_MAX_DEPTH = 3
_MAX_ITEMS = 16
_MAX_LABEL_LENGTH = 256  # longer text is data, which a guard on its value would keep alive

_SAFE_TYPES = (str, bytes, bool, np.bool_, types.FunctionType, type, np.ufunc)
_TENSOR_PACKAGES = ("torch", "paddle", "jax", "jaxlib")


def chain_for(arguments: Mapping[str, Any]) -> list[GuardNodeBase]:
    """The chain that passes calls whose arguments are of the same classes as these."""
    share = _MAX_GUARDS // max(len(arguments), 1)
    chain: list[GuardNodeBase] = []
    for name, value in arguments.items():
        classifier = Classifier()
        _classify(classifier, Sourced(value, LocalVarExprNode(name)), share, 0)
        chain += [GuardNode(guard, [source]) for guard, source in classifier.checks[:share]]
    return chain or [DummyGuardNode()]


def _classify(classifier: Classifier, found: Sourced, max_guards: int, depth: int) -> None:
    value, cls = found.value, type(found.value)
    if cls is np.ndarray or _is_tensor(value):
        classifier.by_kind(found, None)
        return
    if issubclass(cls, np.ndarray):  # whose attributes may be properties
        shape = vars(np.ndarray)["shape"].__get__(value)
        classifier.add(ArrayClassGuard(value, [(size, size) for size in shape]), found, "")
        return
    classifier.add(TypeMatchGuard(cls), found, "")
    if is_one_of(cls, (str, bytes)) and len(value) > _MAX_LABEL_LENGTH:
        classifier.add(LengthMatchGuard(len(value)), found, "")
    elif is_one_of(cls, _SAFE_TYPES) or issubclass(cls, np.dtype):
        classifier.by_kind(found, None)
    elif type.__subclasscheck__(enum.Enum, cls):
        if type((name := found.stored("_name_")).value) is str:
            classifier.by_kind(name, None)
    elif is_one_of(cls, (tuple, list, dict)):
        classifier.add(LengthMatchGuard(len(value)), found, "")
        if depth < _MAX_DEPTH and len(value) <= _MAX_ITEMS:
            for key, item in list(value.items() if cls is dict else enumerate(value)):
                if is_one_of(type(key), (str, int)) and len(classifier.checks) < max_guards:
                    _classify(classifier, found.item(key, item), max_guards, depth + 1)


def _is_tensor(value: object) -> bool:
    module = vars(type)["__module__"].__get__(type(value))
    if type(module) is not str or module.partition(".")[0] not in _TENSOR_PACKAGES:
        return False
    return (tensor := describe_tensor(value)) is not None and tensor.shape is not None
