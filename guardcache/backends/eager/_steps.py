"""What lowerings build their statements from."""

import functools
from typing import Any, TypeAlias

import numpy as np

from guardcache.sir import Op, Statement, Symbol

Lowered: TypeAlias = list[Statement] | None

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
EXACT_IN_FLOAT32 = 2**24


def step(source: Statement, op: Op, args: tuple[Any, ...], *outputs: Symbol) -> Statement:
    return Statement(op, args, {}, outputs, location=source.location, aliases=source.aliases)


@functools.lru_cache(maxsize=1024)
def as_operand(number: float, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A ufunc takes a 0-d array as it is, but converts a number anew on every call."""
    array = np.array(number, dtype)
    array.flags.writeable = False
    return array
