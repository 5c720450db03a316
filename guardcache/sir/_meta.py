"""What is known about a value before the graph runs."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from guardcache._support.records import loads_older_pickles
from guardcache.sir._sizes import Size, SymbolicSize

_NUMBER_DTYPES = {number: np.dtype(number) for number in (bool, int, float, complex)}
_MAX_ALTERNATIVES = 3
_NUMBER_TYPES = {dtype: number for number, dtype in _NUMBER_DTYPES.items()}


class ValueKind(enum.Enum):
    """Values of equal shape and dtype still differ in promotion, mutability and type."""

    ARRAY = "array"  # an exact numpy.ndarray, perhaps 0-d
    SCALAR = "scalar"  # a NumPy scalar
    NUMBER = "number"  # a Python bool, int, float or complex
    TENSOR = "tensor"  # a tensor of a framework, whose dtype and device it has


@loads_older_pickles
@dataclass(frozen=True, slots=True, repr=False)
class MetaInfo:
    """The shape, dtype, device and gradient flag of a value. Immutable and hashable.

    `value` is set for a Python int that is an expression of the graph's size variables.
    `tensor_type` is the exact class of a tensor. A scalar whose type depends on the path through a
    loop or a branch has `alternatives`, and the other fields are then those of the widest.
    """

    shape: tuple[Size, ...]
    dtype: Any
    device: str = "cpu"
    requires_grad: bool = False
    _: KW_ONLY
    kind: ValueKind = ValueKind.ARRAY
    value: Size | None = None
    tensor_type: type | None = None
    alternatives: tuple[MetaInfo, ...] = ()

    def __post_init__(self) -> None:
        if type(self.shape) is not tuple:
            object.__setattr__(self, "shape", tuple(self.shape))

    @staticmethod
    def from_numpy(
        array: np.ndarray[Any, Any] | np.generic,
        dynamic_axes: Iterable[int] | Mapping[int, Size] | None = None,
    ) -> MetaInfo:
        """Describe an array or a NumPy scalar.

        `dynamic_axes` maps axes to their sizes, or just lists them: axis `i` is then called `si`.
        """
        if not isinstance(array, np.ndarray | np.generic):
            raise TypeError(f"array must be a NumPy array or scalar, not {type(array).__name__}")
        shape: list[Size] = list(array.shape)
        for axis in () if dynamic_axes is None else dynamic_axes:
            if not -array.ndim <= axis < array.ndim:
                raise ValueError(f"dynamic_axes has {axis}, but the array has {array.ndim} axes")
            if isinstance(dynamic_axes, Mapping):
                shape[axis] = dynamic_axes[axis]
            else:
                shape[axis] = SymbolicSize.variable(f"s{axis % array.ndim}")
        kind = ValueKind.ARRAY if isinstance(array, np.ndarray) else ValueKind.SCALAR
        return MetaInfo(tuple(shape), array.dtype, kind=kind)

    @staticmethod
    def from_number_type(number_type: type, value: Size | None = None) -> MetaInfo:
        """Describe a Python `bool`, `int`, `float` or `complex`."""
        if number_type not in _NUMBER_DTYPES:
            raise TypeError(f"number_type must be bool, int, float or complex, not {number_type}")
        return MetaInfo((), _NUMBER_DTYPES[number_type], kind=ValueKind.NUMBER, value=value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def python_type(self) -> type:
        """What `type()` gives for the value."""
        if self.tensor_type is not None:
            return self.tensor_type
        if self.kind is ValueKind.NUMBER:
            return _NUMBER_TYPES[self.dtype]
        return np.ndarray if self.kind is ValueKind.ARRAY else self.dtype.type

    def __repr__(self) -> str:
        if self.alternatives:
            return " | ".join(map(repr, self.alternatives))
        if self.kind is ValueKind.NUMBER:
            return self.python_type.__name__ + ("" if self.value is None else f"({self.value})")
        if self.kind is ValueKind.SCALAR:
            return f"np.{self.dtype}"
        device = "" if self.device == "cpu" else f" on {self.device}"
        gradient = " with grad" if self.requires_grad else ""
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]{device}{gradient}"


def either(first: MetaInfo, second: MetaInfo, loose: Collection[Size] = ()) -> MetaInfo | None:
    """What is known of a value that is one of the two; None if no meta can say it.

    Sizes that differ become a new unknown. One of `first` that is `loose` stands for any already.
    """
    if first == second:
        return first
    if {first.kind, second.kind} <= {ValueKind.SCALAR, ValueKind.NUMBER}:
        choices = {replace(c, value=None) for m in (first, second) for c in m.alternatives or [m]}
        if len(choices) > _MAX_ALTERNATIVES or any(c.dtype.kind not in "biufc" for c in choices):
            return None
        *others, widest = sorted(choices, key=_width)
        return replace(widest, alternatives=(*others, widest)) if others else widest
    is_alike = first.ndim == second.ndim and replace(second, shape=first.shape) == first
    if not is_alike or first.kind is not ValueKind.ARRAY:
        return None
    pairs = zip(first.shape, second.shape, strict=True)
    shape = tuple(a if a == b or a in loose else SymbolicSize.unknown() for a, b in pairs)
    return replace(first, shape=shape)


def _width(meta: MetaInfo) -> tuple[int, bool, int]:
    return "buifc".index(meta.dtype.kind), meta.kind is ValueKind.SCALAR, meta.dtype.itemsize
