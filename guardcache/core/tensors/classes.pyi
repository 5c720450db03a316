from collections.abc import Collection, Iterable, Sequence
from typing import Self, final

from guardcache.core.guard import GuardBase

@final
class ArrayClassGuard(GuardBase):
    def __new__(
        cls,
        array: object,
        ranges: Iterable[tuple[int, int]] | None,
        align: int | None = None,
        *,
        strides: Iterable[tuple[int, int]] | None = None,
        tests: Iterable[tuple[str, int, bool, int | None, Sequence[int]]] = (),
        ignore: Collection[str] = (),
    ) -> Self: ...
    def parts(self) -> list[tuple[str, object]]: ...
