"""The operators that `jit` can capture: what each returns, mutates and aliases.

    operator = find_function(np.sum)        # or find_method(meta, "sum"), find_attribute(meta, "T")
    inference = infer(operator, (x,), {"axis": 0}, oracle)      # x is a Symbol
    outputs = [Symbol(new_name(), meta) for meta in inference.metas]
    statements.append(inference.statement(outputs, location))

Sizes are not attributes here: fold `shape`, `ndim`, `dtype` and `len` from the meta, and get a
symbol for a symbolic size from `SIZE_OF`, whose arguments are an array and an axis.
"""

# Importing a module of rules fills the tables.
from guardcache._ops import (
    creation,  # noqa: F401
    elementwise,  # noqa: F401
    fourier,  # noqa: F401
    grids,  # noqa: F401
    indexing,  # noqa: F401
    joins,  # noqa: F401
    linalg,  # noqa: F401
    memory,  # noqa: F401
    numbers,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
    searching,  # noqa: F401
    series,  # noqa: F401
    shapes,  # noqa: F401
    statistics,  # noqa: F401
)
from guardcache._ops.inference import Inference, infer
from guardcache._ops.memory import flat_item, read_flag, set_flat_item
from guardcache._ops.registry import Operator, find_attribute, find_function, find_method
from guardcache._ops.rule import UnsupportedCallError, is_supported_dtype
from guardcache._ops.sizes import SIZE_OF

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
