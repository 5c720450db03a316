"""Reading attributes by Python's protocol, without running user code."""

import collections
import enum
import functools
import operator
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.arrays import array_parts, layers, ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.class_facts import (
    class_entry,
    inherits,
    is_data_descriptor,
    own_entry,
    reports_own_class,
    resolution_order,
)
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.rules import ATTRIBUTES
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    Mapping,
    Method,
    NewInstance,
    Record,
    Sequence,
    Super,
    Tensor,
    Variable,
    literal,
)
from guardcache._inspect.lookup import (
    ABSENT,
    ACCESSORS,
    LAZY_IMPORT,
    class_dict,
    find_in_mro,
    is_immutable_class,
    is_one_of,
    mro_of,
    name_of,
)
from guardcache._inspect.sourced import Sourced
from guardcache.core import AttributeExprNode, Dispatcher, StoredAttributeExprNode

_TupleField = type(vars(collections.namedtuple("Pair", "first"))["first"])
_PROPERTIES = (property, enum.property)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
PLAIN_OWNERS = (
    *(object, types.ModuleType, types.SimpleNamespace, tuple, list, dict, set, int, str),
    *(collections.OrderedDict, collections.defaultdict),
)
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
    if name == "__class__" and reports_own_class(trace, trace.class_of(owner)):
        return trace.class_of(owner)
    owner = trace.examine(owner)
    if part := ATTRIBUTES.apply(trace, owner, name) or array_parts.attribute(trace, owner, name):
        return part
    match owner:
        case GraphValue():
            return ndarrays.attribute(trace, owner, name)
        case Tensor():
            return tensors.attribute(trace, owner, name)
        case Record(cls=Constant(value=cls)):
            fields = getattr(cls, "__match_args__", ())
            if name in fields:
                return trace.items_of(owner)[fields.index(name)]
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
    entry = find_in_mro(trace.class_of(owner).value, name)
    if isinstance(owner, Constant) and type(entry) is types.MethodDescriptorType:
        bound = entry.__get__(owner.value, type(owner.value))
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
        return ndarrays.apply(trace, type(limit), Constant(limit.item()))
    raise Unsupported(f"there is no rule for the numeric limit `{name}`")


def _instance_attribute(
    trace: Trace, owner: Instance | NewInstance | Sequence, name: str
) -> Variable | None:
    cls = owner.cls
    if not any(
        find_in_mro(cls.value, "__getattribute__") is o.__getattribute__ for o in PLAIN_OWNERS
    ):
        raise Unsupported(f"{trace.describe(owner)} has its own __getattribute__")
    if name == "__dict__" and not isinstance(owner, Sequence):
        return _namespace(trace, owner)
    entry = find_in_mro(cls.value, name)
    is_slot = is_slot_named(entry, name) and isinstance(cls, Class)
    is_intercepted = is_data_descriptor(entry) and not is_slot
    is_module = issubclass(cls.value, types.ModuleType)
    if not is_intercepted and not isinstance(owner, Sequence):
        own = own_attribute(trace, owner, name)
        if own and is_module and LAZY_IMPORT and trace.class_of(own).value is LAZY_IMPORT:
            raise Unsupported(f"`{name}` of {trace.describe(owner)} is not imported yet")
        if own is not None:
            return own
    inherits(trace, cls, "__getattribute__", *PLAIN_OWNERS)
    shared = class_entry(trace, cls, name)
    if shared is None or is_slot:
        if shared is not None:
            trace.class_of(shared)
        if is_module:
            raise Unsupported(f"`{name}` of {trace.describe(owner)} may come from __getattr__")
        if member := layers.member(trace, owner, name):
            return member
        fallback = special_method(trace, owner, "__getattr__")
        return fallback and trace.call(fallback, Constant(name))
    kind = trace.class_of(shared)
    if is_intercepted:
        intercepts_stores(trace, shared)
        if class_entry(trace, kind, "__get__") is None and not isinstance(owner, Sequence):
            return trace.call(Constant(dict.get), _namespace(trace, owner), Constant(name), shared)
    elif kind.value is functools.cached_property and not isinstance(owner, Sequence):
        return _fill_cache(trace, owner, name, shared)
    try:
        return _stored_in_class(trace, cls, name) or _bind(trace, shared, owner, cls)
    except WouldRaise as error:
        if class_entry(trace, cls, "__getattr__"):  # which would answer an AttributeError
            raise Unsupported(str(error)) from None
        raise


def is_slot_named(entry: object, name: str) -> bool:
    """Stores are followed by name, so after `cls.alias = cls.slot` the alias must not count."""
    return type(entry) is types.MemberDescriptorType and entry.__name__ == name


def _fill_cache(
    trace: Trace, owner: Instance | NewInstance, name: str, cached: External | Constant
) -> Variable:
    is_standard = inherits(trace, trace.class_of(cached), "__get__", functools.cached_property)
    if not is_standard or trace.known(load_attribute(trace, cached, "attrname")) != name:
        raise Unsupported(f"the cached property `{name}` is kept under another name")
    namespace = _namespace(trace, owner)
    content = trace.call(load_attribute(trace, cached, "func"), owner)
    trace.call(Constant(operator.setitem), namespace, Constant(name), content)
    return content


