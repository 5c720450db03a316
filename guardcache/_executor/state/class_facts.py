"""What a class defines and derives from, with the guards that keep each answer true."""

import builtins
import collections
import functools
import inspect
import types
from collections.abc import Iterator

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Class, Constant, External, Sequence, Variable
from guardcache._inspect.lookup import ABSENT, find_in_mro, flags_of, is_immutable_class
from guardcache.core import (
    AttributeExprNode,
    BinaryExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    StoredAttributeExprNode,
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


def class_entry(trace: Trace, cls: Class | Constant, name: str) -> External | Constant | None:
    """Find a raw entry along the MRO."""
    if isinstance(cls, Constant):
        entry = find_in_mro(cls.value, name)
        return None if entry is ABSENT else Constant(entry)
    metaclass = type(cls.value)
    is_plain = find_in_mro(metaclass, "__getattribute__") is find_in_mro(type, "__getattribute__")
    if not is_plain or is_data_descriptor(find_in_mro(metaclass, name)):
        raise Unsupported(f"the metaclass of {trace.describe(cls)} intercepts `{name}`")
    return trace.fetch(StoredAttributeExprNode(_expr_for(cls), name))


def own_entry(trace: Trace, cls: Class | Constant, name: str) -> External | Constant | None:
    """Find a raw entry of this very class, and not of its bases."""
    if isinstance(cls, Constant):
        return Constant(vars(cls.value)[name]) if name in vars(cls.value) else None
    _require_plain_metaclass(trace, cls)
    return trace.item(AttributeExprNode(_expr_for(cls), "__dict__"), name)


def inherits(trace: Trace, cls: Class | Constant, name: str, *owners: type) -> bool:
    """Whether `cls` has the method `name` of one of these builtin classes."""
    entry = class_entry(trace, cls, name)
    if entry is None or not any(entry.value is find_in_mro(owner, name) for owner in owners):
        return False
    if entry.source is not None:
        trace.assume.identical(entry.source, entry.value)
    return True


def resolution_order(trace: Trace, cls: Class) -> Iterator[Class | Constant]:
    """Yield the classes of the MRO, pinning each as it is reached."""
    _require_plain_metaclass(trace, cls)
    order = trace.examine(trace.field(cls, "__mro__"))
    assert isinstance(order, Sequence)
    for item in trace.items_of(order):
        base = trace.examine(item)
        assert isinstance(base, Class | Constant)
        yield base


def is_subclass(trace: Trace, cls: Class | Constant, base: Class | Constant) -> bool:
    answer = type.__subclasscheck__(base.value, cls.value)
    if isinstance(cls, Class) and cls is not base:  # its bases can be replaced
        test = CallExprNode(type.__subclasscheck__, _expr_for(base), _expr_for(cls))
        trace.assume.truth(test, answer)
    return answer


def is_abstract(trace: Trace, cls: Class) -> bool:
    flags = CallExprNode(flags_of, _expr_for(cls))
    test = BinaryExprNode(flags, ConstantExprNode(inspect.TPFLAGS_IS_ABSTRACT), "&")
    return trace.assume.truth(test, bool(test.eval(trace.frame)))


def reports_own_class(trace: Trace, cls: Class | Constant) -> bool:
    """Whether `__class__` gives the real class of an instance, which it may not for a proxy."""
    reader = find_in_mro(cls.value, "__getattribute__")
    if type(reader) is not types.WrapperDescriptorType or reader not in _NON_PROXY_READERS:
        return False
    if find_in_mro(cls.value, "__class__") is not find_in_mro(object, "__class__"):
        return False
    if isinstance(cls, Class):
        inherits(trace, cls, "__getattribute__", reader.__objclass__)
        for base in resolution_order(trace, cls):
            # Under `type`, assigning `base.__class__` cannot add an entry.
            if isinstance(base, Class) and type(base.value) is not type:
                own_entry(trace, base, "__class__")
    return True


def require_tuple_methods(trace: Trace, variable: Variable, *names: str) -> None:
    """Give up if `variable` is a named tuple that differs from a tuple in one of these methods."""
    if not (isinstance(variable, Sequence) and isinstance(variable.cls, Class)):
        return
    for name in names:
        if class_entry(trace, variable.cls, name) and not inherits(
            trace, variable.cls, name, tuple
        ):
            raise Unsupported(f"{trace.describe(variable)} has its own {name}")


def _require_plain_metaclass(trace: Trace, cls: Class) -> None:
    if type(cls.value) is type:  # which cannot be exchanged for another
        return
    metaclass = trace.class_of(cls)
    if not inherits(trace, metaclass, "__getattribute__", type) or any(
        find_in_mro(metaclass.value, name) is not find_in_mro(type, name)
        for name in ("__mro__", "__dict__")
    ):
        raise Unsupported(f"the metaclass of {trace.describe(cls)} intercepts its attributes")


def _expr_for(cls: Class | Constant) -> ExprNodeBase:
    return cls.source or ConstantExprNode(cls.value)
