"""The attributes of functions and bound methods."""

import types

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import attributes
from guardcache._executor.python.attribute_stores import FUNCTION_MEMBERS
from guardcache._executor.python.attributes import as_instance
from guardcache._executor.python.builtin_calls import rule_for
from guardcache._executor.python.operators import is_identical
from guardcache._executor.state.rules import ATTRIBUTES
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Function,
    Instance,
    Mapping,
    Method,
    Namespace,
    Variable,
    literal,
)
from guardcache._inspect.lookup import ABSENT, find_in_mro, is_one_of
from guardcache.core import AttributeExprNode

_CALLABLES = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)


@ATTRIBUTES.register
def _attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    match owner:
        case Function() if name == "__code__":
            return Constant(owner.code)
        case Function(source=None):
            found = _of_new_function(trace, owner, name)
        case Function():
            found = attributes.instance_attribute(trace, as_instance(trace, owner), name)
        case Method() if name == "__self__":
            return owner.receiver
        case Method() if find_in_mro(trace.class_of(owner).value, name) is ABSENT:
            found = attributes.find_attribute(trace, owner.function, name)
        case Method() if name == "__func__":
            return owner.function
        case _:
            return None
    return attributes.require_attribute(trace, owner, name, found)


@rule_for(*(cls.__call__ for cls in _CALLABLES))
def _call(trace: Trace, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    is_unknown = isinstance(trace.examine(callee), Instance)  # which would come back here
    if is_unknown or not is_one_of(trace.class_of(callee).value, _CALLABLES):
        raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")
    return trace.tail_call(callee, *args, **kwargs)


@rule_for(types.MethodType, types.FunctionType.__get__)
def _bind(
    trace: Trace, function: Variable, receiver: Variable, cls: Variable | None = None, /
) -> Variable:
    if not isinstance(trace.examine(function), Function) or is_identical(trace, receiver, NONE):
        raise Unsupported(f"{trace.describe(function)} is bound in an unusual way")
    return Method(function, receiver)


def _of_new_function(trace: Trace, function: Function, name: str) -> Variable | None:
    if find_in_mro(types.FunctionType, name) is ABSENT:
        return function.fields.get(name)
    if name == "__dict__":
        function.namespace = function.namespace or Namespace(function.fields, owner=function)
        return function.namespace
    if name in function.members:
        return function.members[name]
    if name not in FUNCTION_MEMBERS or function.exists_at_run_time:
        raise Unsupported(f"the attribute `{name}` of a new function is read")
    if name == "__module__":
        return (
            trace.item(AttributeExprNode(function.scope.source, "__globals__"), "__name__") or NONE
        )
    cells = tuple(types.CellType() for _ in function.closure)
    default = getattr(types.FunctionType(function.code, {}, closure=cells), name)
    return function.members.setdefault(name, Mapping({}) if default == {} else literal(default))
