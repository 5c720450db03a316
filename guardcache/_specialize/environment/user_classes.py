"""Guarding the user's own classes: their entries, and all that is used without being named."""

import enum
import types
from typing import Any

from guardcache._inspect import kinds
from guardcache._specialize.canonical import class_name, form_of
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import holds_own_code
from guardcache._specialize.ledger import ABSENT, class_entry, class_member
from guardcache._specialize.objects import libraries
from guardcache.core import (
    AttributeExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    TypeExprNode,
)

# Python does without these, so a class that gains one changes what working code does.
_OPTIONAL_METHODS = (
    *("__new__", "__init__", "__getattribute__", "__getattr__", "__setattr__", "__bool__"),
    *("__len__", "__iter__", "__contains__", "__eq__", "__ne__", "__hash__", "__repr__", "__str__"),
    *("__format__", "__reversed__", "__missing__", "__array__"),
)
_OPERATORS = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_BASES_THAT_READ_NO_DATA = {"abc", "collections", "enum", "typing"}


def guard_member(walk: Walk, expr: ExprNodeBase, cls: type, name: str) -> None:
    """Guard an entry that the class has or inherits."""
    source = next(base for base in cls.__mro__ if name in vars(base))
    found, member = class_member(expr, cls, name)
    if code := _generated_code(member):  # only defaults, and factories for them, bring it state
        walk.ledger.same_object(found, member)
        defaults = member.__defaults__, member.__kwdefaults__
        if kinds.is_plain(defaults):
            walk.ledger.note(form_of((code, defaults)))
        else:
            walk.later(found, member)
    elif kinds.is_plain(member) or holds_own_code(walk, member):
        walk.later(found, member)
    elif walk.is_library(source) or _is_inert(walk, member):
        walk.ledger.same_object(found, member)
    else:
        walk.later(found, member)


def _is_inert(walk: Walk, member: object) -> bool:
    """Whether it is a library's accessor, such as a slot or the field of a named tuple."""
    cls = type(member)
    is_accessor = hasattr(cls, "__get__") and not callable(member)
    return is_accessor and cls not in libraries.HOLDERS and walk.is_library(cls)


def guard_own_class(walk: Walk, expr: ExprNodeBase, cls: type) -> None:
    walk.ledger.note(class_name(cls))
    walk.later_fields(expr, cls)
    if not walk.is_library(type(cls)):
        walk.later(TypeExprNode(expr), type(cls))
    if isinstance(cls, enum.EnumType):
        _guard_enum_members(walk, expr, cls)
    for index, base in enumerate(cls.__bases__):  # `super()` finds what a name hides
        if base is not object:
            bases = AttributeExprNode(expr, "__bases__")
            walk.later(ItemExprNode(bases, ConstantExprNode(index)), base)
    for name in _special_methods(cls):
        found, member = class_member(expr, cls, name)
        if class_entry(cls, name) is ABSENT:
            walk.later(found, member)
        elif holds_own_code(walk, member):
            guard_member(walk, expr, cls, name)
        else:
            walk.ledger.same_object(found, member)
    for name in _used_by_library_bases(walk, cls):
        guard_member(walk, expr, cls, name)


def _guard_enum_members(walk: Walk, expr: ExprNodeBase, cls: Any) -> None:
    """Code can reach them by value or by iteration."""
    walk.ledger.note(form_of(dict(cls.__members__)))
    members = AttributeExprNode(expr, "_member_map_")
    for name, member in cls.__members__.items():
        if libraries.state_of_enum_member(member):
            walk.later(ItemExprNode(members, ConstantExprNode(name)), member)


def _special_methods(cls: type) -> list[str]:
    """The names that syntax may call on an instance."""
    names = {
        name
        for base in cls.__mro__[:-1]
        for name, member in list(vars(base).items())
        if type(name) is str and kinds.is_special(name) and _is_method(name, member)
    }
    stems = [stem for stem in _OPERATORS if f"__{stem}__" in names]
    names.update([f"__{form}{stem}__" for stem in stems for form in "ir"])
    return sorted(names.union(_OPTIONAL_METHODS))


def _is_method(name: str, member: object) -> bool:
    if name.startswith(("__annotate", "__subclasshook")) or isinstance(member, _FIELDS):
        return False
    return callable(member) or hasattr(type(member), "__get__")


def _used_by_library_bases(walk: Walk, cls: type) -> list[str]:
    """A library's base class may call any method, and read any setting."""
    bases = list(filter(walk.is_library, cls.__mro__[:-1]))
    reads_data = any(
        kinds.is_python_class(base) and kinds.package_of(base) not in _BASES_THAT_READ_NO_DATA
        for base in bases
    )
    return [
        name
        for name, member in list(vars(cls).items())
        if bases
        and not kinds.is_special(name)
        and (holds_own_code(walk, member) or (reads_data and kinds.is_plain(member)))
    ]


def _generated_code(member: Any) -> types.CodeType | None:
    """The code of a method that `dataclass` made."""
    if not isinstance(member, types.FunctionType):
        return None
    code = getattr(vars(member).get("__wrapped__", member), "__code__", member.__code__)
    return code if code.co_qualname.startswith("__create_fn__") else None
