"""Reading a size at run time."""

from typing import Any

from guardcache._ops.registry import Operator
from guardcache._ops.rule import Call
from guardcache.sir import MetaInfo, Op, Symbol


def size_of(array: Any, axis: int) -> Any:
    return array.shape[axis]


def _size_of(call: Call, array: Symbol, axis: int) -> MetaInfo:
    return MetaInfo.from_number_type(int, call.shape(array)[axis])


SIZE_OF = Operator(Op.of_function(size_of), _size_of)
