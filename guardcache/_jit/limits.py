"""Knowing when to stop translating."""

import sys
import types
import warnings

from guardcache._support.text import printable
from guardcache.core.records import Stats

_LOSSES_PER_REVIEW = 32

_BUDGETS_PER_CALL = 2
_SHARE_AFTERWARDS = 1 / 32


class ThrashDetector:
    """Notices when translations are thrown away faster than they are reused."""

    def __init__(self) -> None:
        self._has_given_up = False
        self._translations = self._failures = 0
        self._reviewed_losses = self._reviewed_reuses = 0

    def count_failure(self) -> None:
        self._failures += 1

    def should_give_up(self, code: types.CodeType, counters: Stats) -> bool:
        """Whether to run this miss plain. If not, count the translation that follows."""
        if self._has_given_up:
            return True
        losses = counters.evictions + counters.invalidations + self._failures
        reuses = counters.calls - self._translations
        if losses - self._reviewed_losses >= _LOSSES_PER_REVIEW:
            self._has_given_up = 2 * (reuses - self._reviewed_reuses) < _LOSSES_PER_REVIEW
            self._reviewed_losses, self._reviewed_reuses = losses, reuses
        self._translations += 1
        if self._has_given_up:
            name = printable(code.co_qualname)
            warnings.warn(
                f"jit keeps losing entries of {name} without reusing them, so its "
                "misses now run as plain Python. guardcache.explain() shows what changes between "
                "calls, and guardcache.clear() starts afresh.",
                RuntimeWarning,
                stacklevel=3,
            )
        return self._has_given_up


class CallBudget:
    """Bounds the work of all the translations that one call sets off, by breaks or by recursion."""

    def __init__(self) -> None:
        self._call = 0
        self._budgets_spent = 0.0

    def next_share(self, code: types.CodeType, counters: Stats, is_first_part: bool) -> float:
        """The share of a budget that a translation of `code` gets now."""
        # A call is counted once its first part has been found or made.
        call = counters.calls + is_first_part
        if call != self._call and self._budgets_spent and not _is_running(code):
            self._budgets_spent = 0.0
        self._call = call
        return 1 if self._budgets_spent < _BUDGETS_PER_CALL else _SHARE_AFTERWARDS

    def count(self, budgets: float, has_run_out: bool) -> None:
        self._budgets_spent += _BUDGETS_PER_CALL if has_run_out else budgets


def _is_running(code: types.CodeType) -> bool:
    """Graphs and the code after a break have the name and the file of their function."""
    place = code.co_name, code.co_filename
    frame: types.FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name, frame.f_code.co_filename) != place:
        frame = frame.f_back
    return frame is not None
