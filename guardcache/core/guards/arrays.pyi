from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from guardcache.core.guard import GuardBase
from guardcache.core.guards.values import SnapshotGuard

@final
class NumPyDtypeMatchGuard(GuardBase):
    def __new__(cls, dtype: DTypeLike) -> Self: ...

@final
class NumPyArrayShapeMatchGuard(GuardBase):
    def __new__(cls, shape: Iterable[int | None], min_non_specialized_number: int = 0) -> Self: ...

@final
class ArrayMatchGuard(GuardBase):
    def __new__(
        cls,
        dtype: DTypeLike,
        shape: Iterable[int | None],
        min_non_specialized_number: int = 0,
        *,
        strides: Iterable[int | None] | None = None,
    ) -> Self: ...

@final
class NumPyArrayValueMatchGuard(SnapshotGuard):
    def __new__(cls, array: NDArray[Any] | np.generic) -> Self: ...
