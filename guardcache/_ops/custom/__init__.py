"""Operators that users define with `guardcache.custom_op`.

    operator = find_custom("demo::scale_")      # by qualified name; `operator.op` runs its body
    call = custom_call(statement)               # None unless the statement is of such an operator
    converter = converter_of(statement, "jax")  # None where the body has to run

A statement has every argument of the schema, defaults included: the keyword-only ones in `kwargs`
and the others in `args`. It has an output for each result, but for one that is a mutated argument
(`-> Tensor(a!)`). Its `op.name` is the qualified name, and `mutates` is in the schema's order.
"""

# ruff: noqa: F401
from guardcache._ops.custom.call import CustomCall, converter_of, custom_call, custom_operator
from guardcache._ops.custom.definition import CustomOp, find_custom
