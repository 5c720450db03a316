from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

_T = TypeVar("_T")

def add_to(counts: dict[str, int], key: str, amount: int) -> None: ...
def while_holding(lock: AbstractContextManager[Any], work: Callable[..., _T], *args: Any) -> _T: ...
