"""A user's operator, with what was registered for it, and the table of all of them."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from guardcache._errors import CustomOpError
from guardcache._ops.custom.schema import NO_DEFAULT, Schema
from guardcache.sir import Op

Function: TypeAlias = Callable[..., Any]
FunctionT = TypeVar("FunctionT", bound=Function)

_BACKENDS = ("torch", "inductor", "paddle", "jax")
_OPERATORS: dict[str, CustomOp] = {}


def find_custom(name: str) -> CustomOp | None:
    """The operator with a qualified name such as `demo::scale_`."""
    return _OPERATORS.get(name)


class CustomOp:
    """A function that `jit` captures as one statement. `guardcache.custom_op` makes these."""

    __qualname__: str

    def __init__(self, schema: Schema, body: Function) -> None:
        _check_signature(schema, body, "body")
        functools.update_wrapper(self, body, updated=())
        self.schema = schema
        self.body = body
        self._binds_itself = _binds_as(schema, body)
        self.op = Op(schema.name, self)
        self.meta_rule: Function | None = None
        self.converters: dict[str, Function] = {}
        self.revision = 0  # entries guard it, so none outlives a registration
        earlier = _OPERATORS.setdefault(schema.name, self)
        if earlier is not self:
            code = getattr(earlier.body, "__code__", None)
            where = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
            raise CustomOpError(f"the operator {schema.name} is already defined{where}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._binds_itself:
            args, kwargs = self.schema.split(self.schema.bind(args, kwargs))
        return self.body(*args, **kwargs)

    def register_meta(self, rule: FunctionT) -> FunctionT:
        """Set the rule that takes a `MetaInfo` for each tensor and gives those of the results."""
        _check_signature(self.schema, rule, "meta rule")
        self.meta_rule = rule
        self.revision += 1
        return rule

    def register_converter(self, backend: str) -> Callable[[FunctionT], FunctionT]:
        """Set the function that runs on a backend's tensors in the place of the body."""
        if backend not in _BACKENDS:
            names = ", ".join(map(repr, _BACKENDS))
            raise CustomOpError(f"a converter's backend must be one of {names}, not {backend!r}")

        def register(converter: FunctionT) -> FunctionT:
            _check_signature(self.schema, converter, "converter")
            self.converters[backend] = converter
            self.revision += 1
            return converter

        return register

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<custom operator {self.schema.text}>"


def _binds_as(schema: Schema, body: Function) -> bool:
    """Whether Python's own binding, which is much faster, gives what the schema's does."""
    if type(body) is not types.FunctionType:
        return False
    parameters = inspect.signature(body, follow_wrapped=False).parameters.values()
    return len(parameters) == len(schema.arguments) and all(
        own.name == each.name
        and own.kind is (own.KEYWORD_ONLY if each.is_keyword_only else own.POSITIONAL_OR_KEYWORD)
        and type(own.default) is type(each.default) is not list
        and own.default == each.default
        for own, each in zip(parameters, schema.arguments, strict=True)
    )


def _check_signature(schema: Schema, function: Function, role: str) -> None:
    if not callable(function):
        raise TypeError(f"the {role} of {schema.name} must be callable, not {function!r}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # written in C
        return
    args, kwargs = schema.split({each.name: each for each in schema.arguments})
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        message = f"the {role} of {schema.name} does not take the schema's arguments: {error}"
        raise CustomOpError(message) from None
    for name, argument in bound.arguments.items() if role == "body" else ():
        default = signature.parameters[name].default
        if default is NO_DEFAULT or argument.default is NO_DEFAULT:
            continue
        if (list(default) if type(default) is tuple else default) != argument.default:
            raise CustomOpError(
                f"`{name}` of {schema.name} defaults to {argument.default!r} in the schema,"
                f" but to {default!r} in the body"
            )
