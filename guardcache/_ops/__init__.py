"""The primitives that `jit` can capture, each with its spellings, its rules and its lowering.

    operator = find_function(np.sum)        # or find_method(meta, "sum"), find_attribute(meta, "T")
    inference = infer(operator, (x,), {"axis": 0}, oracle)      # x is a Symbol
    outputs = [Symbol(new_name(), meta) for meta in inference.metas]
    statements.append(inference.statement(outputs, location))

Sizes are not attributes here: fold `shape`, `ndim`, `dtype` and `len` from the meta, and get a
symbol for a symbolic size from `SIZE_OF`, whose arguments are an array and an axis.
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
from guardcache._ops.generated import SIZE_OF, sum_of
from guardcache._ops.inference import Inference, infer
from guardcache._ops.memory import flat_item, read_flag, set_flat_item
from guardcache._ops.operands import operands_of, primitive_of
from guardcache._ops.registry import Operator, find_attribute, find_function, find_method
from guardcache._ops.rule import UnsupportedCallError, is_supported_dtype
