"""Finding out which guards `jit` would have made for a call, had it translated it."""

import time

from guardcache.core import CacheView, CodeCache, Frame, GuardTree, Handler
from guardcache.profiling.call_class import Description

_MAX_TRANSLATIONS = 1024
_MAX_SECONDS = 5.0


class Predictor:
    """A call is translated only if no guards predicted earlier pass it, and within a budget."""

    def __init__(self, dynamic: bool) -> None:
        self._dynamic = dynamic
        self._tree = GuardTree()
        self._described: dict[int, Description] = {}  # by index in the tree
        self._translations, self._seconds = 0, 0.0

    def describe(self, frame: Frame, handler: Handler, cache: CodeCache) -> Description | None:
        index = self._tree.lookup(frame)
        if index is not None:
            return self._described.get(index)
        if self._translations >= _MAX_TRANSLATIONS or self._seconds >= _MAX_SECONDS:
            return None
        started = time.perf_counter()
        outcome = handler.predict_guards(frame, self._dynamic)
        self._translations += 1
        self._seconds += time.perf_counter() - started
        if outcome is None:
            return None
        chain, is_fallback = outcome
        described = Description(*CacheView(cache).describe(chain), is_fallback)
        self._described[self._tree.add_guard_chain(chain)] = described
        return described
