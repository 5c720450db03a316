from collections.abc import Iterable, Sequence
from typing import Self, TypeAlias, final

_Rule: TypeAlias = tuple[str, int, bool, int | None, Sequence[int]]

@final
class AxisTests:
    def __new__(
        cls, rules: Iterable[_Rule], shape: Sequence[int] | None, strides: Sequence[int] | None
    ) -> Self: ...
