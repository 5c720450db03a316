from collections.abc import Callable
from typing import Self, final

@final
class Exits:
    def __new__(
        cls, targets: tuple[Callable[..., object], ...], max_iterations: int | None = None
    ) -> Self: ...
