"""The specs: how the values of a parameter are sorted into classes."""

import itertools
import operator
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, final

from guardcache._support.records import loads_older_pickles
from guardcache.core import ClassTable, GuardBase, NearestBaseGuard, TypeMatchGuard
from guardcache.core.tensors.adapters import type_of
from guardcache.core.wording import brief

_AXIS_RULES = ("exact", "any", "pow2")
IGNORABLE = ("type", "layout", "device", "writeable", "requires_grad")


class Spec:
    """What the specs share."""

    __slots__ = ()


@final
@loads_older_pickles
@dataclass(frozen=True, slots=True)
class Array(Spec):
    """Sorts arrays and tensors by type, dtype, layout, device, and as much of the shape as asked.

    `shape` is `"exact"`, `"rank"`, `"any"`, or a rule per axis: `"exact"`, `"any"`, an `Int`, or
    `"pow2"`, for sizes that round up to the same power of two. `strides` count items, and are
    `"exact"`, an `Int` for all axes, or a rule per axis. With `align`, data at a multiple of that
    many bytes is a different class from data that is not. `ignore` names facts to leave out.
    """

    shape: "str | Sequence[str | Int]" = "exact"
    _: KW_ONLY
    align: int | None = None
    strides: "str | Int | Sequence[str | Int] | None" = None
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        shape = _require_axis_rules("shape", self.shape, ("exact", "rank", "any"))
        strides = self.strides
        if strides is not None and not isinstance(strides, Int):
            strides = _require_axis_rules("strides", strides, ("exact",))
        if strides is not None and shape == "any":
            raise ValueError("strides tell the rank, so they need shape='rank', not shape='any'")
        if isinstance(shape, tuple) and isinstance(strides, tuple) and len(shape) != len(strides):
            raise ValueError(
                f"shape has rules for {len(shape)} axes, but strides for {len(strides)}"
            )
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "strides", strides)
        object.__setattr__(self, "ignore", _require_ignorable(self.ignore))
        if self.align is not None:
            align = _require_positive("align", self.align)
            if align.bit_count() != 1:
                raise ValueError(f"align must be a power of two, not {align}")
            object.__setattr__(self, "align", align)


@final
@loads_older_pickles
@dataclass(frozen=True, slots=True, kw_only=True)
class Int(Spec):
    """Sorts integers by type and, if asked, by whether they are 1 or a multiple of a number.

    `bounds` cut the integers into intervals `a <= n < b`, with an open one at each end.
    """

    equals_one: bool = False
    divisible_by: int | None = None
    bounds: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.equals_one, bool):
            raise TypeError(f"equals_one must be True or False, not {self.equals_one!r}")
        if self.divisible_by is not None:
            divisor = _require_positive("divisible_by", self.divisible_by)
            object.__setattr__(self, "divisible_by", divisor)
        object.__setattr__(self, "bounds", _require_bounds(self.bounds))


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


@final
@dataclass(frozen=True, slots=True, init=False, repr=False)
class Fields(Spec):
    """Sorts values by their type and the attributes at `paths`, such as `"device.ordinal"`."""

    paths: tuple[str, ...]

    def __init__(self, *paths: str) -> None:
        for path in paths:
            if not isinstance(path, str):
                raise TypeError(f"Fields takes each name as a str, not a {type(path).__name__}")
            if not all(name.isidentifier() for name in path.split(".")):
                raise ValueError(f"Fields takes names such as 'device.ordinal', not {path!r}")
        object.__setattr__(self, "paths", tuple(dict.fromkeys(map(str.__str__, paths))))

    def __repr__(self) -> str:
        return f"Fields({', '.join(map(repr, self.paths))})"


