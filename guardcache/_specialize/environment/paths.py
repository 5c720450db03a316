"""Following a path such as `config.sizes[0]`, with a check for each step that it relies on."""

import collections
import enum
import functools
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from guardcache._inspect import kinds
from guardcache._inspect.usage import Step
from guardcache._specialize.ledger import ABSENT, OPAQUE, Ledger, Part, class_entry, stored
from guardcache.core import (
    AttributeExprNode,
    ConstantExprNode,
    Dispatcher,
    ExprNodeBase,
    ItemExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
)

COLLECTIONS = (tuple, list, set, frozenset, collections.deque, collections.UserList, Mapping)
_INDIVISIBLE = (*COLLECTIONS, np.ndarray, enum.Enum, super, Dispatcher)


def take_step(ledger: Ledger, expr: ExprNodeBase, owner: Any, step: Step) -> Part | None:
    """Where the step leads, or None if only the whole of `owner` can answer for it."""
    if owner is ABSENT:
        return None
    if step.is_attribute:
        return _attribute(ledger, expr, owner, str(step.key))
    if type(owner) is dict:
        item = owner.get(step.key, ABSENT)
    elif (type(owner) is list or type(owner) is tuple) and type(step.key) is int:
        item = owner[step.key] if -len(owner) <= step.key < len(owner) else ABSENT
    else:
        return None
    ledger.same_type(expr, owner)
    return ItemExprNode(expr, ConstantExprNode(step.key)), item


def _attribute(ledger: Ledger, expr: ExprNodeBase, owner: Any, name: str) -> Part | None:
    cls = type(owner)
    if issubclass(cls, _INDIVISIBLE) or kinds.is_plain(owner) or kinds.is_bound(owner):
        return None
    if name == "__dict__" or (isinstance(owner, enum.EnumType) and name in owner.__members__):
        return None
    inherited = class_entry(cls, name)
    if isinstance(owner, types.ModuleType) or isinstance(inherited, functools.cached_property):
        getattr(owner, name, None)  # the first read may store it
    own = stored(owner, name)
    is_stored = own is not ABSENT and own is not OPAQUE
    if is_stored and (not isinstance(owner, type) or _binds_nothing(own)):
        ledger.same_object(expr, owner)
        return StoredAttributeExprNode(expr, name), own
    if own is ABSENT and (inherited is not ABSENT or not _has_fallback(owner)):
        ledger.same_object(expr, owner)
        if inherited is ABSENT and not kinds.is_python_class(cls):  # which cannot gain it
            return StoredAttributeExprNode(expr, name), ABSENT
        ledger.absent(StoredAttributeExprNode(expr, name))
        if not hasattr(type(inherited), "__get__"):
            return StoredAttributeExprNode(TypeExprNode(expr), name), inherited
    if _is_method(own if is_stored else inherited):
        return None
    # Every hit has to ask for it, which tells nothing if it is a new object each time.
    value = getattr(owner, name, ABSENT)
    if not kinds.is_plain(value) and getattr(owner, name, ABSENT) is not value:
        return None
    ledger.same_object(expr, owner)
    return AttributeExprNode(expr, name), value


def _has_fallback(owner: object) -> bool:
    if isinstance(owner, types.ModuleType) and "__getattr__" in kinds.namespace_of(owner):
        return True
    return class_entry(type(owner), "__getattr__") is not ABSENT


def _binds_nothing(entry: object) -> bool:
    """Whether reading this entry from its class hands the class to no code."""
    is_function = isinstance(entry, types.FunctionType | staticmethod | Dispatcher)
    return is_function or not hasattr(type(entry), "__get__")


def _is_method(entry: object) -> bool:
    """Whether a class's entry hands the object to a method, or to a getter that can be followed."""
    if isinstance(entry, property):
        return not kinds.is_installed(entry.fget)
    is_bindable = hasattr(type(entry), "__get__")
    return is_bindable and (callable(entry) or isinstance(entry, classmethod))
