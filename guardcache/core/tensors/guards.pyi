from collections.abc import Iterable
from typing import Self, final

from typing_extensions import disjoint_base

from guardcache.core.guard import GuardBase

@disjoint_base
class TensorGuard(GuardBase): ...

@final
class DtypeMatchGuard(TensorGuard):
    def __new__(cls, dtype: object) -> Self: ...

@final
class ShapeMatchGuard(TensorGuard):
    def __new__(cls, shape: Iterable[int | None], min_non_specialized_number: int = 0) -> Self: ...

@final
class StridesMatchGuard(TensorGuard):
    def __new__(cls, strides: Iterable[int | None]) -> Self: ...

@final
class LayoutMatchGuard(TensorGuard):
    def __new__(cls, layout: str) -> Self: ...

@final
class DeviceMatchGuard(TensorGuard):
    def __new__(cls, device: object) -> Self: ...

@final
class AlignmentMatchGuard(TensorGuard):
    def __new__(cls, align: int, is_aligned: bool = True) -> Self: ...

@final
class RequiresGradMatchGuard(TensorGuard):
    def __new__(cls, requires_grad: bool) -> Self: ...

@final
class IsNotDenseTensorHoldAllocationMatchGuard(TensorGuard): ...

@final
class TensorClassGuard(GuardBase):
    def __new__(
        cls, tensor: object, ranges: Iterable[tuple[int, int]], align: int | None = None
    ) -> Self: ...
