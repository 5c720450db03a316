"""Guarding a module or a class as a whole.

Code may read any attribute of it through a local variable, so it gets a guard for each attribute
name that such code has. These are the *loose names*.
"""

import enum
import types
from typing import Any

from guardcache._specialize import kinds, libraries
from guardcache._specialize.forms import class_name, form_of
from guardcache._specialize.ledger import OPAQUE, Part, class_entry, stored
from guardcache._specialize.reads import Step
from guardcache._specialize.walk import Walk
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    LengthMatchGuard,
    StoredAttributeExprNode,
    TypeExprNode,
)


def guard_namespace(walk: Walk, expr: ExprNodeBase, owner: Any) -> None:
    is_library = walk.is_library(owner)
    if isinstance(owner, types.ModuleType):
        walk.ledger.note(form_of(owner))
    elif is_library:
        walk.ledger.note(form_of(owner) or (None if "<locals>" in owner.__qualname__ else ""))
        walk.ledger.note(class_name(owner))
        return
    else:
        walk.ledger.note(class_name(owner))
        if not walk.is_library(type(owner)):
            walk.later(TypeExprNode(expr), type(owner))
        if isinstance(owner, enum.EnumType):
            walk.ledger.note(form_of(dict(owner.__members__)))
        for index, base in enumerate(owner.__bases__):  # `super()` finds what a name hides
            if base is not object:
                bases = AttributeExprNode(expr, "__bases__")
                walk.later(ItemExprNode(bases, ConstantExprNode(index)), base)
        # Syntax calls special methods unnamed, and a library's base class may call any.
        has_library_base = any(map(walk.is_library, owner.__mro__[:-1]))
        for name, member in list(vars(owner).items()):
            if (has_library_base or kinds.is_special(name)) and _is_written_method(walk, member):
                walk.later(*_member(expr, owner, name))
    walk.leave_open(expr, owner)


def _is_written_method(walk: Walk, member: object) -> bool:
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    if not isinstance(function, types.FunctionType) or walk.is_library(function):
        return False
    return function.__code__.co_name != "__annotate__" and not (
        function.__code__.co_qualname.startswith("__create_fn__")  # made by `dataclass`
    )


def guard_loose_names(walk: Walk, expr: ExprNodeBase, owner: Any, guarded: set[str]) -> None:
    """Guard the attributes of `owner` that code may read through a local variable."""
    is_class, is_module = isinstance(owner, type), isinstance(owner, types.ModuleType)
    is_own = (is_class or is_module) and not walk.is_library(owner)
    members = dict(vars(owner) if is_class else kinds.namespace_of(owner))
    names = set(walk.loose_names)
    if is_own and (walk.is_reflective or "__dict__" in names):
        names.update(members)
        if "__dict__" not in guarded:
            guarded.add("__dict__")
            count = LengthMatchGuard(len(members))
            walk.ledger.check(count, AttributeExprNode(expr, "__dict__"), "")
    for name in sorted(name for name in names - guarded if not kinds.is_special(name)):
        guarded.add(name)
        if is_class:
            _guard_member(walk, expr, owner, name)
        elif is_own or name in members:
            walk.follow_path(expr, owner, (Step(True, name),))


def _guard_member(walk: Walk, expr: ExprNodeBase, cls: type, name: str) -> None:
    source = next((base for base in cls.__mro__ if name in vars(base)), None)
    if source is None:
        return
    found, member = _member(expr, cls, name)
    is_accessor = hasattr(type(member), "__get__") and not callable(member)
    is_inert = (
        is_accessor and type(member) not in libraries.HOLDERS and walk.is_library(type(member))
    )
    if is_inert or walk.is_library(source):
        walk.ledger.same_object(found, member)
    else:
        walk.later(found, member)


def _member(expr: ExprNodeBase, cls: type, name: str) -> Part:
    """A class's entry, unbound, even if its metaclass intercepts reads."""
    if (member := stored(cls, name)) is not OPAQUE:
        return StoredAttributeExprNode(expr, name), member
    return CallExprNode(class_entry, expr, ConstantExprNode(name)), class_entry(cls, name)
