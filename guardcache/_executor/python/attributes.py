"""Reading attributes by Python's protocol, without running user code."""

import collections
import enum
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.arrays import array_parts, layers, ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python.namespaces import (
    assume_plain_reads,
    intercepts_stores,
    is_slot_named,
    namespace_of,
    own_attribute,
)
from guardcache._executor.state.class_facts import (
    base_at,
    class_entry,
    inherits,
    is_data_descriptor,
    own_entry,
    position_of,
    reports_own_class,
)
from guardcache._executor.state.exceptions import suppressing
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
    find_in_mro,
    is_immutable_class,
    is_one_of,
    mro_of,
    name_of,
)
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    Dispatcher,
    StoredAttributeExprNode,
    has_plain_reads,
)

# What a descriptor that is written in C gives for an object, where the general rule cannot tell.
READERS: dict[object, Callable[[Trace, Any], Variable | None]] = {}

_TupleField = type(vars(collections.namedtuple("Pair", "first"))["first"])
_PROPERTIES = (property, enum.property)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_CACHED_FUNCTION = type(functools.cache(len))
_BOUND_AS_METHODS = (*_METHODS, Dispatcher, _CACHED_FUNCTION)
_CONSTANT_FIELDS = frozenset(
    {"real", "imag", "start", "stop", "step", "itemsize", "kind", "char", "type", "name"}
)
_NAMES = frozenset({"__name__", "__qualname__", "__module__"})
# The getters that only fetch what is stored. Others may run code.
_PLAIN_GETTERS = frozenset(
    vars(cls)[name]
    for cls, names in (
        (type, (*_NAMES, "__mro__", "__bases__", "__dict__")),
        (types.FunctionType, (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__")),
        (types.FunctionType, ("__code__",)),
    )
    for name in names
)


def special_method(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Find a method as operators do: on the class alone."""
    cls = trace.class_of(owner)
    entry = class_entry(trace, cls, name)
    return entry and _bind(trace, entry, owner, cls)


def load_attribute(trace: Trace, owner: Variable, name: str) -> Variable:
    return require_attribute(trace, owner, name, find_attribute(trace, owner, name))


def require_attribute(trace: Trace, owner: Variable, name: str, found: Variable | None) -> Variable:
    if found is None:
        raise WouldRaise(f"{trace.describe(owner)} has no attribute `{name}`", AttributeError)
    return found


def optional_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Read an attribute as `getattr` with a default does."""
    with suppressing(trace, AttributeError):
        return find_attribute(trace, owner, name)
    return None


def find_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Read an attribute; None if there is none. Code that computes it may also raise."""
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
            if name in ("index", "count") or find_in_mro(cls, name) is ABSENT:
                return _builtin_attribute(trace, owner, name)
            raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is read")
        case Instance() | NewInstance() | Sequence(cls=Class()) | Class() | Constant(value=type()):
            return _object_attribute(trace, owner, name)
        case Super():
            return _super_attribute(trace, owner, name)
    return _builtin_attribute(trace, owner, name)


def _object_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Ask `__getattribute__`, and then `__getattr__`."""
    cls = trace.class_of(owner)
    if find_in_mro(cls.value, "__getattr__") is ABSENT:
        try:
            found = _ask_getattribute(trace, owner, cls, name)
        except WouldRaise:
            class_entry(trace, cls, "__getattr__")  # which would answer an AttributeError
            raise
    else:
        found = None
        with suppressing(trace, AttributeError):
            found = _ask_getattribute(trace, owner, cls, name)
    if found := found or layers.member(trace, owner, name):
        return found
    fallback = special_method(trace, owner, "__getattr__")
    return fallback and trace.call(fallback, Constant(name))


def _ask_getattribute(
    trace: Trace, owner: Variable, cls: Class | Constant, name: str
) -> Variable | None:
    if has_plain_reads(cls.value) and not isinstance(owner, Class | Constant):
        is_module = find_in_mro(cls.value, "__getattribute__") is types.ModuleType.__getattribute__
        return (module_attribute if is_module else instance_attribute)(trace, owner, name)
    if isinstance(owner, Class | Constant) and inherits(trace, cls, "__getattribute__", type):
        return class_attribute(trace, owner, name)
    # Such a method runs on every read. Without an effect since, it would give the same object.
    graph = trace.graph
    key, count = (owner, name, graph.effects), len(graph.statements)
    if key in trace.computed_reads:
        return trace.computed_reads[key]
    reader = special_method(trace, owner, "__getattribute__")
    assert reader is not None
    found = trace.call(reader, Constant(name))
    if owner.source and found.source and len(graph.statements) == count:
        trace.computed_reads[key] = found
    return found


def instance_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Do what `object.__getattribute__` does."""
    if not isinstance(owner, Instance | NewInstance | Sequence):
        raise Unsupported(f"object.__getattribute__ is applied to {trace.describe(owner)}")
    cls = owner.cls
    entry = find_in_mro(cls.value, name)
    is_slot = is_slot_named(entry, name)
    is_intercepted = is_data_descriptor(entry) and not is_slot
    own = (
        None if is_intercepted or isinstance(owner, Sequence) else own_attribute(trace, owner, name)
    )
    if own is not None:
        return own
    assume_plain_reads(trace, cls)
    shared = class_entry(trace, cls, name)
    if shared is None:
        return None
    kind = trace.class_of(shared)
    if is_slot:
        return None
    if is_intercepted:
        intercepts_stores(trace, shared)
        if class_entry(trace, kind, "__get__") is None and not isinstance(owner, Sequence):
            return trace.call(
                Constant(dict.get), namespace_of(trace, owner), Constant(name), shared
            )
    elif kind.value is functools.cached_property and not isinstance(owner, Sequence):
        return _fill_cache(trace, owner, name, shared)
    return _stored_in_class(trace, cls, name) or _bind(trace, shared, owner, cls)


def module_attribute(trace: Trace, module: Variable, name: str) -> Variable | None:
    """Do what `ModuleType.__getattribute__` does."""
    found = None
    with suppressing(trace, AttributeError):
        found = instance_attribute(trace, module, name)
    if found and LAZY_IMPORT and trace.class_of(found).value is LAZY_IMPORT:
        raise Unsupported(f"`{name}` of {trace.describe(module)} is not imported yet")
    assert isinstance(module, Instance)
    if found is None and (fallback := own_attribute(trace, module, "__getattr__")):
        return trace.call(fallback, Constant(name))
    return found


def class_attribute(trace: Trace, cls: Variable, name: str) -> Variable | None:
    """Do what `type.__getattribute__` does."""
    if not isinstance(cls, Class | Constant) or not isinstance(cls.value, type):
        raise Unsupported(f"type.__getattribute__ is applied to {trace.describe(cls)}")
    metaclass = trace.class_of(cls)
    if metaclass.value is enum.EnumType and name in find_in_mro(cls.value, "_member_map_"):
        assert cls.source is not None
        return trace.item(StoredAttributeExprNode(cls.source, "_member_map_"), name)
    overriding = class_entry(trace, metaclass, name)
    is_intercepted = overriding and intercepts_stores(trace, overriding)
    if not is_intercepted and (entry := class_entry(trace, cls, name)):
        return _stored_in_class(trace, cls, name) or _bind(trace, entry, None, cls)
    if overriding is None:
        return None
    return _stored_in_class(trace, metaclass, name) or _bind(trace, overriding, cls, metaclass)


def as_instance(trace: Trace, function: Variable) -> Instance:
    """An outside function, as the owner of its attributes."""
    assert function.source is not None
    value = function.source.eval(trace.frame)
    return Instance(Constant(types.FunctionType), value, source=function.source)


def _builtin_attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    if isinstance(owner, Constant) and isinstance(owner.value, np.finfo | np.iinfo):
        return _numeric_limit(trace, owner.value, name)
    cls = trace.class_of(owner).value
    entry = find_in_mro(cls, name)
    if isinstance(owner, Constant) and type(entry) is types.MethodDescriptorType:
        bound = entry.__get__(owner.value, type(owner.value))
        if ops.find_function(bound):  # such as np.add.reduce
            return Constant(bound)
    if is_one_of(type(entry), _METHODS):
        return Method(Constant(entry), owner)
    if isinstance(owner, Constant) and is_one_of(type(entry), ACCESSORS):
        is_fixed = name in _CONSTANT_FIELDS or (cls is types.CodeType and name != "co_lnotab")
        if is_fixed or (name in _NAMES and cls is not types.FunctionType):
            return literal(getattr(owner.value, name))
    if entry is ABSENT and not (isinstance(owner, Constant) and cls.__dictoffset__):
        return None
    if cls is types.FunctionType and owner.source is not None:  # an operator of a library
        return instance_attribute(trace, as_instance(trace, owner), name)
    raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is read")


def _numeric_limit(trace: Trace, limits: object, name: str) -> Variable:
    limit: Any = getattr(limits, name, None)
    if type(limit) is int:
        return Constant(limit)
    if type(limit) in (np.float16, np.float32, np.float64):
        # A graph value, because arithmetic on it obeys the caller's np.errstate.
        return ndarrays.apply(trace, type(limit), Constant(limit.item()))
    raise Unsupported(f"there is no rule for the numeric limit `{name}`")


def _fill_cache(
    trace: Trace, owner: Instance | NewInstance, name: str, cached: External | Constant
) -> Variable:
    is_standard = inherits(trace, trace.class_of(cached), "__get__", functools.cached_property)
    if not is_standard or trace.known(load_attribute(trace, cached, "attrname")) != name:
        raise Unsupported(f"the cached property `{name}` is kept under another name")
    namespace = namespace_of(trace, owner)
    content = trace.call(load_attribute(trace, cached, "func"), owner)
    trace.call(Constant(operator.setitem), namespace, Constant(name), content)
    return content


def _stored_in_class(trace: Trace, cls: Class | Constant, name: str) -> Variable | None:
    """Return what the function has stored in the class that `name` is found in, if anything."""
    stored = trace.heap.class_attributes.get(name)
    for position in range(len(mro_of(cls.value))) if stored else ():
        base = base_at(trace, cls, position)
        if stored and (id(base.value) in stored or own_entry(trace, base, name)):
            return stored.get(id(base.value))
    return None


def _bind(
    trace: Trace, entry: External | Constant, owner: Variable | None, cls: Class | Constant
) -> Variable | None:
    """Apply the descriptor protocol to an entry of `cls`. With no owner, read it on the class."""
    entry_class = trace.class_of(entry)
    kind = entry_class.value
    if is_one_of(kind, _BOUND_AS_METHODS):
        return entry if owner is None else Method(entry, owner)
    if owner is None and is_one_of(kind, (*ACCESSORS, property)):
        return entry
    if owner is not None and is_one_of(kind, ACCESSORS):
        return _read_field(trace, entry, trace.examine(owner))
    if kind is types.ClassMethodDescriptorType and isinstance(cls, Constant):
        return Constant(entry.value.__get__(None, cls.value))
    if kind is staticmethod and entry.source is None:  # of a class that cannot change
        return trace.read(ConstantExprNode(entry.value.__func__))
    getter = class_entry(trace, entry_class, "__get__")
    if getter is None and (entry.source is not None or kind is types.BuiltinFunctionType):
        return entry
    if getter is not None and entry.source is not None:
        if kind is staticmethod:
            return trace.field(entry, "__func__")
        if kind is classmethod:
            function = trace.examine(trace.field(entry, "__func__"))
            if isinstance(function, Function) or trace.class_of(function).value is _CACHED_FUNCTION:
                return Method(function, cls)
        if is_one_of(kind, _PROPERTIES) and owner is not None:
            getter = trace.field(entry, "fget")
            if trace.class_of(getter).value is types.NoneType:
                raise WouldRaise("a property without a getter is read", AttributeError)
            return trace.call(getter, owner)
        if kind is _TupleField and owner is not None:
            trace.assume.identical(entry.source, entry.value)
            index = Constant(entry.value.__reduce__()[1][0])
            return trace.call(Constant(tuple.__getitem__), owner, index)
        if kind is not classmethod:
            return trace.call(getter, entry, owner or NONE, cls)
    raise Unsupported(f"a descriptor of type {name_of(kind)} is read")


def _read_field(trace: Trace, entry: External | Constant, owner: Variable) -> Variable | None:
    """Read a slot, or a field of a class that is written in C."""
    accessor, cls = entry.value, trace.class_of(owner)
    name, definer = accessor.__name__, accessor.__objclass__
    if entry.source is not None:
        trace.assume.identical(entry.source, accessor)
    if accessor in READERS:
        return READERS[accessor](trace, owner)
    if definer is object and name == "__class__":
        return cls
    if isinstance(owner, Instance | NewInstance) and find_in_mro(cls.value, name) is accessor:
        if name == "__dict__":
            return namespace_of(trace, owner)
        if is_slot_named(accessor, name):
            return require_attribute(trace, owner, name, own_attribute(trace, owner, name))
    is_plain = type(accessor) is types.MemberDescriptorType or accessor in _PLAIN_GETTERS
    if is_plain and is_immutable_class(definer) and type.__subclasscheck__(definer, cls.value):
        if isinstance(owner, Constant) and name != "__dict__":
            return literal(accessor.__get__(owner.value))
        if owner.source is not None and isinstance(cls, Constant):
            return trace.fetch(AttributeExprNode(owner.source, name))
        if owner.source is not None:
            return trace.fetch(CallExprNode(_getter_of(accessor), owner.source))
    raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is read")


@functools.cache
def _getter_of(accessor: Any) -> Any:
    """Always the same object, so that equal reads are equal expressions."""
    return accessor.__get__


def follow_super(trace: Trace, proxy: Super) -> tuple[Class | Constant, int]:
    """The class whose MRO the proxy searches, and the position at which it starts."""
    receiver = trace.examine(proxy.receiver)
    for cls in [receiver] * isinstance(receiver, Class) + [trace.class_of(receiver)]:
        assert isinstance(cls, Class | Constant)
        if (position := position_of(trace, cls, proxy.after)) is not None:
            return cls, position + 1
    raise Unsupported("super() is used with an unrelated object")


def _super_attribute(trace: Trace, proxy: Super, name: str) -> Variable | None:
    receiver = trace.examine(proxy.receiver)
    cls, start = follow_super(trace, proxy)
    if name in trace.heap.class_attributes:
        raise Unsupported(f"`{name}` is read through super() after it is set in a class")
    entry = class_entry(trace, cls, name, start)
    if entry is None and find_in_mro(super, name) is not ABSENT:
        raise Unsupported(f"the attribute `{name}` of super() itself is read")
    return entry and _bind(trace, entry, None if receiver is cls else receiver, cls)
