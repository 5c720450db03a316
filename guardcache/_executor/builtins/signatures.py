"""`inspect.signature` of Python functions and methods. Its own code is too long to inline."""

import inspect
import operator
import sys
import types
from inspect import Parameter

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import calls, containers
from guardcache._executor.state.exceptions import Opaque
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    Function,
    Mapping,
    Method,
    NewInstance,
    Variable,
)
from guardcache.core import AttributeExprNode, CallExprNode, ExternVarExprNode

_SIGNATURE = inspect.signature.__code__
_OVERRIDES = ("__signature__", "__text_signature__", "_partialmethod", "__partialmethod__")
_MAX_WRAPPERS = 16


def _fixed(trace: Trace, value: object) -> Variable:
    return trace.read(ExternVarExprNode(repr(value), value))


def _new(trace: Trace, cls: type, **fields: Variable) -> Variable:
    made = trace.call(Constant(object.__new__), _fixed(trace, cls))
    assert isinstance(made, NewInstance)
    made.fields.update({f"_{name}": content for name, content in fields.items()})
    return made


def _annotation(trace: Trace, function: Function, name: str) -> Variable:
    if sys.version_info >= (3, 14) or function.source is None:  # reading them may run code
        return Opaque("annotation")
    read = operator.methodcaller("get", name, Parameter.empty)
    return trace.read(CallExprNode(read, AttributeExprNode(function.source, "__annotations__")))


def _unwrap(trace: Trace, function: Variable) -> Function:
    for _ in range(_MAX_WRAPPERS):
        function = trace.examine(function)
        if not isinstance(function, Function) or function.source is None:
            break
        names = containers.as_dict(trace, trace.field(function, "__dict__"))
        if any(containers.dict_get(trace, names, Constant(name)) for name in _OVERRIDES):
            break
        wrapped = containers.dict_get(trace, names, Constant("__wrapped__"))
        if wrapped is None:
            return function
        function = wrapped
    raise Unsupported(f"there is no rule for the signature of {trace.describe(function)}")


@CALLS.register_for(Function)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    if not isinstance(callee, Function) or callee.code is not _SIGNATURE:
        return None
    if len(args) != 1 or kwargs:
        raise Unsupported("there is no rule for this call of inspect.signature")
    target = trace.examine(args[0])
    function = _unwrap(trace, target.function if isinstance(target, Method) else target)
    code = function.code
    bare = types.FunctionType(code, {}, closure=tuple(types.CellType() for _ in code.co_freevars))
    if isinstance(target, Method) and not code.co_argcount:
        raise Unsupported("the signature of a method has no parameter for its object")
    parameters = {}
    for index, (name, plain) in enumerate(inspect.signature(bare).parameters.items()):
        key = index - code.co_argcount if index < code.co_argcount else name
        is_collector = plain.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        default = None if is_collector else calls.default_of(trace, function, key)
        if index or not isinstance(target, Method):
            parameters[name] = _new(
                trace,
                Parameter,
                name=Constant(name),
                kind=_fixed(trace, plain.kind),
                default=default or _fixed(trace, Parameter.empty),
                annotation=_annotation(trace, function, name),
            )
    view = trace.call(Constant(types.MappingProxyType), Mapping(parameters))
    returned = _annotation(trace, function, "return")
    return _new(trace, inspect.Signature, parameters=view, return_annotation=returned)
