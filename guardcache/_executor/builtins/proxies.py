"""Objects that stand for another: `MappingProxyType` and weak references."""

import gc
import operator
import types
import weakref

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import containers
from guardcache._executor.python.attributes import load_attribute
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.operators import is_identical
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    External,
    Instance,
    NewBuiltin,
    Variable,
)
from guardcache.core import CallExprNode, ConstantExprNode, ItemExprNode

_Proxy = types.MappingProxyType
_OPERATORS = {"__getitem__": operator.getitem, "__contains__": operator.contains}
_OPERATORS |= {"__len__": len, "__iter__": iter}


@rule_for(_Proxy)
def _new_proxy(trace: Trace, mapping: Variable, /) -> Variable:
    containers.dict_inside(trace, mapping)
    return NewBuiltin(Constant(_Proxy), maker=_Proxy, args=[mapping])


def _mapping_behind(trace: Trace, proxy: Variable) -> Variable:
    if trace.class_of(proxy).value is _Proxy:
        if isinstance(proxy, NewBuiltin):
            return proxy.args[0]
        if proxy.source is not None and not trace.heap.class_attributes:  # it may be a class's
            mapping = ItemExprNode(
                CallExprNode(gc.get_referents, proxy.source), ConstantExprNode(0)
            )
            return trace.read(mapping)
    raise Unsupported(f"the mapping behind {trace.describe(proxy)} is needed")


def _forwarding_rule(name: str) -> Rule:
    def rule(trace: Trace, proxy: Variable, /, *args: Variable) -> Variable:
        mapping = _mapping_behind(trace, proxy)
        if name in _OPERATORS:
            return trace.call(Constant(_OPERATORS[name]), mapping, *args)
        return trace.call(load_attribute(trace, mapping, name), *args)

    return rule


for _name in (*_OPERATORS, "get", "keys", "values", "items", "copy"):
    RULES[getattr(_Proxy, _name)] = _forwarding_rule(_name)


@rule_for(weakref.ref.__call__)
def _referent(trace: Trace, reference: Variable, /) -> Variable:
    if reference.source is None or not issubclass(trace.class_of(reference).value, weakref.ref):
        raise Unsupported(f"{trace.describe(reference)} is not a weak reference from outside")
    referent = trace.read(CallExprNode(weakref.ref.__call__, reference.source))
    # Guards see it as the call starts. It has not died since if a variable still refers to it.
    holders = (each for frame in trace.frames for each in frame.locals.values())
    for holder in (NONE, *holders):
        if isinstance(holder, External | Instance | Constant) and holder.value is referent.value:
            is_identical(trace, holder, referent)
            return holder
    raise Unsupported(f"what {trace.describe(reference)} refers to may have died during the call")
