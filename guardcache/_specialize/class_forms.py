"""The form of a class. Its name is not enough, since a factory gives one name to many."""

import inspect
import types
from typing import Any

from guardcache._inspect.kinds import is_bound, is_code
from guardcache._inspect.lookup import class_dict, is_descriptor, is_python_class, is_special
from guardcache._inspect.packages import is_installed
from guardcache._specialize.canonical import class_name, digest, form_of, imported_name, join

_MAX_PARTS = 10_000
_BOOKKEEPING = ("_abc_impl",)
_WRAPPED: dict[type, str] = {property: "fget", staticmethod: "__func__", classmethod: "__func__"}


def form_of_class(cls: type) -> str | None:
    """A library's class by its name, and any other also by its bases, fields and constants.

    If its name does not lead to it, then all that it holds must have a form, closures included.
    """
    forms: list[str | None] = []
    numbers: dict[int, tuple[int, object]] = {}
    pending: list[tuple[Any, bool]] = [(cls, False)]  # with whether it needs a form
    while pending and len(forms) < _MAX_PARTS:
        part, is_needed = pending.pop()
        kind = type(part)
        if kind in (tuple, list, dict, types.FunctionType) or issubclass(kind, type):
            is_new = id(part) not in numbers
            forms.append(f"{kind.__name__} {numbers.setdefault(id(part), (len(numbers), part))[0]}")
            if is_new:
                parts, is_needed = _parts_of(part, is_needed)
                forms.append(str(len(parts)))
                pending += [(each, is_needed) for each in parts]
        else:
            forms.append(_form_of_member(part, is_needed))
    return None if pending else digest(join("class", forms))


def _form_of_member(member: object, is_needed: bool) -> str | None:
    if is_needed or type(member).__hash__ is not None:  # the rest is state, not a constant
        form = form_of(member, names_own_code=False)
        is_data = not (is_descriptor(member) or is_code(member) or is_bound(member))
        if form or (is_needed and is_data):
            return form
    return class_name(type(member))


def _parts_of(owner: Any, is_needed: bool) -> tuple[list[object], bool]:
    if isinstance(owner, type):
        has_name = imported_name(owner) is not None
        if not is_python_class(owner) or (has_name and is_installed(owner)):
            return [class_name(owner)], False
        members = [
            (name, getattr(member, _WRAPPED[type(member)]) if type(member) in _WRAPPED else member)
            for name, member in list(class_dict(owner).items())
            if not (is_special(name) and type(member) is not types.FunctionType)
            and name not in _BOOKKEEPING
        ]
        return [class_name(owner), owner.__bases__, _fields_of(owner), *members], not has_name
    if type(owner) is types.FunctionType:
        cells = owner.__closure__ if is_needed else None
        return [_content_of(cell) for cell in cells or ()], is_needed
    if type(owner) is dict:
        return (list(owner.items()) if is_needed else []), is_needed
    return (list(owner) if is_needed or type(owner) is tuple else []), is_needed


def _fields_of(cls: type) -> tuple[object, ...]:
    try:
        fields = inspect.get_annotations(cls)
    except Exception:  # lazy ones may name what only a type checker imports
        return ()
    return tuple(
        (name, hint if isinstance(hint, type) else str(hint)) for name, hint in fields.items()
    )


def _content_of(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
