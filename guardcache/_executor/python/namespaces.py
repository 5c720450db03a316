"""What an instance itself stores, in its `__dict__` or its slots."""

import types

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.class_facts import class_entry, inherits
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    External,
    Instance,
    Namespace,
    NewInstance,
    Variable,
)
from guardcache._inspect.lookup import (
    ABSENT,
    ACCESSORS,
    find_in_mro,
    is_immutable_class,
    is_one_of,
    slots_of,
)
from guardcache._inspect.sourced import Sourced
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    OwnAttributeExprNode,
    StoredAttributeExprNode,
    has_plain_reads,
)


def assume_plain_reads(trace: Trace, cls: Class | Constant) -> bool:
    """Whether the class has no `__getattribute__` of its own."""
    reader = find_in_mro(cls.value, "__getattribute__")
    return has_plain_reads(cls.value) and inherits(
        trace, cls, "__getattribute__", reader.__objclass__
    )


def is_slot_named(entry: object, name: str) -> bool:
    """Stores are followed by name, so after `cls.alias = cls.slot` the alias must not count."""
    return (
        type(entry) is types.MemberDescriptorType
        and entry.__name__ == name
        and not is_immutable_class(entry.__objclass__)
    )


def intercepts_stores(trace: Trace, entry: External | Constant) -> bool:
    """Whether a class's entry is a data descriptor, which its own class can make it at any time."""
    kind = trace.class_of(entry)
    return any(class_entry(trace, kind, name) for name in ("__set__", "__delete__"))


def own_attribute(trace: Trace, owner: Instance | NewInstance, name: str) -> Variable | None:
    stored = owner.fields.get(name, DELETED) if isinstance(owner, NewInstance) else None
    if isinstance(owner, Instance) and trace.heap.was_stored(name):
        holder = holder_of(trace, owner, name)
        stored = holder and trace.heap.load(holder, name)
    if stored is None:
        assert owner.source is not None
        # The first also guards that the class has no `__getattribute__`.
        read = StoredAttributeExprNode if has_plain_reads(owner.cls.value) else OwnAttributeExprNode
        return trace.fetch(read(owner.source, name))
    assume_plain_reads(trace, owner.cls)
    if entry := class_entry(trace, owner.cls, name):
        intercepts_stores(trace, entry)
    return None if stored is DELETED else stored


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
    namespace = accessor.__get__(owner.value)
    if assume_plain_reads(trace, owner.cls):
        return Sourced(namespace, AttributeExprNode(owner.source, "__dict__"))
    read = CallExprNode(object.__getattribute__, owner.source, ConstantExprNode("__dict__"))
    return Sourced(namespace, read)


def namespace_of(trace: Trace, owner: Instance | NewInstance) -> Variable:
    """Read `__dict__`."""
    if not is_one_of(type(find_in_mro(owner.cls.value, "__dict__")), ACCESSORS):
        raise Unsupported(f"{trace.describe(owner)} has no plain __dict__")
    if isinstance(owner, Instance):
        holder = holder_of(trace, owner, "__dict__")
        assert holder is not None
        if type(holder.value) is not dict:
            return trace.external(holder.source, holder.value)
        return Namespace(None, holder.value, source=holder.source, owner=owner)
    if owner.namespace is None:
        if slots_of(owner.cls.value):
            raise Unsupported(f"{trace.describe(owner)} has both slots and a __dict__")
        owner.namespace = Namespace(owner.fields, owner=owner)
    return owner.namespace
