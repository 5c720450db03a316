"""`import` inside a function, of modules that have been imported before."""

import importlib.util
import sys
import types

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.attributes import load_attribute, optional_attribute
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.opcodes import opcode
from guardcache._executor.python.operators import is_identical, truth
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, Constant, Variable
from guardcache.core import AttributeExprNode, ExternVarExprNode

_MODULES = ExternVarExprNode("sys.modules", sys.modules)


def _entry(trace: Trace, table: Variable, name: str) -> Variable | None:
    return containers.dict_get(trace, containers.as_dict(trace, table), Constant(name))


def _namespace(trace: Trace, frame: SymbolicFrame, name: str) -> Variable:
    scope = frame.function.scope
    return trace.external(AttributeExprNode(scope.source, name), getattr(scope.function, name))


def _module(trace: Trace, name: str) -> Variable:
    module = _entry(trace, trace.read(_MODULES), name)
    if module is None:
        raise Unsupported(f"the module `{name}` has not been imported yet")
    if is_identical(trace, module, NONE):
        raise WouldRaise(f"the import of `{name}` is blocked", ModuleNotFoundError)
    spec = optional_attribute(trace, module, "__spec__") or NONE
    if truth(trace, optional_attribute(trace, spec, "_initializing") or NONE):  # Python may wait
        raise Unsupported(f"the module `{name}` is still being imported")
    return module


def _package(trace: Trace, frame: SymbolicFrame) -> str:
    names = _namespace(trace, frame, "__globals__")
    package = trace.known(_entry(trace, names, "__package__") or NONE)
    spec = _entry(trace, names, "__spec__") or NONE
    if not is_identical(trace, spec, NONE):
        parent = trace.known(load_attribute(trace, spec, "parent"))
        package = parent if package in (None, parent) else None  # Python warns if they differ
    if type(package) is not str:
        raise Unsupported("the package of a relative import is unclear")
    return package


@opcode
def import_name(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    level, members = map(trace.known, frame.pop_many(2))
    hook = _entry(trace, _namespace(trace, frame, "__builtins__"), "__import__") or NONE
    is_builtin = trace.class_of(hook).value is types.BuiltinFunctionType
    if not is_builtin or trace.known(hook).__name__ != "__import__":
        raise Unsupported("`__import__` has been replaced")
    if level:
        name = try_out(importlib.util.resolve_name, "." * level + name, _package(trace, frame))
    module = _module(trace, name)
    if not members and "." in name:
        module = _module(trace, name.partition(".")[0])
    elif members and optional_attribute(trace, module, "__path__"):
        for member in members:  # a package imports the submodules that it lacks
            _member(trace, module, member)
    frame.push(module)


def _member(trace: Trace, module: Variable, name: str) -> Variable:
    member = optional_attribute(trace, module, name)
    if member is None:
        raise Unsupported(f"`{name}` is imported from {trace.describe(module)}, which lacks it")
    return member


@opcode
def import_from(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.push(_member(trace, frame.stack[-1], name))
