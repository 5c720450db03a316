"""Guarding a namespace as a whole, of which code may read any attribute through a local variable.

Bytecode shows the name of such an attribute but not its owner. So each module, class or object that
is guarded as a whole, but not with all that it holds, gets a guard for each *loose name* it has.
"""

import types
from collections.abc import Iterable
from typing import Any

from guardcache._inspect import kinds
from guardcache._inspect.usage import Step
from guardcache._specialize.canonical import class_name, form_of
from guardcache._specialize.environment.paths import take_step
from guardcache._specialize.environment.user_classes import guard_member, guard_own_class
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import holds_own_code
from guardcache._specialize.ledger import ABSENT, OPAQUE, class_entry, class_member, stored
from guardcache.core import (
    AttributeExprNode,
    Dispatcher,
    ExprNodeBase,
    LengthMatchGuard,
    StoredAttributeExprNode,
    TypeExprNode,
)

_NAMES_OF_CLASS = ("__name__", "__qualname__")  # which are not among its entries


def guard_namespace(walk: Walk, expr: ExprNodeBase, owner: Any) -> None:
    if isinstance(owner, types.ModuleType):
        walk.ledger.note(form_of(owner))
    elif walk.is_library(owner):
        walk.ledger.note(form_of(owner) or (None if "<locals>" in owner.__qualname__ else ""))
        walk.ledger.note(class_name(owner))
    elif not kinds.is_python_class(owner):  # from an extension, of whose code nothing is known
        walk.ledger.note(class_name(owner))
    else:
        guard_own_class(walk, expr, owner)
    if not isinstance(owner, type) or kinds.is_python_class(owner):  # else nothing can be set on it
        walk.leave_open(expr, owner)


def guard_loose_names(walk: Walk, expr: ExprNodeBase, owner: Any, guarded: set[str]) -> None:
    """Guard those that are not in `guarded` yet, and add them to it."""
    if isinstance(owner, type):
        names, guard = _names_for_class(walk, owner), _guard_on_class
    elif isinstance(owner, types.ModuleType):
        names, guard = _names_for_module(walk, owner), _guard_on_module
    else:
        names, guard = _names_for_object(walk, owner), _guard_on_object
    if _is_read_by_any_name(walk, owner):
        names.update(name for name in list(vars(owner)) if not kinds.is_special(name))
        if "__dict__" not in guarded:
            count = LengthMatchGuard(len(vars(owner)))
            walk.ledger.check(count, AttributeExprNode(expr, "__dict__"), "")
            guarded.add("__dict__")
    for name in sorted(names - guarded):
        guarded.add(name)
        guard(walk, expr, owner, name)


def _is_read_by_any_name(walk: Walk, owner: object) -> bool:
    if not walk.is_reflective and walk.loose_names.isdisjoint(("__dict__", "__getattribute__")):
        return False
    if isinstance(owner, types.FunctionType):
        return not all(map(kinds.is_special, list(vars(owner))))
    return isinstance(owner, type | types.ModuleType) and not walk.is_library(owner)


def _among(walk: Walk, members: Iterable[str]) -> set[str]:
    return walk.loose_names.intersection(list(members))


def _ordinary(names: Iterable[str]) -> set[str]:
    return {name for name in names if not kinds.is_special(name)}


def _names_for_class(walk: Walk, cls: type) -> set[str]:
    names = {name for base in cls.__mro__ for name in _among(walk, vars(base))}
    names = {n for n in names if not kinds.is_special(n) or kinds.is_plain(class_entry(cls, n))}
    for name in _ordinary(walk.mentioned_names.intersection(list(vars(cls)))):
        if hasattr(type(vars(cls).get(name)), "__set__"):  # assigning to it runs code
            names.add(name)
    names |= walk.loose_names.intersection(_NAMES_OF_CLASS)
    has_fallback = holds_own_code(walk, class_entry(cls, "__getattr__"))
    return names | _ordinary(walk.loose_names if has_fallback else walk.optional_names)


def _guard_on_class(walk: Walk, expr: ExprNodeBase, cls: Any, name: str, /) -> None:
    if name in _NAMES_OF_CLASS:
        walk.later(AttributeExprNode(expr, name), getattr(cls, name))
    elif class_entry(cls, name) is not ABSENT:
        guard_member(walk, expr, cls, name)
    else:
        walk.later(*class_member(expr, cls, name))


def _names_for_module(walk: Walk, module: types.ModuleType) -> set[str]:
    expected = walk.optional_names if walk.is_library(module) else walk.loose_names
    return _among(walk, kinds.namespace_of(module)) | _ordinary(expected)


def _guard_on_module(walk: Walk, expr: ExprNodeBase, module: Any, name: str, /) -> None:
    members = kinds.namespace_of(module)
    if name not in members and walk.is_library(module):  # asking for it could import or warn
        _guard_absence(walk, expr, module, name)
    elif reached := take_step(walk.ledger, expr, module, Step(True, name)):
        walk.later(*reached)
    elif "__getattr__" in members:  # which gives a new object each time
        walk.later(StoredAttributeExprNode(expr, "__getattr__"), members["__getattr__"])


def _names_for_object(walk: Walk, owner: object) -> set[str]:
    names = _among(walk, kinds.namespace_of(owner))
    for base in filter(kinds.is_python_class, type(owner).__mro__):
        names |= _ordinary(_among(walk, vars(base)))
    if isinstance(owner, Dispatcher):
        names.discard("resolve")
    return names | _ordinary(walk.optional_names)


def _guard_on_object(walk: Walk, expr: ExprNodeBase, owner: Any, name: str, /) -> None:
    cls = type(owner)
    inherited = class_entry(cls, name)
    if isinstance(inherited, types.MemberDescriptorType):
        walk.later(AttributeExprNode(expr, name), getattr(owner, name, ABSENT))
    elif name in kinds.namespace_of(owner):
        held = stored(owner, name)
        if held is OPAQUE:
            walk.follow_path(expr, owner, (Step(True, name),))
        else:
            walk.later(StoredAttributeExprNode(expr, name), held)
    else:
        # Any other descriptor may store what it gives, and that is no change.
        if isinstance(inherited, types.FunctionType) or not hasattr(type(inherited), "__get__"):
            _guard_absence(walk, expr, owner, name)
        if inherited is not ABSENT and kinds.is_python_class(cls):
            guard_member(walk, TypeExprNode(expr), cls, name)


def _guard_absence(walk: Walk, expr: ExprNodeBase, owner: object, name: str) -> None:
    if stored(owner, name) is ABSENT:
        walk.ledger.absent(StoredAttributeExprNode(expr, name))
