from collections.abc import Iterable
from typing import Self, final

from guardcache.core.guard import GuardBase

@final
class ClassTable:
    def __new__(cls, classes: Iterable[type]) -> Self: ...
    def nearest_base(self, value: object) -> type | None: ...

@final
class NearestBaseGuard(GuardBase):
    def __new__(cls, table: ClassTable, value: object) -> Self: ...
