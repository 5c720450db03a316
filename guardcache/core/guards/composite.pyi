from collections.abc import Callable, Iterable
from typing import Any, Self, final

from guardcache.core.guard import GuardBase

@final
class LambdaGuard(GuardBase):
    def __new__(cls, guard_check_fn: Callable[[Any], object]) -> Self: ...

@final
class TruthGuard(GuardBase): ...

@final
class GuardGroup(GuardBase):
    def __new__(cls, guards: Iterable[GuardBase]) -> Self: ...

def merge_guard(py_guards: Iterable[GuardBase]) -> GuardBase: ...