@final
@dataclass(frozen=True, slots=True)
class ByType(Spec):
    """Sorts a value by the spec of its nearest base class in `specs`. A bool is not an int.

    Of the values that have none, a tuple is sorted item by item, and the rest as without a spec.
    """

    specs: Mapping[type, Spec]
    _table: ClassTable = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.specs, Mapping):
            raise TypeError(f"ByType takes a dict of specs, not a {type(self.specs).__name__}")
        specs = dict(self.specs)
        for cls, spec in specs.items():
            if not issubclass(type(cls), type):
                raise TypeError(f"each key of ByType must be one class, not {cls!r}")
            require_spec(f"the spec of {cls.__qualname__} in ByType", spec)
        object.__setattr__(self, "specs", MappingProxyType(specs))
        object.__setattr__(self, "_table", ClassTable(list(specs)))

    def __hash__(self) -> int:
        return hash(frozenset(self.specs.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return ByType, (dict(self.specs),)

    def __repr__(self) -> str:
        pairs = (f"{cls.__qualname__}: {spec!r}" for cls, spec in self.specs.items())
        return f"ByType({{{', '.join(pairs)}}})"


def listed_base(spec: ByType, value: object) -> tuple[type | None, list[GuardBase]]:
    """The class whose spec the value gets, if any, and the guards under which another does too.

    A virtual base comes after every true one but `object`. The core knows nothing of those, so
    where one could apply, the exact type is guarded as well.
    """
    base, own = spec._table.nearest_base(value), type_of(value)
    guards: list[GuardBase] = [NearestBaseGuard(spec._table, value)]
    if base is None or base is object:
        abstract = [cls for cls in spec.specs if isinstance(cls, ABCMeta)]
        if abstract and own is type(value):
            guards.append(TypeMatchGuard(own))
        elif abstract:  # which passes the stand-in as well as its array
            guards.append(NearestBaseGuard(ClassTable([own]), value))
        for cls in abstract if own is not bool else ():
            if issubclass(own, cls) and (base is None or issubclass(cls, base)):
                base = cls
    return base, guards


def require_spec(name: str, spec: object) -> Spec:
    if isinstance(spec, type) and issubclass(spec, Spec):
        raise TypeError(f"{name} is a class: write {spec.__name__}(...)")
    if not isinstance(spec, Array | Int | Const | Identity | Key | Ignore | Fields | ByType):
        raise TypeError(
            f"{name} must be an Array, Int, Const, Identity, Key, Ignore, Fields or ByType, "
            f"not {type(spec).__name__}"
        )
    return spec


def require_specs(specs: object, name: str = "params") -> dict[str, Spec]:
    if specs is None:
        return {}
    if not isinstance(specs, Mapping):
        raise TypeError(f"{name} must map names to specs, not be a {type(specs).__name__}")
    return {key: require_spec(f"{name}[{key!r}]", spec) for key, spec in specs.items()}


def _require_axis_rules(name: str, rules: object, words: tuple[str, ...]) -> Any:
    if not isinstance(rules, tuple | list):
        if isinstance(rules, str) and rules in words:
            return rules
        choices = ", ".join(map(repr, words)) + ", an Int" * (name == "strides")
        error = ValueError if isinstance(rules, str) else TypeError
        raise error(f"{name} must be {choices} or a rule per axis, not {rules!r}")
    for rule in rules:
        if not (isinstance(rule, Int) or (isinstance(rule, str) and rule in _AXIS_RULES)):
            raise ValueError(
                f"{name}: an axis is 'exact', 'any', 'pow2' or an Int(...), not {rule!r}"
            )
    return tuple(rules)


def _require_ignorable(names: object) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"ignore must be a tuple of names, such as ('layout',), not {names!r}")
    given = list(names)
    for name in given:
        if not isinstance(name, str) or name not in IGNORABLE:
            raise ValueError(f"ignore takes {', '.join(map(repr, IGNORABLE))}, not {name!r}")
    return tuple(name for name in IGNORABLE if name in given)


def _require_bounds(bounds: Any) -> tuple[int, ...]:
    if not isinstance(bounds, Iterable) or isinstance(bounds, str | bytes):
        raise TypeError(f"bounds must be a tuple of ints, not {type(bounds).__name__}")
    numbers: list[int] = []
    for bound in bounds:
        if isinstance(bound, bool) or not hasattr(type(bound), "__index__"):
            raise TypeError(f"bounds must hold ints, not a {type(bound).__name__}")
        numbers.append(operator.index(bound))
    for low, high in itertools.pairwise(numbers):
        if low >= high:
            raise ValueError(f"bounds must ascend, but {brief(high)} comes after {brief(low)}")
    return tuple(numbers)


def _require_positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int or None, not {type(value).__name__}")
    number = operator.index(value)
    if not 1 <= number <= sys.maxsize:
        raise ValueError(f"{name} must be from 1 to {sys.maxsize}, not {number}")
    return number
