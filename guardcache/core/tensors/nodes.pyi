from collections.abc import Callable, Hashable, Iterable
from types import ModuleType
from typing import Self, final

from guardcache.core.exprs import ExprNodeBase
from guardcache.core.guard import GuardBase
from guardcache.core.nodes import CheckGuardNode, GuardNodeBase
from guardcache.core.tensors.adapters import DistInfo

@final
class GradModeExprNode(ExprNodeBase):
    def __new__(cls, framework: str | ModuleType | None) -> Self: ...

@final
class IsGradEnabledGuardNode(GuardNodeBase):
    def __new__(
        cls,
        is_grad_enabled: bool,
        framework: str | ModuleType | None = None,
        next_guard_nodes: Iterable[GuardNodeBase] | None = None,
        return_cache_index: int | None = None,
        *,
        origin: str | None = None,
    ) -> Self: ...

@final
class DispatchKeysExprNode(ExprNodeBase):
    def __new__(cls, locate: Callable[[], int], describe: Callable[[], Hashable]) -> Self: ...

@final
class TensorDistMetaMatchGuard(GuardBase):
    def __new__(cls, dist_info: DistInfo | None) -> Self: ...

@final
class TensorDistMetaMatchGuardNode(CheckGuardNode):
    def __new__(
        cls,
        dist_info: DistInfo | None,
        exprs: Iterable[ExprNodeBase],
        next_guard_nodes: Iterable[GuardNodeBase] | None = None,
        return_cache_index: int | None = None,
        *,
        origin: str | None = None,
    ) -> Self: ...

@final
class MemoryOverlapExprNode(ExprNodeBase):
    def __new__(cls, lhs: ExprNodeBase, rhs: ExprNodeBase) -> Self: ...
