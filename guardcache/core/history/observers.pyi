from collections.abc import Callable, Iterable
from typing import final

from guardcache.core.cache import CodeCache
from guardcache.core.history.recorder import Observer

@final
class ObserverGroup: ...

def set_observer_factories(factories: Iterable[Callable[[CodeCache], Observer | None]]) -> None: ...
