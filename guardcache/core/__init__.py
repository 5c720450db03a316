"""The compiled core: expressions, guards, the tree, the cache and the dispatcher.

Outside programs import these names from `guardcache`, `guardcache.guards` and `guardcache.exprs`.
"""

from guardcache.core.cache import CodeCache
from guardcache.core.dispatcher import Dispatcher
from guardcache.core.exits import Exits
from guardcache.core.exprs import (
    AttributeExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ExternVarExprNode,
    GlobalVarExprNode,
    ItemExprNode,
    LocalVarExprNode,
)
from guardcache.core.frame import Frame
from guardcache.core.guard import GuardBase
from guardcache.core.guards.arrays import (
    ArrayMatchGuard,
    NumPyArrayShapeMatchGuard,
    NumPyArrayValueMatchGuard,
    NumPyDtypeMatchGuard,
)
from guardcache.core.guards.classes import ArrayClassGuard, IntClassGuard
from guardcache.core.guards.composite import GuardGroup, LambdaGuard, merge_guard
from guardcache.core.guards.objects import (
    AbsenceGuard,
    FunctionMatchGuard,
    IdMatchGuard,
    InstanceCheckGuard,
    LayerMatchGuard,
    PresenceGuard,
    TypeMatchGuard,
    WeakRefMatchGuard,
)
from guardcache.core.guards.values import (
    AttributeMatchGuard,
    DictKeysMatchGuard,
    LengthMatchGuard,
    ValueMatchGuard,
)
from guardcache.core.nodes import DummyGuardNode, ExprGuardNode, GuardNode, GuardNodeBase
from guardcache.core.operators import BinaryExprNode, CallExprNode, UnaryExprNode
from guardcache.core.reflection import (
    CellExprNode,
    FunctionExprNode,
    FunctionGlobalExprNode,
    SizeExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
)
from guardcache.core.tensors.classes import TensorClassGuard
from guardcache.core.tensors.guards import (
    AlignmentMatchGuard,
    DeviceMatchGuard,
    DtypeMatchGuard,
    IsNotDenseTensorHoldAllocationMatchGuard,
    LayoutMatchGuard,
    RequiresGradMatchGuard,
    ShapeMatchGuard,
    StridesMatchGuard,
)
from guardcache.core.tensors.nodes import (
    IsGradEnabledGuardNode,
    MemoryOverlapExprNode,
    TensorDistMetaMatchGuardNode,
)
from guardcache.core.tree import GuardTree

__all__ = [
    "AbsenceGuard",
    "AlignmentMatchGuard",
    "ArrayClassGuard",
    "ArrayMatchGuard",
    "AttributeExprNode",
    "AttributeMatchGuard",
    "BinaryExprNode",
    "CallExprNode",
    "CellExprNode",
    "CodeCache",
    "ConstantExprNode",
    "DeviceMatchGuard",
    "DictKeysMatchGuard",
    "Dispatcher",
    "DtypeMatchGuard",
    "DummyGuardNode",
    "Exits",
    "ExprGuardNode",
    "ExprNodeBase",
    "ExternVarExprNode",
    "Frame",
    "FunctionExprNode",
    "FunctionGlobalExprNode",
    "FunctionMatchGuard",
    "GlobalVarExprNode",
    "GuardBase",
    "GuardGroup",
    "GuardNode",
    "GuardNodeBase",
    "GuardTree",
    "IdMatchGuard",
    "InstanceCheckGuard",
    "IntClassGuard",
    "IsGradEnabledGuardNode",
    "IsNotDenseTensorHoldAllocationMatchGuard",
    "ItemExprNode",
    "LambdaGuard",
    "LayerMatchGuard",
    "LayoutMatchGuard",
    "LengthMatchGuard",
    "LocalVarExprNode",
    "MemoryOverlapExprNode",
    "NumPyArrayShapeMatchGuard",
    "NumPyArrayValueMatchGuard",
    "NumPyDtypeMatchGuard",
    "PresenceGuard",
    "RequiresGradMatchGuard",
    "ShapeMatchGuard",
    "SizeExprNode",
    "StoredAttributeExprNode",
    "StridesMatchGuard",
    "TensorClassGuard",
    "TensorDistMetaMatchGuardNode",
    "TypeExprNode",
    "TypeMatchGuard",
    "UnaryExprNode",
    "ValueMatchGuard",
    "WeakRefMatchGuard",
    "merge_guard",
]
