from typing import Self, final

from guardcache.core.exprs import ExprNodeBase, MemberExprNode, VariableExprNode

@final
class TypeExprNode(ExprNodeBase):
    def __new__(cls, expr: ExprNodeBase) -> Self: ...

@final
class SizeExprNode(ExprNodeBase):
    def __new__(cls, array_expr: ExprNodeBase, axis: int) -> Self: ...

@final
class StoredAttributeExprNode(MemberExprNode):
    def __new__(cls, var_expr: ExprNodeBase, attr_name: str) -> Self: ...

@final
class OwnAttributeExprNode(MemberExprNode):
    def __new__(cls, var_expr: ExprNodeBase, attr_name: str) -> Self: ...

@final
class ClassEntryExprNode(MemberExprNode):
    def __new__(cls, class_expr: ExprNodeBase, attr_name: str, start: int = 0) -> Self: ...

@final
class BaseClassExprNode(ExprNodeBase):
    def __new__(cls, class_expr: ExprNodeBase, position: int) -> Self: ...

@final
class FunctionExprNode(ExprNodeBase):
    def __new__(cls) -> Self: ...

@final
class FunctionGlobalExprNode(VariableExprNode):
    def __new__(cls, function_expr: ExprNodeBase, var_name: str) -> Self: ...

@final
class CellExprNode(VariableExprNode):
    def __new__(cls, function_expr: ExprNodeBase, var_name: str) -> Self: ...

def has_plain_reads(cls: type) -> bool: ...
def meets_own_eq(table: object, key: object) -> bool: ...