def _namespace(trace: Trace, owner: Instance | NewInstance) -> Variable:
    """Read `__dict__`."""
    cls = owner.cls
    if not is_one_of(type(find_in_mro(cls.value, "__dict__")), ACCESSORS):
        raise Unsupported(f"{trace.describe(owner)} has no plain __dict__")
    inherits(trace, cls, "__getattribute__", *PLAIN_OWNERS)
    if isinstance(owner, Instance):
        return trace.field(owner, "__dict__")
    if owner not in trace.heap.namespaces:
        if _has_slots(cls.value):
            raise Unsupported(f"{trace.describe(owner)} has both slots and a __dict__")
        symbol = trace.graph.run_later(getattr, owner, Constant("__dict__"))
        trace.heap.namespaces[owner] = Mapping(owner.fields, symbol=symbol)
    return trace.heap.namespaces[owner]


def _has_slots(cls: type) -> bool:
    bases = [base for base in mro_of(cls) if not is_immutable_class(base)]
    entries = (entry for base in bases for entry in class_dict(base).values())
    return any(type(entry) is types.MemberDescriptorType for entry in entries)


def _stored_in_class(trace: Trace, cls: Class | Constant, name: str) -> Variable | None:
    """Return what the function has stored in the class that `name` is found in, if anything."""
    stored = trace.heap.class_attributes.get(name)
    if stored and isinstance(cls, Class):
        for base in resolution_order(trace, cls):
            if id(base.value) in stored or own_entry(trace, base, name):
                return stored.get(id(base.value))
    return None


def own_attribute(trace: Trace, owner: Instance | NewInstance, name: str) -> Variable | None:
    if isinstance(owner, NewInstance):
        _assume_no_interception(trace, owner.cls, name)
        return owner.fields.get(name)
    assert owner.source is not None
    if trace.heap.was_stored(name) and (holder := holder_of(trace, owner, name)):
        stored = trace.heap.load(holder, name)
        if stored is not None:
            _assume_no_interception(trace, owner.cls, name)
            return None if stored is DELETED else stored
    return trace.fetch(StoredAttributeExprNode(owner.source, name))


def _assume_no_interception(trace: Trace, cls: Class | Constant, name: str) -> None:
    inherits(trace, cls, "__getattribute__", *PLAIN_OWNERS)
    if entry := class_entry(trace, cls, name):
        intercepts_stores(trace, entry)


def intercepts_stores(trace: Trace, entry: External | Constant) -> bool:
    """Whether a class's entry is a data descriptor, which its own class can make it at any time."""
    kind = trace.class_of(entry)
    return any(class_entry(trace, kind, name) for name in ("__set__", "__delete__"))


def holder_of(trace: Trace, owner: Instance, name: str) -> Sourced | None:
    """Say where an attribute is kept. Objects can share a `__dict__`, so it is that dict."""
    assert owner.source is not None
    if is_slot_named(find_in_mro(owner.cls.value, name), name):
        return Sourced(owner.value, owner.source)
    accessor = find_in_mro(owner.cls.value, "__dict__")
    if accessor is ABSENT:
        return None
    if not is_one_of(type(accessor), ACCESSORS):
        raise Unsupported(f"`{owner.source}` has its own __dict__ property")
    if not inherits(trace, owner.cls, "__getattribute__", *PLAIN_OWNERS):
        raise Unsupported(f"{trace.describe(owner)} has its own __getattribute__")
    return Sourced(accessor.__get__(owner.value), AttributeExprNode(owner.source, "__dict__"))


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
    if kind is types.ClassMethodDescriptorType and isinstance(cls, Constant):
        return Constant(entry.value.__get__(None, cls.value))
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
        getter = class_entry(trace, entry_class, "__get__")
        if getter is None:
            return entry
        if trace.class_of(getter).value is types.FunctionType:
            return trace.call(getter, entry, owner or NONE, cls)
    raise Unsupported(f"a descriptor of type {name_of(kind)} is read")


def _class_attribute(trace: Trace, cls: Class | Constant, name: str) -> Variable | None:
    metaclass = trace.class_of(cls)
    if not inherits(trace, metaclass, "__getattribute__", type):
        raise Unsupported(f"the metaclass of {trace.describe(cls)} has its own __getattribute__")
    if name == "__name__" and inherits(trace, metaclass, name, type):
        return trace.field(cls, name) if cls.source else Constant(cls.value.__name__)
    if metaclass.value is enum.EnumType and name in find_in_mro(cls.value, "_member_map_"):
        assert cls.source is not None
        return trace.item(StoredAttributeExprNode(cls.source, "_member_map_"), name)
    overriding = class_entry(trace, metaclass, name)
    entry = class_entry(trace, cls, name)
    if entry is not None and not (overriding and is_data_descriptor(overriding.value)):
        return _stored_in_class(trace, cls, name) or _bind(trace, entry, None, cls)
    if overriding or class_entry(trace, metaclass, "__getattr__"):
        raise Unsupported(f"`{name}` of {trace.describe(cls)} comes from its metaclass")
    return None


def follow_super(trace: Trace, proxy: Super) -> tuple[Class, Iterable[Class | Constant]]:
    """The class whose MRO the proxy searches, and the part of the MRO that it searches."""
    receiver = trace.examine(proxy.receiver)
    cls = receiver if isinstance(receiver, Class) else trace.class_of(receiver)
    if not isinstance(cls, Class):
        raise Unsupported("super() is used with an unusual class")
    bases = resolution_order(trace, cls)
    if not any(base is proxy.after for base in bases):
        raise Unsupported("super() is used with an unrelated object")
    return cls, bases


def _super_attribute(trace: Trace, proxy: Super, name: str) -> Variable | None:
    receiver = trace.examine(proxy.receiver)
    cls, bases = follow_super(trace, proxy)
    if name in trace.heap.class_attributes:
        raise Unsupported(f"`{name}` is read through super() after it is set in a class")
    for base in bases:
        if entry := own_entry(trace, base, name):
            return _bind(trace, entry, None if receiver is cls else receiver, cls)
    return None
