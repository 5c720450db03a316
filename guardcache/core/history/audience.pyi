from collections.abc import Callable, Iterable
from typing import final

from guardcache.core.cache import CodeCache
from guardcache.core.history.recorder import Lane

@final
class Audience: ...

def set_listeners(finders: Iterable[Callable[[CodeCache], Lane | None]]) -> None: ...
