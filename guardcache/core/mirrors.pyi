from collections.abc import Callable
from typing import final

@final
class Mirror: ...

def mirror(query: Callable[[], object], size: int, function: int, address: int) -> None: ...
