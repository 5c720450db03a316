from collections.abc import Iterable
from types import FrameType
from typing import Self, final

from typing_extensions import disjoint_base

from guardcache.core.exprs import ExprNodeBase
from guardcache.core.frame import Frame
from guardcache.core.guard import GuardBase

@disjoint_base
class GuardNodeBase:
    next_guard_nodes: list[GuardNodeBase]
    return_cache_index: int | None
    def __init__(self, *args: object, **kwargs: object) -> None: ...
    @property
    def origin(self) -> str | None: ...
    def lookup(self, frame: Frame | FrameType) -> int | None: ...
    def stringify(self, indent: int = 0) -> str: ...

class CheckGuardNode(GuardNodeBase):
    @property
    def exprs(self) -> list[ExprNodeBase]: ...
    def get_guard_name(self) -> str: ...

@final
class GuardNode(CheckGuardNode):
    def __new__(
        cls,
        guard: GuardBase,
        exprs: Iterable[ExprNodeBase],
        next_guard_nodes: Iterable[GuardNodeBase] | None = None,
        return_cache_index: int | None = None,
        *,
        origin: str | None = None,
    ) -> Self: ...

@final
class ExprGuardNode(CheckGuardNode):
    def __new__(
        cls,
        expr: ExprNodeBase,
        next_guard_nodes: Iterable[GuardNodeBase] | None = None,
        return_cache_index: int | None = None,
        *,
        origin: str | None = None,
    ) -> Self: ...

@final
class DummyGuardNode(GuardNodeBase):
    def __new__(
        cls,
        return_true: bool = True,
        next_guard_nodes: Iterable[GuardNodeBase] | None = None,
        return_cache_index: int | None = None,
        *,
        origin: str | None = None,
    ) -> Self: ...

def guard_of(node: GuardNode) -> GuardBase: ...
