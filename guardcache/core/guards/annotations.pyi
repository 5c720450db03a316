from collections.abc import Callable
from typing import Self, final

from guardcache.core.guard import GuardBase

@final
class AnnotationsMatchGuard(GuardBase):
    def __new__(cls, function: Callable[..., object]) -> Self: ...
