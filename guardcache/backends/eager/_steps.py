"""What lowerings build their statements from."""

import functools
from typing import Any, TypeAlias

import numpy as np

from guardcache.sir import Op, Statement, Symbol
from guardcache.sir.internal import meta_of

Lowered: TypeAlias = list[Statement] | None

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
EXACT_IN_FLOAT32 = 2**24


def step(source: Statement, op: Op, args: tuple[Any, ...], *outputs: Symbol) -> Statement:
    return Statement(op, args, {}, outputs, location=source.location, aliases=source.aliases)


def shortest_axis(a: Symbol, axes: tuple[int, ...]) -> Any:
    """The form of a reduction's `axis` that NumPy parses fastest."""
    return None if len(axes) == meta_of(a).ndim else axes[0] if len(axes) == 1 else axes


@functools.lru_cache(maxsize=1024)
def as_operand(number: float, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A ufunc takes a 0-d array as it is, but converts a number anew on every call."""
    array = np.array(number, dtype)
    array.flags.writeable = False
    return array
