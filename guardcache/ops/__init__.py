"""The operators that `jit` can capture: what each returns, mutates and aliases.

    operator = find_function(np.sum)        # or find_method(meta, "sum"), find_attribute(meta, "T")
    inference = infer(operator, (x,), {"axis": 0}, oracle)      # x is a Symbol
    outputs = [Symbol(new_name(), meta) for meta in inference.metas]
    statements.append(inference.statement(outputs, location))

Sizes are not attributes here: fold `shape`, `ndim`, `dtype` and `len` from the meta, and get a
symbol for a symbolic size from `SIZE_OF`, whose arguments are an array and an axis.
"""

# Importing a module of rules fills the tables.
from guardcache.ops import (  # noqa: F401
    _creation,
    _elementwise,
    _fourier,
    _grids,
    _indexing,
    _joins,
    _linalg,
    _memory,
    _numbers,
    _products,
    _reductions,
    _searching,
    _series,
    _shapes,
    _statistics,
)
from guardcache.ops._infer import Inference, infer
from guardcache.ops._memory import flat_item, read_flag, set_flat_item
from guardcache.ops._registry import Operator, find_attribute, find_function, find_method
from guardcache.ops._rule import UnsupportedCallError, is_supported_dtype
from guardcache.ops._sizes import SIZE_OF

__all__ = [
    "SIZE_OF",
    "Inference",
    "Operator",
    "UnsupportedCallError",
    "find_attribute",
    "find_function",
    "find_method",
    "flat_item",
    "infer",
    "is_supported_dtype",
    "read_flag",
    "set_flat_item",
]
