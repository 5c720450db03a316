"""What a schema says about an operator, and how a call binds to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

NO_DEFAULT: Any = Parameter.empty


@dataclass(frozen=True, slots=True)
class Type:
    """`Tensor(a!)[]?` has the base `Tensor` and the alias `a`, and all three flags."""

    base: str
    alias: str | None = None
    is_mutated: bool = False
    is_list: bool = False
    is_optional: bool = False


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    type: Type
    default: Any = NO_DEFAULT
    is_keyword_only: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    """`source` is the argument that this result is a view of, or with `!` that it is."""

    name: str | None
    type: Type
    source: str | None = None


@dataclass(frozen=True, slots=True)
class Schema:
    text: str
    name: str
    positional: tuple[Argument, ...]
    keyword_only: tuple[Argument, ...]
    results: tuple[Result, ...]

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return self.positional + self.keyword_only

    def bind(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        wrap_default: Callable[[Any], Any] = lambda default: default,
    ) -> dict[str, Any]:
        """Every argument by name, in order. Raises TypeError as a Python function would."""
        if len(args) > len(self.positional):
            limit = len(self.positional)
            raise TypeError(f"{self.name} takes {limit} arguments by position, not {len(args)}")
        bound = {each.name: value for each, value in zip(self.positional, args, strict=False)}
        rest = dict(kwargs)
        for argument in self.arguments[len(args) :]:
            if argument.name in rest:
                bound[argument.name] = rest.pop(argument.name)
            elif argument.default is NO_DEFAULT:
                raise TypeError(f"{self.name} is missing the argument {argument.name!r}")
            else:
                default = argument.default  # a list is new for each call
                bound[argument.name] = wrap_default(
                    [*default] if type(default) is list else default
                )
        for name in rest:
            fault = "two values for the" if name in bound else "an unexpected"
            raise TypeError(f"{self.name} got {fault} argument {name!r}")
        return bound

    def split(self, bound: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `args` and `kwargs` that the body, the meta rule and the converters get."""
        args = tuple([bound[each.name] for each in self.positional])
        return args, {each.name: bound[each.name] for each in self.keyword_only}

    def describe_result(self, index: int) -> str:
        if name := self.results[index].name:
            return f"the result `{name}`"
        return "the result" if len(self.results) == 1 else f"result {index}"
