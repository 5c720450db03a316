"""What a class defines and derives from, with the guards that keep each answer true.

A plan skips all of these guards while the class is unchanged, except for that of `own_entry`.
"""

import builtins
import collections
import functools
import inspect
import types

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Class, Constant, External, Sequence, Variable
from guardcache._inspect.lookup import (
    ABSENT,
    class_dict,
    find_in_mro,
    flags_of,
    is_immutable_class,
    mro_of,
)
from guardcache.core import (
    BaseClassExprNode,
    BinaryExprNode,
    CallExprNode,
    ClassEntryExprNode,
    ConstantExprNode,
    ExprNodeBase,
    IdMatchGuard,
)

# Their __getattribute__ leaves `__class__` alone, unlike that of a weak proxy, for example.
_NON_PROXIES = (
    functools.partial,
    *(cls for m in (builtins, types, collections) for cls in vars(m).values()),
)
_NON_PROXY_READERS = frozenset(
    find_in_mro(cls, "__getattribute__") for cls in _NON_PROXIES if is_immutable_class(cls)
)


def is_data_descriptor(entry: object) -> bool:
    return any(find_in_mro(type(entry), name) is not ABSENT for name in ("__set__", "__delete__"))


def class_entry(
    trace: Trace, cls: Class | Constant, name: str, start: int = 0
) -> External | Constant | None:
    """Find a raw entry along the MRO, from a position on."""
    key = id(cls.value), name, start
    if key not in trace.class_entries:
        if isinstance(cls, Class):
            trace.class_entries[key] = trace.fetch(ClassEntryExprNode(_expr_for(cls), name, start))
        else:
            found = (vars(base)[name] for base in mro_of(cls.value)[start:] if name in vars(base))
            return next(map(Constant, found), None)
    return trace.class_entries[key]


def own_entry(trace: Trace, cls: Class | Constant, name: str) -> External | Constant | None:
    """Find a raw entry of this very class, and not of its bases."""
    if isinstance(cls, Constant):
        return Constant(vars(cls.value)[name]) if name in vars(cls.value) else None
    return trace.item(CallExprNode(class_dict, _expr_for(cls)), name)


def inherits(trace: Trace, cls: Class | Constant, name: str, *owners: type) -> bool:
    """Whether `cls` has the method `name` of one of these builtin classes."""
    entry = class_entry(trace, cls, name)
    if entry is None or not any(entry.value is find_in_mro(owner, name) for owner in owners):
        return False
    if entry.source is not None:
        trace.assume.identical(entry.source, entry.value)
    return True


def base_at(trace: Trace, cls: Class | Constant, position: int) -> Class | Constant:
    """Pin one class of the MRO."""
    base = mro_of(cls.value)[position]
    if isinstance(cls, Constant):
        return Constant(base)
    source = BaseClassExprNode(_expr_for(cls), position)
    if position:
        trace.assume.also(source, IdMatchGuard(base))
    return trace.pinned_class(base, source)


def position_of(trace: Trace, cls: Class | Constant, base: Class | Constant) -> int | None:
    """Where `base` is in the MRO of `cls`, whose bases can be replaced."""
    key = id(cls.value), id(base.value)
    if key not in trace.base_positions:
        order = mro_of(cls.value)
        found = next((at for at, each in enumerate(order) if each is base.value), None)
        for position in range(len(order)) if found is None else [found]:
            base_at(trace, cls, position)
        trace.base_positions[key] = found
    return trace.base_positions[key]


def is_subclass(trace: Trace, cls: Class | Constant, base: Class | Constant) -> bool:
    return position_of(trace, cls, base) is not None


def is_abstract(trace: Trace, cls: Class) -> bool:
    flags = CallExprNode(flags_of, _expr_for(cls))
    test = BinaryExprNode(flags, ConstantExprNode(inspect.TPFLAGS_IS_ABSTRACT), "&")
    return trace.assume.truth(test, bool(test.eval(trace.frame)))


def reports_own_class(trace: Trace, cls: Class | Constant) -> bool:
    """Whether `__class__` gives the real class of an instance, which it may not for a proxy."""
    reader = find_in_mro(cls.value, "__getattribute__")
    return (
        type(reader) is types.WrapperDescriptorType
        and reader in _NON_PROXY_READERS
        and inherits(trace, cls, "__getattribute__", reader.__objclass__)
        and inherits(trace, cls, "__class__", object)
    )


def require_tuple_methods(trace: Trace, variable: Variable, *names: str) -> None:
    """Give up if `variable` is a named tuple that differs from a tuple in one of these methods."""
    if not (isinstance(variable, Sequence) and isinstance(variable.cls, Class)):
        return
    for name in names:
        if class_entry(trace, variable.cls, name) and not inherits(
            trace, variable.cls, name, tuple
        ):
            raise Unsupported(f"{trace.describe(variable)} has its own {name}")


def _expr_for(cls: Class | Constant) -> ExprNodeBase:
    return cls.source or ConstantExprNode(cls.value)
