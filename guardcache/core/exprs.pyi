from types import FrameType
from typing import Any, Self, final

from typing_extensions import disjoint_base

from guardcache.core.frame import Frame

MAX_DEPTH: int
MAX_SIZE: int

@disjoint_base
class ExprNodeBase:
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def eval(self, frame: Frame | FrameType) -> Any: ...
    def stringify(self, indent: int = 0) -> str: ...

@final
class ConstantExprNode(ExprNodeBase):
    def __new__(cls, value_ptr: object) -> Self: ...

@disjoint_base
class VariableExprNode(ExprNodeBase):
    @property
    def var_name(self) -> str: ...

@final
class ExternVarExprNode(VariableExprNode):
    def __new__(cls, var_name: str, value_ptr: object) -> Self: ...

@final
class LocalVarExprNode(VariableExprNode):
    def __new__(cls, var_name: str) -> Self: ...

@final
class GlobalVarExprNode(VariableExprNode):
    def __new__(cls, var_name: str) -> Self: ...

@disjoint_base
class MemberExprNode(ExprNodeBase):
    @property
    def attr_name(self) -> str: ...

@final
class AttributeExprNode(MemberExprNode):
    def __new__(cls, var_expr: ExprNodeBase, attr_name: str) -> Self: ...

@final
class ItemExprNode(ExprNodeBase):
    def __new__(cls, var_expr: ExprNodeBase, key_expr: ExprNodeBase) -> Self: ...

def stored_item(var_expr: ExprNodeBase, key: object) -> ItemExprNode: ...
def operands_of(expr: ExprNodeBase) -> tuple[ExprNodeBase, ...]: ...
def key_of(expr: ExprNodeBase) -> Any: ...
