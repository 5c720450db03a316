from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np
from typing_extensions import disjoint_base

from guardcache.core.guard import GuardBase

@disjoint_base
class SnapshotGuard(GuardBase): ...

@final
class ValueMatchGuard(SnapshotGuard):
    def __new__(cls, py_value: object) -> Self: ...

@final
class AttributeMatchGuard(SnapshotGuard):
    def __new__(cls, obj: object, attr_name: str) -> Self: ...

@final
class DictKeysMatchGuard(SnapshotGuard):
    def __new__(cls, keys: Iterable[object]) -> Self: ...

@final
class LengthMatchGuard(GuardBase):
    def __new__(cls, length: int) -> Self: ...

@final
class IntClassGuard(GuardBase):
    def __new__(
        cls,
        value: int | np.integer[Any],
        equals_one: bool = False,
        divisible_by: int | None = None,
        bounds: Iterable[int] = (),
    ) -> Self: ...
