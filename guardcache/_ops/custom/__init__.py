"""Operators that users define with `guardcache.custom_op`.

A statement has every argument of the schema, defaults included: the keyword-only ones in `kwargs`
and the others in `args`. It has an output for each result, but for one that is a mutated argument
(`-> Tensor(a!)`). Its `op.name` is the qualified name, and `mutates` is in the schema's order.
"""

# ruff: noqa: F401
from guardcache._ops.custom.call import CustomCall, converter_of, custom_call, custom_operator
from guardcache._ops.custom.definition import CustomOp, find_custom
