"""Expressions, which fetch from a frame the value that a guard tests."""

import typing as _typing

from guardcache import frameworks as _frameworks  # noqa: F401  (announces the built-in adapters)
from guardcache.core import AttributeExprNode as AttributeExprNode
from guardcache.core import BinaryExprNode as BinaryExprNode
from guardcache.core import CallExprNode as CallExprNode
from guardcache.core import CellExprNode as CellExprNode
from guardcache.core import ConstantExprNode as ConstantExprNode
from guardcache.core import ExprNodeBase as ExprNodeBase
from guardcache.core import ExternVarExprNode as ExternVarExprNode
from guardcache.core import FunctionGlobalExprNode as FunctionGlobalExprNode
from guardcache.core import GlobalVarExprNode as GlobalVarExprNode
from guardcache.core import ItemExprNode as ItemExprNode
from guardcache.core import LocalVarExprNode as LocalVarExprNode
from guardcache.core import MemoryOverlapExprNode as MemoryOverlapExprNode
from guardcache.core import StoredAttributeExprNode as StoredAttributeExprNode
from guardcache.core import TypeExprNode as TypeExprNode
from guardcache.core import UnaryExprNode as UnaryExprNode

if not _typing.TYPE_CHECKING:  # type checkers go by the `as`
    __all__ = [name for name in dir() if name[0].isalpha()]  # pytest adds names with "@"
