"""Knowing when to stop translating."""

import types
import warnings

from guardcache.core import CodeCache

_LOSSES_PER_REVIEW = 32


class Churn:
    """Notices when translations are thrown away faster than they are reused."""

    def __init__(self, cache: CodeCache) -> None:
        self._cache = cache
        self._reset()

    def _reset(self) -> None:
        self._generation = self._cache._generation
        self._has_given_up = False
        self._translations = self._failures = 0
        self._reviewed_losses = self._reviewed_reuses = 0

    def count_failure(self) -> None:
        self._failures += 1

    def is_hopeless(self, code: types.CodeType) -> bool:
        """Whether to run this miss plain. If not, count the translation that follows."""
        if self._generation != self._cache._generation:
            self._reset()
        if self._has_given_up:
            return True
        counters = self._cache._counters()
        losses = counters.evictions + counters.invalidations + self._failures
        reuses = counters.hits + counters.misses + counters.fallbacks - self._translations
        if losses - self._reviewed_losses >= _LOSSES_PER_REVIEW:
            self._has_given_up = 2 * (reuses - self._reviewed_reuses) < _LOSSES_PER_REVIEW
            self._reviewed_losses, self._reviewed_reuses = losses, reuses
        self._translations += 1
        if self._has_given_up:
            warnings.warn(
                f"jit keeps losing entries of {code.co_qualname} without reusing them, so its "
                "misses now run as plain Python. guardcache.explain() shows what changes between "
                "calls, and guardcache.clear() starts afresh.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._has_given_up
