from collections.abc import Callable
from typing import Any, Self, final

from guardcache.core.guard import GuardBase

def checked_outputs(outputs: Any, count: int) -> Any: ...

@final
class CheckedCall:
    def __new__(
        cls, function: Callable[..., Any], count: int, picks_first: bool = False
    ) -> Self: ...
    @property
    def function(self) -> Callable[..., Any]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

@final
class PackedCall:
    def __new__(cls, function: Callable[..., Any], first: int, second: int) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

@final
class StorageOffsetGuard(GuardBase):
    def __new__(cls, tensor_type: type, offset: int, fields: Any) -> Self: ...
