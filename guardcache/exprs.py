"""Expressions, which fetch from a frame the value that a guard tests."""

import guardcache.frameworks  # noqa: F401  (announces the built-in adapters)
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
    MemoryOverlapExprNode,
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
    "MemoryOverlapExprNode",
    "StoredAttributeExprNode",
    "TypeExprNode",
    "UnaryExprNode",
]
