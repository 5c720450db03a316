"""The functions of the `operator` module that Python spells as syntax."""

import ast
import operator
from collections.abc import Callable
from typing import Any

_BINARY_NODES = {
    "add": ast.Add(),
    "sub": ast.Sub(),
    "mul": ast.Mult(),
    "truediv": ast.Div(),
    "floordiv": ast.FloorDiv(),
    "mod": ast.Mod(),
    "pow": ast.Pow(),
    "matmul": ast.MatMult(),
    "lshift": ast.LShift(),
    "rshift": ast.RShift(),
    "and": ast.BitAnd(),
    "or": ast.BitOr(),
    "xor": ast.BitXor(),
}

BINARY: dict[Callable[..., Any], ast.operator] = {
    getattr(operator, f"__{name}__"): node for name, node in _BINARY_NODES.items()
}
IN_PLACE: dict[Callable[..., Any], ast.operator] = {
    getattr(operator, f"__i{name}__"): node for name, node in _BINARY_NODES.items()
}
COMPARISON: dict[Callable[..., Any], ast.cmpop] = {
    operator.eq: ast.Eq(),
    operator.ne: ast.NotEq(),
    operator.lt: ast.Lt(),
    operator.le: ast.LtE(),
    operator.gt: ast.Gt(),
    operator.ge: ast.GtE(),
}
UNARY: dict[Callable[..., Any], ast.unaryop] = {
    operator.neg: ast.USub(),
    operator.pos: ast.UAdd(),
    operator.invert: ast.Invert(),
    operator.not_: ast.Not(),
}
