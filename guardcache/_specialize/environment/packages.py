"""Finding the kernels that a wrapper forwards to, whose packages are no libraries."""

import contextlib
import dis
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from guardcache._inspect import kinds
from guardcache._inspect.usage import reads_of
from guardcache._specialize.ledger import class_entry
from guardcache._specialize.objects import libraries

# A kernel that holds a function of one of these is using it, not forwarding to it.
_TOOLS = {"numpy", "scipy", "torch", "paddle", "jax", "jaxlib", "numba", "guardcache"}
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def unwrap(function: object) -> list[object]:
    """The function, and each that `functools.wraps` says it stands for."""
    layers = {id(function): function}
    while True:
        if isinstance(function, types.MethodType):
            function = function.__func__
        elif "__wrapped__" in kinds.namespace_of(function):
            function = kinds.namespace_of(function)["__wrapped__"]
        elif isinstance(function, functools.partial):
            function = function.func
        if id(function) in layers:
            return list(layers.values())
        layers[id(function)] = function


def packages_behind(function: object) -> set[str]:
    """The installed packages of the code that it holds, or hands its `*args` on to."""
    packages: set[str] = set()
    names: set[str] = set()  # the attributes that the code met so far reads
    pending, seen = [function], {}
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, types.ModuleType) or kinds.is_plain(value):
            continue
        seen[id(value)] = value
        if isinstance(code := _code_of(value), types.FunctionType):
            if kinds.is_installed(code):
                packages.add(kinds.package_of(code))
            reads = reads_of(code.__code__)
            pending += _forwarded_to(code)
            names.update(reads.loose_names)
            names.update(str(step.key) for path in reads.paths for step in path.steps)
        if type(value) is not types.FunctionType or _may_forward(value):
            pending += _held_by(value, names)
    packages -= _TOOLS | sys.stdlib_module_names
    kernel = _code_of(unwrap(function)[-1])
    if type(kernel) is types.FunctionType and kinds.is_installed(kernel):
        packages.add(kinds.package_of(kernel))
    return packages


def _may_forward(function: types.FunctionType) -> bool:
    """All may but the user's own function that takes fixed parameters and computes its result."""
    code = function.__code__
    if code.co_flags & _VARIADIC or "__wrapped__" in vars(function) or kinds.is_installed(function):
        return True
    instructions = list(dis.get_instructions(code))
    returns_a_call = any(
        first.opname.startswith("CALL") and second.opname == "RETURN_VALUE"
        for first, second in itertools.pairwise(instructions)
    )
    operators = [each.argrepr for each in instructions if each.opname == "BINARY_OP"]
    return returns_a_call or all(each.endswith(("=", "[]")) for each in operators)


def _forwarded_to(function: types.FunctionType) -> Iterator[object]:
    """Each object along `a.b`, where a function with starred parameters calls `a.b(*args)`."""
    code, package = function.__code__, kinds.package_of(function)
    is_tool = package in _TOOLS or package in sys.stdlib_module_names
    if not code.co_flags & _VARIADIC or (is_tool and kinds.is_installed(function)):
        return
    # The positions of a call and of the first name in it have the same line and column.
    starts = [(each, (each.positions or ())[::2]) for each in dis.get_instructions(code)]
    calls = {start for each, start in starts if each.opname == "CALL_FUNCTION_EX"}
    called = [each.argval for each, start in starts if start in calls]
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for scope, name, steps in reads_of(code).paths:
        if name in called:
            with contextlib.suppress(AttributeError, KeyError, ValueError):  # it is not set yet
                value = cells[name].cell_contents if scope == "cell" else function.__globals__[name]
                yield value
                for step in itertools.takewhile(lambda step: step.is_attribute, steps):
                    is_module = isinstance(value, types.ModuleType)
                    value = (getattr if is_module else inspect.getattr_static)(value, str(step.key))
                    yield value


def _code_of(value: object) -> object:
    return value if type(value) is types.FunctionType else class_entry(type(value), "__call__")


def _held_by(value: Any, names: set[str]) -> Iterator[object]:
    if isinstance(value, type):
        return
    if isinstance(value, tuple | list | dict):
        yield from list(dict.values(value) if isinstance(value, dict) else value)
    for base in type(value).__mro__:
        yield from [getattr(value, name) for name in libraries.HOLDERS.get(base, ())]
    if isinstance(value, types.FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents
    slots = {name: getattr(value, name, None) for name in kinds.slots_of(type(value))}
    for name, held in [*kinds.namespace_of(value).items(), *slots.items()]:
        if name in names or (callable(value) and callable(held)):
            yield held
