"""The primitives that `jit` can capture, each with its spellings, its rules and its lowering.

`find_function`, `find_method` and `find_attribute` give the operator for a spelling, and `infer`
applies its rule to symbols and constants. Shapes and lengths are read from metas, not by operators.
"""

# ruff: noqa: F401
# Importing a module of rules fills the tables.
from guardcache._ops import (
    creation,
    elementwise,
    fourier,
    grids,
    indexing,
    joins,
    linalg,
    memory,
    numbers,
    products,
    reductions,
    searching,
    series,
    shapes,
    statistics,
)
from guardcache._ops.generated import ERRORS, RAISE, SIZE_OF, sum_of
from guardcache._ops.inference import Inference, infer
from guardcache._ops.memory import flat_item, read_flag, set_flat_item
from guardcache._ops.operands import operands_of, primitive_of
from guardcache._ops.registry import (
    ATTRIBUTES,
    Operator,
    find_attribute,
    find_function,
    find_method,
)
from guardcache._ops.rule import UnsupportedCallError, is_supported_dtype
from guardcache._ops.shapes import with_shape
