"""Which packages a walk searches. The other installed ones are libraries, trusted not to change.

It searches the package of each kernel, and those of the kernels that a wrapper forwards to.
"""

import contextlib
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from guardcache._inspect.kinds import is_plain
from guardcache._inspect.lookup import ABSENT, cells_of, find_in_mro, instance_dict, slots_of
from guardcache._inspect.packages import is_installed, package_of
from guardcache._inspect.reads import computes_its_result, names_called_with_star, reads_of
from guardcache._specialize.objects.libraries import wrapper_fields
from guardcache._support.extent import TooLarge

# A kernel that holds a function of one of these is using it, not forwarding to it.
_TOOLS = {"numpy", "scipy", "torch", "paddle", "jax", "jaxlib", "numba", "guardcache"}
_TOOLS |= sys.stdlib_module_names
_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_MAX_FORWARDED_FUNCTIONS = 250  # past that it is a whole library, and each hit would be slow


class Packages:
    def __init__(self) -> None:
        self.unsearchable: set[str] = set()
        self._searched: set[str] = set()
        self._forwarded_to: set[str] = set()  # those that are searched only for a wrapper's sake
        self.restart()

    def restart(self) -> None:
        self._trusted: set[str] = set()
        self._forwarded_functions = 0

    def is_library(self, value: object) -> bool:
        package = package_of(value)
        if package in self._searched or not is_installed(value):
            return False
        self._trusted.add(package)
        return True

    def is_consistent(self) -> bool:
        """False if the walk trusted a package before it met a kernel of that package."""
        return self._trusted.isdisjoint(self._searched)

    def add_kernel(self, kernel: object) -> None:
        self._searched.add(package_of(kernel))
        found = _packages_behind(kernel) - self._searched - self.unsearchable
        self._forwarded_to |= found
        self._searched |= found

    def count_function(self, function: types.FunctionType) -> None:
        self._forwarded_functions += package_of(function) in self._forwarded_to
        if self._forwarded_functions > _MAX_FORWARDED_FUNCTIONS:
            raise TooLarge(f"it reaches more than {_MAX_FORWARDED_FUNCTIONS} functions")

    def give_up_on_installed(self) -> bool:
        """Stop searching the packages that wrappers forward to, and say whether there were any."""
        given_up, self._forwarded_to = self._forwarded_to, set()
        self.unsearchable |= given_up
        self._searched -= given_up
        return bool(given_up)


def unwrap(function: object) -> list[object]:
    """The function, and each that `functools.wraps` says it stands for."""
    layers = {id(function): function}
    while True:
        if isinstance(function, types.MethodType):
            function = function.__func__
        elif "__wrapped__" in instance_dict(function):
            function = instance_dict(function)["__wrapped__"]
        elif isinstance(function, functools.partial):
            function = function.func
        if id(function) in layers:
            return list(layers.values())
        layers[id(function)] = function


def _packages_behind(function: object) -> set[str]:
    """The installed packages of the code that it holds, or hands its `*args` on to."""
    packages: set[str] = set()
    names: set[str] = set()  # the attributes that the code met so far reads
    pending, seen = [function], {}
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, types.ModuleType) or is_plain(value):
            continue
        seen[id(value)] = value
        if isinstance(code := _code_of(value), types.FunctionType):
            if is_installed(code):
                packages.add(package_of(code))
            reads = reads_of(code.__code__)
            pending += _forwarded_to(code)
            names |= reads.attributes
            names.update(str(step.key) for path in reads.paths for step in path.steps)
        if type(value) is not types.FunctionType or _may_forward(value):
            pending += _held_by(value, names)
    packages -= _TOOLS
    kernel = _code_of(unwrap(function)[-1])
    if type(kernel) is types.FunctionType and is_installed(kernel):
        packages.add(package_of(kernel))
    return packages


def _may_forward(function: types.FunctionType) -> bool:
    """All may but the user's own function that takes fixed parameters and computes its result."""
    code = function.__code__
    is_wrapper = bool(code.co_flags & _VARIADIC) or "__wrapped__" in vars(function)
    return is_wrapper or is_installed(function) or not computes_its_result(code)


def _forwarded_to(function: types.FunctionType) -> Iterator[object]:
    """Each object along `a.b`, where a function with starred parameters calls `a.b(*args)`."""
    code = function.__code__
    if not code.co_flags & _VARIADIC or (package_of(function) in _TOOLS and is_installed(function)):
        return
    called = names_called_with_star(code)
    for scope, name, steps in reads_of(code).paths:
        variables = cells_of(function) if scope == "cell" else function.__globals__
        if name in called and (value := variables.get(name, ABSENT)) is not ABSENT:
            yield value
            with contextlib.suppress(AttributeError, KeyError, ValueError):  # it is not set yet
                for step in itertools.takewhile(lambda step: step.is_attribute, steps):
                    is_module = isinstance(value, types.ModuleType)
                    value = (getattr if is_module else inspect.getattr_static)(value, str(step.key))
                    yield value


def _code_of(value: object) -> object:
    return value if type(value) is types.FunctionType else find_in_mro(type(value), "__call__")


def _held_by(value: Any, names: set[str]) -> Iterator[object]:
    if isinstance(value, type):
        return
    if isinstance(value, tuple | list | dict):
        yield from list(dict.values(value) if isinstance(value, dict) else value)
    yield from [getattr(value, name) for name in wrapper_fields(value)]
    if isinstance(value, types.FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__, *cells_of(value).values())
    slots = {name: getattr(value, name, None) for name in slots_of(type(value))}
    for name, held in [*instance_dict(value).items(), *slots.items()]:
        if name in names or (callable(value) and callable(held)):
            yield held
