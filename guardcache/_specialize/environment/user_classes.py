"""Guarding the user's own classes: their entries, and all that is used without being named."""

import enum
import types
from typing import Any

from guardcache._inspect import lookup
from guardcache._inspect.kinds import is_plain
from guardcache._inspect.lookup import ABSENT, OPAQUE, find_in_mro
from guardcache._inspect.packages import package_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import class_name, form_of, imported_name
from guardcache._specialize.class_forms import form_of_class
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import holds_user_code
from guardcache._specialize.objects import libraries
from guardcache.core import CallExprNode, ConstantExprNode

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
_BASES_THAT_READ_NO_DATA = {"abc", "collections", "enum", "typing"}


def guard_user_class(walk: Walk, owner: Sourced) -> None:
    cls = owner.value
    # What code can read of it is in the key anyway. The rest tells the classes of a factory apart.
    walk.add_to_key((None if imported_name(cls) else form_of_class(cls)) or class_name(cls))
    walk.queue_fields(owner)
    if not walk.is_library(type(cls)):
        walk.queue(owner.cls())
    if isinstance(cls, enum.EnumType):
        _guard_enum_members(walk, owner)
    for index, base in enumerate(cls.__bases__):  # `super()` finds what a name hides
        if base is not object:
            walk.queue(owner.attribute("__bases__").item(index, base))
    for name in _special_methods(cls):
        member = _member(owner, name)
        if find_in_mro(cls, name) is ABSENT or holds_user_code(walk, member.value):
            guard_member(walk, owner, name)
        else:
            walk.same_object(member)
    for name in _used_by_library_bases(walk, cls):
        guard_member(walk, owner, name)


def guard_member(walk: Walk, owner: Sourced, name: str) -> None:
    """Guard an entry that a class has or inherits, or else that it has none."""
    definer = next((base for base in owner.value.__mro__ if name in vars(base)), None)
    member = _member(owner, name)
    value = member.value
    if definer is None:
        walk.queue(member)
    elif code := _generated_code(value):  # only defaults, and factories for them, bring it state
        walk.same_object(member)
        if is_plain(defaults := (value.__defaults__, value.__kwdefaults__)):
            walk.add_to_key(form_of((code, defaults)))
        else:
            walk.queue(member)
    elif is_plain(value) or holds_user_code(walk, value):
        walk.queue(member)
    elif walk.is_library(definer) or _is_library_accessor(walk, value):
        walk.same_object(member)
    else:
        walk.queue(member)


def _member(owner: Sourced, name: str) -> Sourced:
    """A class's entry, unbound, even if its metaclass intercepts reads."""
    if (member := owner.stored(name)).value is not OPAQUE:
        return member
    read = find_in_mro if _has_entry(owner.value, name) else _has_entry
    source = CallExprNode(read, owner.source, ConstantExprNode(name))
    return Sourced(read(owner.value, name), source)


def _has_entry(cls: type, name: str) -> bool:
    return find_in_mro(cls, name) is not ABSENT


def _is_library_accessor(walk: Walk, member: object) -> bool:
    """Such as a slot, or the field of a named tuple."""
    is_accessor = lookup.is_descriptor(member) and not callable(member)
    cls = type(member)
    return is_accessor and cls not in libraries.WRAPPER_FIELDS and walk.is_library(cls)


def _guard_enum_members(walk: Walk, owner: Sourced) -> None:
    """Code can reach them by value or by iteration."""
    members = dict(owner.value.__members__)
    walk.add_to_key(form_of(members))
    for name, member in members.items():
        if libraries.state_of_enum_member(member):
            walk.queue(owner.attribute("_member_map_").item(name, member))


def _special_methods(cls: type) -> list[str]:
    """The names that syntax may call on an instance."""
    names = {
        name
        for base in cls.__mro__[:-1]
        for name, member in list(vars(base).items())
        if type(name) is str and lookup.is_special(name) and _is_method(name, member)
    }
    stems = [stem for stem in _OPERATORS if f"__{stem}__" in names]
    names.update([f"__{form}{stem}__" for stem in stems for form in "ir"])
    return sorted(names.union(_OPTIONAL_METHODS))


def _is_method(name: str, member: object) -> bool:
    if name.startswith(("__annotate", "__subclasshook")) or isinstance(member, lookup.ACCESSORS):
        return False
    return callable(member) or lookup.is_descriptor(member)


def _used_by_library_bases(walk: Walk, cls: type) -> list[str]:
    """A library's base class may call any method, and read any setting."""
    bases = list(filter(walk.is_library, cls.__mro__[:-1]))
    reads_data = any(
        lookup.is_python_class(base) and package_of(base) not in _BASES_THAT_READ_NO_DATA
        for base in bases
    )
    return [
        name
        for name, member in list(vars(cls).items())
        if bases
        and not lookup.is_special(name)
        and (holds_user_code(walk, member) or (reads_data and is_plain(member)))
    ]


def _generated_code(member: Any) -> types.CodeType | None:
    """The code of a method that `dataclass` made."""
    if not isinstance(member, types.FunctionType):
        return None
    code = getattr(vars(member).get("__wrapped__", member), "__code__", member.__code__)
    return code if code.co_qualname.startswith("__create_fn__") else None
