from typing import Any, Self, final

C_TYPES: dict[str, tuple[int, int]]
MAX_ARGUMENTS: int
CALLS_DIRECTLY: bool

@final
class NativeCall:
    def __new__(cls, native: Any, parameters: tuple[str | None, ...], portable: Any) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
