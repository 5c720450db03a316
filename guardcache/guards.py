"""Guards, which test one value, and guard nodes, which apply a guard to a frame."""

import typing as _typing

from guardcache import frameworks as _frameworks  # noqa: F401  (announces the built-in adapters)
from guardcache.core import AbsenceGuard as AbsenceGuard
from guardcache.core import AlignmentMatchGuard as AlignmentMatchGuard
from guardcache.core import ArrayMatchGuard as ArrayMatchGuard
from guardcache.core import AttributeMatchGuard as AttributeMatchGuard
from guardcache.core import DeviceMatchGuard as DeviceMatchGuard
from guardcache.core import DictKeysMatchGuard as DictKeysMatchGuard
from guardcache.core import DtypeMatchGuard as DtypeMatchGuard
from guardcache.core import DummyGuardNode as DummyGuardNode
from guardcache.core import ExprGuardNode as ExprGuardNode
from guardcache.core import FunctionMatchGuard as FunctionMatchGuard
from guardcache.core import GuardBase as GuardBase
from guardcache.core import GuardGroup as GuardGroup
from guardcache.core import GuardNode as GuardNode
from guardcache.core import GuardNodeBase as GuardNodeBase
from guardcache.core import IdMatchGuard as IdMatchGuard
from guardcache.core import InstanceCheckGuard as InstanceCheckGuard
from guardcache.core import IsGradEnabledGuardNode as IsGradEnabledGuardNode
from guardcache.core import (
    IsNotDenseTensorHoldAllocationMatchGuard as IsNotDenseTensorHoldAllocationMatchGuard,
)
from guardcache.core import LambdaGuard as LambdaGuard
from guardcache.core import LayerMatchGuard as LayerMatchGuard
from guardcache.core import LayoutMatchGuard as LayoutMatchGuard
from guardcache.core import LengthMatchGuard as LengthMatchGuard
from guardcache.core import NumPyArrayShapeMatchGuard as NumPyArrayShapeMatchGuard
from guardcache.core import NumPyArrayValueMatchGuard as NumPyArrayValueMatchGuard
from guardcache.core import NumPyDtypeMatchGuard as NumPyDtypeMatchGuard
from guardcache.core import PresenceGuard as PresenceGuard
from guardcache.core import RequiresGradMatchGuard as RequiresGradMatchGuard
from guardcache.core import ShapeMatchGuard as ShapeMatchGuard
from guardcache.core import StridesMatchGuard as StridesMatchGuard
from guardcache.core import TensorDistMetaMatchGuardNode as TensorDistMetaMatchGuardNode
from guardcache.core import TypeMatchGuard as TypeMatchGuard
from guardcache.core import ValueMatchGuard as ValueMatchGuard
from guardcache.core import WeakRefMatchGuard as WeakRefMatchGuard
from guardcache.core import merge_guard as merge_guard

if not _typing.TYPE_CHECKING:  # type checkers go by the `as`
    __all__ = [name for name in dir() if name[0].isalpha()]  # pytest adds names with "@"
