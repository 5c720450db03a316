"""Splits a decorated function into its decorator, options and attributes, and rebuilds it.

Pickles name `find`, `decorate` and `restore`, so these keep their names and parameters.
"""

import dataclasses
import functools
import importlib
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from guardcache._pickling import methods
from guardcache._pickling.cloudpickling import is_sent_by_value
from guardcache._pickling.handler import Decoration, PicklableHandler
from guardcache.core import Dispatcher, function_of, handler_of


def decoration_of(dispatcher: Dispatcher) -> Decoration | Any:
    """False for a dispatcher that neither `jit` nor `specialize` made."""
    handler = handler_of(dispatcher)
    return isinstance(handler, PicklableHandler) and handler.decoration(function_of(dispatcher))


def reduce(dispatcher: Dispatcher, base: type) -> tuple[Any, ...]:
    """By value. The attributes come last, as a recursive function is decorated half made."""
    make, source, options = decoration_of(dispatcher)
    if not is_sent_by_value(function_of(dispatcher).__module__, base):
        source = reference_to(source)
    file = function_of(dispatcher).__code__.co_filename
    arguments = make, source, options, file if os.path.isfile(file) else None
    return decorate, arguments, attributes_of(dispatcher), None, None, restore


def decorate(
    make: Callable[..., Any], source: object, options: dict[str, Any], file: str | None = None
) -> Dispatcher:
    # cloudpickle drops the name of the file, by which profiles know a function when they merge.
    if file and isinstance(source, types.FunctionType) and source.__code__.co_filename[:1] == "<":
        source.__code__ = _from_file(source.__code__, file)
    dispatcher: Dispatcher = make(**options)(source)
    return dispatcher


def _from_file(code: types.CodeType, file: str) -> types.CodeType:
    constants = [_from_file(c, file) if type(c) is types.CodeType else c for c in code.co_consts]
    return code.replace(co_filename=file, co_consts=tuple(constants))


def attributes_of(dispatcher: Dispatcher) -> tuple[dict[str, Any], type | None]:
    """What was set on it since it was made, and the class whose method it is, if it is bound."""
    function, changed = function_of(dispatcher), {}
    for name, value in vars(dispatcher).items():
        is_copied = hasattr(function, name) and (
            getattr(function, name) is value or name in ("__name__", "__annotations__")
        )
        if not is_copied and name not in ("__wrapped__", *_own_attributes(dispatcher)):
            changed[name] = value
    return changed, methods.owner_of(dispatcher)


def restore(dispatcher: Dispatcher, attributes: tuple[dict[str, Any], type | None]) -> None:
    changed, owner = attributes
    own = {name: vars(dispatcher)[name] for name in _own_attributes(dispatcher)}
    functools.update_wrapper(dispatcher, function_of(dispatcher))
    vars(dispatcher).update(changed | own)
    if owner is not None:
        methods.mark_as_method(dispatcher, owner)


def _own_attributes(dispatcher: Dispatcher) -> tuple[str, ...]:
    handler = handler_of(dispatcher)
    return handler.own_attributes if isinstance(handler, PicklableHandler) else ()


def find(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def global_name(dispatcher: Dispatcher) -> tuple[str, str] | None:
    """The module and the name to pickle it by, if any."""
    module, name = dispatcher.__module__, vars(dispatcher)["__qualname__"]
    if _found_at(module, name) is dispatcher:
        return module, name
    if _found_at(module, f"{name}.__func__") is dispatcher:  # a class method
        return module, f"{name}.__func__"
    # Another name, as in `fast = jit(slow)`, may not exist in a worker. It is the last resort.
    for namespace in (module, "__main__"):
        for alias, value in list(getattr(sys.modules.get(namespace), "__dict__", {}).items()):
            if value is dispatcher:
                return None if _options_pickle(dispatcher) else (namespace, alias)
    return None


def reference_to(source: object) -> object:
    """What to pickle for a function whose name gives a class method or a decoration of it."""
    if not isinstance(source, types.FunctionType):
        return source
    module, name = source.__module__, source.__qualname__
    if isinstance(_found_at(module, name), types.MethodType):
        name += ".__func__"
    if isinstance(_found_at(module, name), Dispatcher):
        name += ".__wrapped__"
    is_hidden = name != source.__qualname__ and _found_at(module, name) is source
    return _Reference(module, name) if is_hidden else source


@dataclasses.dataclass
class _Reference:
    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.module, self.name)


def _found_at(module: str, name: str) -> object:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _options_pickle(dispatcher: Dispatcher) -> bool:
    try:
        pickle.dumps(decoration_of(dispatcher)[2])
    except Exception:
        return False
    return True
