"""The specs: how the values of a parameter are sorted into classes."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, final

_AXIS_RULES = ("exact", "any", "pow2")


class Spec:
    """What the specs share."""

    __slots__ = ()


@final
@dataclass(frozen=True, slots=True)
class Array(Spec):
    """Sorts arrays and tensors by type, dtype, layout, device, and as much of the shape as asked.

    `shape` is `"exact"`, `"rank"`, or a rule per axis: `"exact"`, `"any"`, or `"pow2"`, for sizes
    that round up to the same power of two. With `align`, data at a multiple of that many bytes is
    a different class from data that is not.
    """

    shape: str | Sequence[str] = "exact"
    _: KW_ONLY
    align: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.shape, tuple | list):
            object.__setattr__(self, "shape", tuple(self.shape))
            for rule in self.shape:
                if not isinstance(rule, str) or rule not in _AXIS_RULES:
                    raise ValueError(f"shape: an axis is 'exact', 'any' or 'pow2', not {rule!r}")
        elif not isinstance(self.shape, str) or self.shape not in ("exact", "rank"):
            error = ValueError if isinstance(self.shape, str) else TypeError
            raise error(f"shape must be 'exact', 'rank' or a rule per axis, not {self.shape!r}")
        if self.align is not None:
            align = _require_positive("align", self.align)
            if align.bit_count() != 1:
                raise ValueError(f"align must be a power of two, not {align}")
            object.__setattr__(self, "align", align)


@final
@dataclass(frozen=True, slots=True, kw_only=True)
class Int(Spec):
    """Sorts integers by type and, if asked, by whether they are 1 or a multiple of a number."""

    equals_one: bool = False
    divisible_by: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.equals_one, bool):
            raise TypeError(f"equals_one must be True or False, not {self.equals_one!r}")
        if self.divisible_by is not None:
            divisor = _require_positive("divisible_by", self.divisible_by)
            object.__setattr__(self, "divisible_by", divisor)


@final
@dataclass(frozen=True, slots=True)
class Const(Spec):
    """Each value is a class of its own, with exact types: 1, 1.0 and True are three."""


@final
@dataclass(frozen=True, slots=True)
class Identity(Spec):
    """Each object is a class of its own, whatever it holds. Its entries go when it dies."""


@final
@dataclass(frozen=True, slots=True)
class Key(Spec):
    """Sorts values by `fn(value)`, which must be pure and runs on every call."""

    fn: Callable[[Any], object]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn must be callable, not {type(self.fn).__name__}")


@final
@dataclass(frozen=True, slots=True)
class Ignore(Spec):
    """All values are one class."""


def require_specs(params: object) -> dict[str, Spec]:
    if params is None:
        return {}
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map names to specs, not be a {type(params).__name__}")
    for name, spec in params.items():
        if isinstance(spec, type) and issubclass(spec, Spec):
            raise TypeError(f"params[{name!r}] is a class: write {spec.__name__}(...)")
        if not isinstance(spec, Array | Int | Const | Identity | Key | Ignore):
            raise TypeError(
                f"params[{name!r}] must be an Array, Int, Const, Identity, Key or Ignore, "
                f"not {type(spec).__name__}"
            )
    return dict(params)


def _require_positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int or None, not {type(value).__name__}")
    number = operator.index(value)
    if not 1 <= number <= sys.maxsize:
        raise ValueError(f"{name} must be from 1 to {sys.maxsize}, not {number}")
    return number
