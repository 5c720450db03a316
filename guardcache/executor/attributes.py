"""Python's attribute protocol, followed without running user code."""

import collections
import enum
import types
from typing import Any

import numpy as np

from guardcache import ops
from guardcache.core import (
    AttributeExprNode,
    Dispatcher,
    StoredAttributeExprNode,
)
from guardcache.executor import arrays
from guardcache.executor.assumptions import Holder
from guardcache.executor.classes import (
    class_entry,
    inherits,
    is_data_descriptor,
    is_honest,
    own_entry,
    resolution_order,
)
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.heap import DELETED
from guardcache.executor.introspection import ABSENT, is_one_of, name_of, peek
from guardcache.executor.trace import Trace
from guardcache.executor.variables import (
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    Mapping,
    Method,
    NewInstance,
    Sequence,
    Super,
    Variable,
    literal,
)

_TupleField = type(vars(collections.namedtuple("Pair", "first"))["first"])
_PROPERTIES = (property, enum.property)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_PLAIN_OWNERS = (object, types.ModuleType, types.SimpleNamespace, tuple, list, dict, int, str)
_CONSTANT_FIELDS = frozenset(
    {"real", "imag", "start", "stop", "step", "itemsize", "kind", "char", "type", "name"}
)


def special_method(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Find a method as operators do: on the class alone."""
    cls = trace.class_of(owner)
    entry = class_entry(trace, cls, name)
    return entry and _bind(trace, entry, owner, cls)


def load_attribute(trace: Trace, owner: Variable, name: str) -> Variable:
    found = find_attribute(trace, owner, name)
    if found is None:
        raise WouldRaise(f"{trace.describe(owner)} has no attribute `{name}`")
    return found


def find_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Read an attribute; None if there is none."""
    if name == "__class__" and is_honest(trace, trace.class_of(owner)):
        return trace.class_of(owner)
    owner = trace.examine(owner)
    match owner:
        case GraphValue():
            return arrays.attribute(trace, owner, name)
        case Instance() | NewInstance() | Sequence(cls=Class()):
            return _instance_attribute(trace, owner, name)
        case Class() | Constant(value=type()):
            return _class_attribute(trace, owner, name)
        case Super():
            return _super_attribute(trace, owner, name)
        case Constant() | Sequence() | Mapping():
            return _builtin_attribute(trace, owner, name)
    raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is read")


def _builtin_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    if isinstance(owner, Constant) and isinstance(owner.value, np.finfo | np.iinfo):
        return _numeric_limit(trace, owner.value, name)
    entry = peek(trace.class_of(owner).value, name)
    if isinstance(owner, Constant) and type(entry) is types.MethodDescriptorType:
        bound = entry.__get__(owner.value)
        if ops.find_function(bound):  # such as np.add.reduce
            return Constant(bound)
    if is_one_of(type(entry), _METHODS):
        return Method(Constant(entry), owner)
    if isinstance(owner, Constant) and entry is not ABSENT and name in _CONSTANT_FIELDS:
        return literal(getattr(owner.value, name))
    if entry is ABSENT and not (isinstance(owner, Constant) and callable(owner.value)):
        return None
    raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is read")


def _numeric_limit(trace: Trace, limits: object, name: str) -> Variable:
    limit: Any = getattr(limits, name, None)
    if type(limit) is int:
        return Constant(limit)
    if type(limit) in (np.float16, np.float32, np.float64):
        # A graph value, because arithmetic on it obeys the caller's np.errstate.
        return arrays.apply(trace, type(limit), Constant(limit.item()))
    raise Unsupported(f"there is no rule for the numeric limit `{name}`")


def _instance_attribute(
    trace: Trace, owner: Instance | NewInstance | Sequence, name: str
) -> Variable | None:
    cls = owner.cls
    if not any(peek(cls.value, "__getattribute__") is o.__getattribute__ for o in _PLAIN_OWNERS):
        raise Unsupported(f"{trace.describe(owner)} has its own __getattribute__")
    entry = peek(cls.value, name)
    is_slot = type(entry) is types.MemberDescriptorType and isinstance(cls, Class)
    is_intercepted = is_data_descriptor(entry) and not is_slot
    if not is_intercepted and not isinstance(owner, Sequence):
        own = _own_attribute(trace, owner, name)
        if own is not None:
            return own
    inherits(trace, cls, "__getattribute__", *_PLAIN_OWNERS)
    shared = class_entry(trace, cls, name)
    if is_slot and shared is not None:
        trace.class_of(shared)
    has_getattr = peek(cls.value, "__getattr__") is not ABSENT
    if shared is not None and not is_slot and not (is_intercepted and has_getattr):
        return _bind(trace, shared, owner, cls)
    if class_entry(trace, cls, "__getattr__") or issubclass(cls.value, types.ModuleType):
        raise Unsupported(f"`{name}` of {trace.describe(owner)} may come from __getattr__")
    return None


def _own_attribute(trace: Trace, owner: Instance | NewInstance, name: str) -> Variable | None:
    if isinstance(owner, NewInstance):
        _assume_no_interception(trace, owner.cls, name)
        return owner.fields.get(name)
    assert owner.source is not None
    if trace.heap.was_stored(name) and (holder := _holder(trace, owner, name)):
        stored = trace.heap.load(holder, name)
        if stored is not None:
            _assume_no_interception(trace, owner.cls, name)
            return None if stored is DELETED else stored
    return trace.fetch(StoredAttributeExprNode(owner.source, name))


def _assume_no_interception(trace: Trace, cls: Class | Constant, name: str) -> None:
    inherits(trace, cls, "__getattribute__", *_PLAIN_OWNERS)
    if entry := class_entry(trace, cls, name):
        _intercepts_stores(trace, entry)


def _intercepts_stores(trace: Trace, entry: External | Constant) -> bool:
    """Whether a class's entry is a data descriptor, which its own class can make it at any time."""
    kind = trace.class_of(entry)
    return any(class_entry(trace, kind, name) for name in ("__set__", "__delete__"))


def _holder(trace: Trace, owner: Instance, name: str) -> Holder | None:
    """Say where an attribute is kept. Objects can share a `__dict__`, so it is that dict."""
    assert owner.source is not None
    if type(peek(owner.cls.value, name)) is types.MemberDescriptorType:
        return Holder(owner.value, owner.source)
    accessor = peek(owner.cls.value, "__dict__")
    if accessor is ABSENT:
        return None
    if not is_one_of(type(accessor), (types.GetSetDescriptorType, types.MemberDescriptorType)):
        raise Unsupported(f"`{owner.source}` has its own __dict__ property")
    if not inherits(trace, owner.cls, "__getattribute__", *_PLAIN_OWNERS):
        raise Unsupported(f"{trace.describe(owner)} has its own __getattribute__")
    return Holder(accessor.__get__(owner.value), AttributeExprNode(owner.source, "__dict__"))


def _bind(
    trace: Trace, entry: External | Constant, owner: Variable | None, cls: Class | Constant
) -> Variable:
    """Apply the descriptor protocol to an entry of `cls`. With no owner, read it on the class."""
    entry_class = trace.class_of(entry)
    kind = entry_class.value
    if is_one_of(kind, _METHODS) or kind is Dispatcher:
        return entry if owner is None else Method(entry, owner)
    if kind is types.BuiltinFunctionType:
        return entry
    if entry.source is not None:
        if kind is staticmethod:
            return trace.field(entry, "__func__")
        if kind is classmethod:
            function = trace.examine(trace.field(entry, "__func__"))
            if isinstance(function, Function):
                return Method(function, cls)
        if is_one_of(kind, _PROPERTIES) and owner is not None:
            return trace.call(trace.field(entry, "fget"), owner)
        if kind is _TupleField and isinstance(owner, Sequence):
            trace.assume.identical(entry.source, entry.value)
            index: int = entry.value.__reduce__()[1][0]
            return trace.items_of(owner)[index]
        if class_entry(trace, entry_class, "__get__") is None:
            return entry
    raise Unsupported(f"a descriptor of type {name_of(kind)} is read")


def _class_attribute(trace: Trace, cls: Class | Constant, name: str) -> Variable | None:
    metaclass = trace.class_of(cls)
    if not inherits(trace, metaclass, "__getattribute__", type):
        raise Unsupported(f"the metaclass of {trace.describe(cls)} has its own __getattribute__")
    if name == "__name__" and inherits(trace, metaclass, name, type):
        return trace.field(cls, name) if cls.source else Constant(cls.value.__name__)
    if metaclass.value is enum.EnumType and name in peek(cls.value, "_member_map_"):
        assert cls.source is not None
        return trace.item(StoredAttributeExprNode(cls.source, "_member_map_"), name)
    overriding = class_entry(trace, metaclass, name)
    entry = class_entry(trace, cls, name)
    if entry is not None and not (overriding and is_data_descriptor(overriding.value)):
        return _bind(trace, entry, None, cls)
    if overriding or class_entry(trace, metaclass, "__getattr__"):
        raise Unsupported(f"`{name}` of {trace.describe(cls)} comes from its metaclass")
    return None


def _super_attribute(trace: Trace, proxy: Super, name: str) -> Variable | None:
    receiver = trace.examine(proxy.receiver)
    cls = receiver if isinstance(receiver, Class) else trace.class_of(receiver)
    if not isinstance(cls, Class):
        raise Unsupported("super() is used with an unusual class")
    bases = resolution_order(trace, cls)
    if not any(base is proxy.after for base in bases):
        raise Unsupported("super() is used with an unrelated object")
    for base in bases:
        if entry := own_entry(trace, base, name):
            return _bind(trace, entry, None if receiver is cls else receiver, cls)
    return None


def store_attribute(trace: Trace, owner: Variable, name: str, content: Variable) -> None:
    owner = trace.examine(owner)
    if isinstance(owner, Instance | NewInstance):
        if inherits(trace, owner.cls, "__setattr__", *_PLAIN_OWNERS):
            store_plainly(trace, owner, name, content, setattr)
            return
        if setter := special_method(trace, owner, "__setattr__"):
            trace.call(setter, Constant(name), content)
            return
    raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is set")


def store_plainly(
    trace: Trace, owner: Instance | NewInstance, name: str, content: Variable, setter: Any
) -> None:
    """Do what `object.__setattr__` does. `setter` does the same at run time."""
    entry = class_entry(trace, owner.cls, name)
    kind = trace.class_of(entry).value if entry else None
    if entry is not None and kind is property:
        trace.call(trace.field(entry, "fset"), owner, content)
        return
    is_slot = kind is types.MemberDescriptorType and isinstance(entry, External)
    if entry is not None and _intercepts_stores(trace, entry) and not is_slot:
        raise Unsupported(f"`{name}` of {trace.describe(owner)} is set through a descriptor")
    if not is_slot and peek(owner.cls.value, "__dict__") is ABSENT:
        raise WouldRaise(f"{trace.describe(owner)} cannot have the attribute `{name}`")
    if owner.exists_at_run_time:
        trace.graph.effect(setter, owner, Constant(name), content)
    if isinstance(owner, NewInstance):
        owner.fields[name] = content
    elif holder := _holder(trace, owner, name):
        trace.heap.store(holder, name, content)
