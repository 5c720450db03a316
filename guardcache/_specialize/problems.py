"""Wording why a value has no form, and what its user can do, for `request.key_problem`."""

import types
from typing import Literal

from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import KeyProblem, form_of
from guardcache._specialize.objects.stable_forms import can_have_form
from guardcache.core import CallExprNode, ConstantExprNode, operands_of

_MAX_DEPTH = 8


def without_form(
    found: Sourced, option: Literal["params", "globals"], origin: str | None = None
) -> KeyProblem:
    """`option` is the argument of `specialize` in which it could be given a spec."""
    value, source = _part_without_form(found)
    cls = type(value)
    is_unnamed = isinstance(source, ConstantExprNode)
    remedy = f"class it by plain data, as with a Key(fn) in {option} that returns numbers or text"
    if is_unnamed:
        remedy = "write the annotation with plain types"
    elif isinstance(found.source, CallExprNode) and not operands_of(found.source):
        remedy = "return plain data from that function of context"
    if isinstance(value, set | frozenset):
        fault, remedy = "whose order differs between processes", "use a tuple in its place"
    elif isinstance(value, types.FunctionType | type):
        fault = "which other processes cannot find by its name"
    else:
        fault = "which has no description that holds across processes"
        if can_have_form(cls):
            register = f"guardcache.register_stable_form({cls.__qualname__}, form)"
            remedy = f"say what stands for it with {register}, or {remedy}"
    name = f"{source} in an annotation" if is_unnamed else source
    place = f" (read at {origin})" if origin else ""
    is_class = isinstance(value, type)
    what = f"the class {value.__qualname__}" if is_class else f"of type {cls.__qualname__}"
    return KeyProblem(f"{name}{place} is {what}, {fault}: {remedy}")


def only_identity(found: Sourced) -> KeyProblem:
    cls = type(found.value).__qualname__
    return KeyProblem(
        f"{found.source} is known only by its identity, which does not hold across processes: "
        "class it with Array(), Fields(...) or Key(fn), or say what stands for it with "
        f"guardcache.register_stable_form({cls}, form)"
    )


def undescribed_class(found: Sourced) -> KeyProblem:
    cls = type(found.value).__qualname__
    return KeyProblem(
        f"{found.source} is of the class {cls}, which other processes cannot find by its name, and "
        "which holds something that cannot be described: class it with a Key(fn) that returns "
        "numbers or text"
    )


def _part_without_form(found: Sourced) -> Sourced:
    for _ in range(_MAX_DEPTH):
        value = found.value
        if type(value) not in (tuple, list, dict):
            break
        items = list(value.items() if type(value) is dict else enumerate(value))
        culprit = next((item for item in items if form_of(item[1]) is None), None)
        if culprit is None:
            break
        found = found.item(*culprit)
    return found
