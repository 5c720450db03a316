from collections.abc import Callable
from typing import Any, Self, final

from typing_extensions import disjoint_base

from guardcache.core.guard import GuardBase

@disjoint_base
class IdentityGuard(GuardBase): ...

@final
class TypeMatchGuard(IdentityGuard):
    def __new__(cls, py_type: type) -> Self: ...

@final
class IdMatchGuard(IdentityGuard):
    def __new__(cls, py_obj: object) -> Self: ...

@final
class WeakRefMatchGuard(IdentityGuard):
    def __new__(cls, func: object) -> Self: ...

@final
class LayerMatchGuard(IdentityGuard):
    def __new__(cls, layer_obj: object) -> Self: ...

@final
class FunctionMatchGuard(GuardBase):
    def __new__(cls, function: Callable[..., object]) -> Self: ...

@final
class InstanceCheckGuard(GuardBase):
    def __new__(cls, isinstance_obj: Any) -> Self: ...

@final
class PresenceGuard(GuardBase): ...

@final
class AbsenceGuard(GuardBase): ...
