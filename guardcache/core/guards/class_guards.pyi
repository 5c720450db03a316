from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from guardcache.core.guard import GuardBase

@disjoint_base
class ClassGuard(GuardBase): ...

@final
class ArrayClassGuard(ClassGuard):
    def __new__(
        cls, array: NDArray[Any], ranges: Iterable[tuple[int, int]], align: int | None = None
    ) -> Self: ...

@final
class IntClassGuard(ClassGuard):
    def __new__(
        cls,
        value: int | np.integer[Any],
        equals_one: bool = False,
        divisible_by: int | None = None,
    ) -> Self: ...
