from collections.abc import Callable
from typing import Self, final

from guardcache.core.cache import CodeCache

@final
class Exits:
    def __new__(
        cls, targets: tuple[Callable[..., object], ...], max_iterations: int | None = None
    ) -> Self: ...

@final
class PlainTimer:
    def __new__(cls, cache: CodeCache, is_plain: bool) -> Self: ...
