from collections.abc import Iterable
from typing import Self, final

from guardcache.core.guard import GuardBase

@final
class TensorClassGuard(GuardBase):
    def __new__(
        cls, tensor: object, ranges: Iterable[tuple[int, int]], align: int | None = None
    ) -> Self: ...
