from typing import Any, Self, final

from guardcache.core.guard import GuardBase

@final
class StorageOffsetGuard(GuardBase):
    def __new__(cls, tensor_type: type, offset: int, fields: Any) -> Self: ...
