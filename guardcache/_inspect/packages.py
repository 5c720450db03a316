"""Which package a function, class or module belongs to, and whether that is installed."""

import os
import sys
import types

from guardcache._inspect.lookup import instance_dict, is_python_class

_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def package_of(value: object) -> str:
    """The top-level package that defines a function, a class or a module."""
    return _module_name(value).partition(".")[0]


def _module_name(value: object) -> str:
    if isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        name = instance_dict(value).get("__name__")
    else:
        name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else ""


def is_installed(value: object) -> bool:
    """Whether a function, class or module belongs to Python or to an installed package."""
    package = package_of(value)
    if package == "guardcache" or package in sys.builtin_module_names:
        # A class that `exec` defines without a `__name__` claims to be from builtins.
        return not (package == "builtins" and isinstance(value, type) and is_python_class(value))
    if package == "__main__" or (isinstance(value, type) and _is_made_for_caller(value, package)):
        return False
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(package)
    names = instance_dict(module)
    if not names.get("__file__"):  # a namespace package, whose parts can be anywhere
        names = instance_dict(sys.modules.get(_module_name(value))) or names
    file = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    if not isinstance(file, str):
        return False
    if package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def _is_made_for_caller(cls: type, package: str) -> bool:
    """`ABCMeta(...)`, `new_class` and `make_dataclass` give a class their own module's name."""
    if package not in ("abc", "types") or not is_python_class(cls):
        return False
    return vars(sys.modules[package]).get(cls.__name__) is not cls
