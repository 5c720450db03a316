"""Expressions, which fetch from a frame the value that a guard tests."""

from guardcache.core import (
    AttributeExprNode,
    BinaryExprNode,
    CallExprNode,
    CellExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ExternVarExprNode,
    FunctionGlobalExprNode,
    GlobalVarExprNode,
    ItemExprNode,
    LocalVarExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
    UnaryExprNode,
)

__all__ = [
    "AttributeExprNode",
    "BinaryExprNode",
    "CallExprNode",
    "CellExprNode",
    "ConstantExprNode",
    "ExprNodeBase",
    "ExternVarExprNode",
    "FunctionGlobalExprNode",
    "GlobalVarExprNode",
    "ItemExprNode",
    "LocalVarExprNode",
    "StoredAttributeExprNode",
    "TypeExprNode",
    "UnaryExprNode",
]
