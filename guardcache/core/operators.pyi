from collections.abc import Callable
from typing import Any, Self, final

from guardcache.core.exprs import ExprNodeBase

@final
class BinaryExprNode(ExprNodeBase):
    def __new__(cls, lhs: ExprNodeBase, rhs: ExprNodeBase, op: str) -> Self: ...

@final
class UnaryExprNode(ExprNodeBase):
    def __new__(cls, expr: ExprNodeBase, op: str) -> Self: ...

@final
class CallExprNode(ExprNodeBase):
    def __new__(cls, function: Callable[..., object], *operands: ExprNodeBase) -> Self: ...

def operator_of(expr: ExprNodeBase) -> Any: ...
