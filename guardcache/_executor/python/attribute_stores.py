"""Setting and deleting attributes by Python's protocol, without running user code."""

import collections
import functools
import types
from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python.attributes import as_instance, special_method
from guardcache._executor.python.namespaces import (
    holder_of,
    intercepts_stores,
    is_slot_named,
    own_attribute,
)
from guardcache._executor.state.class_facts import class_entry, inherits
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    NewInstance,
    Tensor,
    Variable,
    is_same,
)
from guardcache._inspect.lookup import ABSENT, ACCESSORS, find_in_mro, is_one_of
from guardcache.frameworks.capture import SET_ATTRIBUTE

# They read and set attributes as `object` does.
PLAIN_OWNERS = (
    *(object, types.ModuleType, types.SimpleNamespace, tuple, list, dict, set, int, str),
    *(collections.OrderedDict, collections.defaultdict, BaseException),
)
_MEMBER_CLASSES: dict[str, tuple[type, ...]] = {
    "__annotations__": (dict,),
    "__annotate__": (types.FunctionType, types.NoneType),
    "__type_params__": (tuple,),
}
# What can be set on a new function besides its `__dict__`, and to values of which classes.
FUNCTION_MEMBERS: dict[str, tuple[type, ...]] = {
    name: _MEMBER_CLASSES.get(name, (str,) if "name" in name else (str, types.NoneType))
    for name in functools.WRAPPER_ASSIGNMENTS
}
# What a store through a descriptor that is written in C does.
WRITERS: dict[object, Callable[[Trace, Any, Variable], None]] = {}


def store_attribute(trace: Trace, owner: Variable, name: str, content: Variable) -> None:
    """Set an attribute, or delete it if `content` is DELETED."""
    owner = trace.examine(owner)
    if isinstance(owner, Function) and owner.source is not None:
        owner = as_instance(trace, owner)
    hook, real = ("__delattr__", delattr) if content is DELETED else ("__setattr__", setattr)
    if isinstance(owner, Class) and content is not DELETED:
        _store_in_class(trace, owner, name, content)
    elif isinstance(owner, Tensor) and content is not DELETED:
        tensors.emit(trace, owner.capture, SET_ATTRIBUTE, (owner, Constant(name), content), {})
    elif isinstance(owner, GraphValue) and name == "shape" and content is not DELETED:
        ndarrays.set_shape(trace, owner, content)
    elif isinstance(owner, Function) and content is not DELETED:
        _store_in_new_function(trace, owner, name, content)
    elif not isinstance(owner, Instance | NewInstance):
        raise Unsupported(f"the attribute `{name}` of {trace.describe(owner)} is changed")
    elif inherits(trace, owner.cls, hook, *PLAIN_OWNERS):
        if isinstance(owner, NewInstance) and real is setattr:
            owner.has_plain_setattr = True
        store_plainly(trace, owner, name, content, real)
    else:
        method = special_method(trace, owner, hook)
        assert method is not None
        trace.call(method, Constant(name), *_unless_deleted(content))


def _unless_deleted(content: Variable) -> list[Variable]:
    return [] if content is DELETED else [content]


def _store_in_new_function(trace: Trace, function: Function, name: str, content: Variable) -> None:
    is_member = find_in_mro(types.FunctionType, name) is not ABSENT
    if is_member and not is_one_of(trace.class_of(content).value, FUNCTION_MEMBERS.get(name, ())):
        raise Unsupported(f"the attribute `{name}` of a new function is changed")
    if function.exists_at_run_time:
        trace.graph.effect(setattr, function, Constant(name), content)
    (function.members if is_member else function.fields)[name] = content


def _store_in_class(trace: Trace, cls: Class, name: str, content: Variable) -> None:
    """Replace one piece of plain data with another, which leaves every lookup on its path."""
    metaclass, old = trace.class_of(cls), class_entry(trace, cls, name)
    if (
        old is None
        or (name.startswith("__") and name.endswith("__"))
        or not inherits(trace, metaclass, "__setattr__", type)
        or class_entry(trace, metaclass, name)
        or any(_is_descriptor(trace, each) for each in (old, content))
    ):
        raise Unsupported(f"`{name}` of {trace.describe(cls)} is set, and is not plain data")
    trace.graph.effect(setattr, cls, Constant(name), content)
    trace.heap.class_attributes.setdefault(name, {})[id(cls.value)] = content


def _is_descriptor(trace: Trace, entry: Variable) -> bool:
    kind = trace.class_of(entry)
    return any(class_entry(trace, kind, name) for name in ("__get__", "__set__", "__delete__"))


def store_plainly(
    trace: Trace, owner: Instance | NewInstance, name: str, content: Variable, real: Any
) -> None:
    """Do what `object.__setattr__` or `__delattr__` does. `real` does the same at run time."""
    entry = class_entry(trace, owner.cls, name)
    is_slot = isinstance(entry, External) and is_slot_named(entry.value, name)
    if entry is not None and intercepts_stores(trace, entry) and not is_slot:
        _store_through(trace, entry, owner, content)
        return
    if not is_slot and find_in_mro(owner.cls.value, "__dict__") is ABSENT:
        raise WouldRaise(
            f"{trace.describe(owner)} cannot have the attribute `{name}`", AttributeError
        )
    if content is DELETED and own_attribute(trace, owner, name) is None:
        raise WouldRaise(f"{trace.describe(owner)} has no attribute `{name}`", AttributeError)
    if trace.graph.is_in_block and is_same(own_attribute(trace, owner, name), content):
        return
    if owner.exists_at_run_time:
        trace.graph.effect(real, owner, Constant(name), *_unless_deleted(content))
    if isinstance(owner, Instance):
        if holder := holder_of(trace, owner, name):
            trace.heap.store(holder, name, content)
    elif content is DELETED:
        del owner.fields[name]
        if owner.namespace is not None:
            owner.namespace.removals += 1
    else:
        owner.fields[name] = content


def _store_through(
    trace: Trace, descriptor: External | Constant, owner: Variable, content: Variable
) -> None:
    field, hook = ("fdel", "__delete__") if content is DELETED else ("fset", "__set__")
    setter: Variable | None
    if is_one_of(type(descriptor.value), ACCESSORS) and descriptor.value in WRITERS:
        if descriptor.source is not None:
            trace.assume.identical(descriptor.source, descriptor.value)
        WRITERS[descriptor.value](trace, owner, content)
        return
    if trace.class_of(descriptor).value is property and descriptor.source is not None:
        setter = trace.field(descriptor, field)
        setter = None if trace.class_of(setter).value is type(None) else setter
    else:
        setter = special_method(trace, descriptor, hook)
    if setter is None:
        raise WouldRaise(f"{trace.describe(descriptor)} has no {hook}", AttributeError)
    trace.call(setter, owner, *_unless_deleted(content))
