from collections.abc import Callable
from typing import Self, final

from guardcache.core.exprs import ExprNodeBase

@final
class BinaryExprNode(ExprNodeBase):
    def __new__(cls, lhs: ExprNodeBase, rhs: ExprNodeBase, op: str) -> Self: ...
    @property
    def _op(self) -> str: ...

@final
class UnaryExprNode(ExprNodeBase):
    def __new__(cls, expr: ExprNodeBase, op: str) -> Self: ...
    @property
    def _op(self) -> str: ...

@final
class CallExprNode(ExprNodeBase):
    def __new__(cls, function: Callable[..., object], *operands: ExprNodeBase) -> Self: ...
    @property
    def _function(self) -> Callable[..., object]: ...
