"""The recent misses and breaks of one cache, and its messages to the `guardcache` logger."""

import contextlib
import dataclasses
import functools
import sys
from collections import deque
from collections.abc import Callable
from threading import get_ident
from types import CodeType
from typing import Any, NamedTuple

from guardcache._support.text import printable
from guardcache.core.atomic import add_to
from guardcache.core.history.stopwatch import Times
from guardcache.core.records import Break, Miss, TimeSplit
from guardcache.core.wording import Mismatch, calling_frame, calling_place

RECENT_MISSES = 32
RECENT_BREAKS = 256
_MAX_EVICTED = 4096
_MAX_DEATHS = 64
_MAX_THREADS = 256
_DEBUG, _INFO = 10, 20

# A guard tests a value's type, then its dtype, and so on, so a later cause is a nearer miss.
_NEARNESS = ("type", "dtype", "device", "shape", "strides", "layout", "requires_grad", "alignment")


class Owner(NamedTuple):
    """Whose cache it is. The kind "private" is for guardcache's own, which tell nobody."""

    kind: str
    name: str
    file: str
    line: int
    code: CodeType | None = None

    @staticmethod
    def of_code(kind: str, name: str, code: CodeType | None) -> "Owner":
        if code is None:
            return Owner(kind, name, "<unknown>", 0)
        return Owner(kind, name, code.co_filename, code.co_firstlineno, code)

    @staticmethod
    def of_caller(name: str) -> "Owner":
        frame = calling_frame()
        if frame is None:
            return Owner.of_code("cache", name, None)
        return Owner("cache", name, frame.f_code.co_filename, frame.f_lineno or 0)


def nearness(mismatch: Mismatch) -> tuple[int, bool]:
    """A sort key for the ways in which one value fails guards of one class."""
    rank = _NEARNESS.index(mismatch.cause) if mismatch.cause in _NEARNESS else 0
    return rank, mismatch.expression.endswith("]")


class Journal:
    """It holds text, numbers and weak references, and only so many of each."""

    def __init__(self, owner: Owner, whole: "Journal | None" = None, place: str | None = None):
        self.owner = owner
        self.place = place  # where the part starts, if this is not the whole function's
        self.misses: deque[Miss] = whole.misses if whole else deque(maxlen=RECENT_MISSES)
        self.breaks: deque[Break] = deque(maxlen=RECENT_BREAKS)
        self.causes: dict[str, int] = whole.causes if whole else {}
        self.times: Times = whole.times if whole else Times()
        # What each open `frozen` block does with the cache's name and a miss.
        self.frozen_actions: dict[int, Callable[[str, Miss], object]]
        self.frozen_actions = whole.frozen_actions if whole else {}
        self._times_when_cleared = TimeSplit(0, {})
        self._why_empty = Miss("first call")
        self._unanswered: dict[int, tuple[Miss, bool]] = {}  # by thread
        self._evicted: dict[int, object] = {}  # the fingerprints of evicted chains
        self._deaths: dict[str, int] = {}  # entries lost and not replaced, by expression

    def clear(self) -> None:
        for remembered in (self.misses, self.breaks, self.causes):
            remembered.clear()
        self._times_when_cleared = self.times.read()
        self.note_emptied("first call")

    def time_split(self) -> TimeSplit:
        return self.times.read().since(self._times_when_cleared)

    def recent_misses(self) -> tuple[Miss, ...]:
        return tuple(self.misses.copy())  # copying is atomic, and iterating is not

    def recent_breaks(self) -> tuple[Break, ...]:
        return tuple(self.breaks.copy())

    def note_emptied(self, cause: str) -> None:
        self._unanswered, self._evicted, self._deaths = {}, {}, {}
        self._why_empty = Miss(cause)

    def note_miss(self, found: Miss | None, guarded: str | None, is_counted: bool) -> Miss:
        """`found` tells of the check on `guarded` that failed, or is None in an empty cache."""
        miss = found or self._why_empty
        is_replacement = guarded in self._deaths and miss.cause not in ("dtype", "shape", "layout")
        miss = Miss(
            "dead object" if is_replacement else miss.cause,
            miss.expression, miss.expected, miss.actual, miss.guard_origin,
            miss.guard_made_at or (miss.expression and f"{self.owner.file}:{self.owner.line}"),
            calling_place(), self.place,
        )  # fmt: skip
        if len(self._unanswered) > _MAX_THREADS:
            self._unanswered.clear()
        self._unanswered[get_ident()] = miss, is_counted
        self.misses.append(miss)
        add_to(self.causes, miss.cause, is_counted)
        self._log(_DEBUG, "missed (%s): %s", printable(miss.cause), _LazyMessage(miss))
        return miss

    def act_on_frozen_miss(self, name: str) -> None:
        """Give this thread's miss to each `frozen` block, the latest first. One may raise."""
        miss, _ = self._unanswered.get(get_ident(), (self._why_empty, False))
        for action in reversed(self.frozen_actions.copy().values()):
            action(name, miss)

    def retract_miss(self) -> None:
        miss, is_counted = self._unanswered.pop(get_ident(), (None, False))
        if miss is not None:
            add_to(self.causes, miss.cause, -is_counted)
            # It may no longer be among the recent, and other threads may change them.
            with contextlib.suppress(ValueError, IndexError, RuntimeError):
                self.misses.remove(miss)

    def evicted_chains(self) -> dict[int, object]:
        """The fingerprints of evicted chains, oldest first, each with what keeps it meaningful."""
        return dict(list(self._evicted.copy().items())[-_MAX_EVICTED:])

    def expects_chain(self) -> bool:
        """Whether `note_entry` has a use for the fingerprint."""
        return bool(self._evicted)

    def note_entry(self, fingerprint: int | None) -> Miss | None:
        """An entry was added. Give the miss that it answers, with its cause as now known."""
        was_evicted = fingerprint is not None and self._evicted.pop(fingerprint, None) is not None
        miss, is_counted = self._unanswered.pop(get_ident(), (None, False))
        if miss is None:
            return None
        if miss.cause == "dead object":
            self._replace_dead(miss.expression or "")
        if not was_evicted:
            return miss
        revised = dataclasses.replace(miss, cause="evicted earlier")
        add_to(self.causes, miss.cause, -is_counted)
        add_to(self.causes, revised.cause, is_counted)
        with contextlib.suppress(IndexError):  # another thread has cleared them
            for back, recent in enumerate(reversed(self.misses.copy()), 1):
                if recent is miss and self.misses[-back] is miss:
                    self.misses[-back] = revised
        self._log(_DEBUG, "that miss was for an entry that was evicted earlier")
        return revised

    def note_eviction(self, fingerprint: int, refs: object, hits: int, limit: int) -> None:
        if len(self._evicted) >= 2 * _MAX_EVICTED:
            self._evicted = dict(list(self._evicted.copy().items())[_MAX_EVICTED:])
        self._evicted[fingerprint] = refs
        self._log(_DEBUG, "evicted an entry with %d hits, as max_entries is %d", hits, limit)

    def note_death(self, guarded: str, origin: str | None, made_at: str | None) -> None:
        if len(self._deaths) >= _MAX_DEATHS:
            self._deaths.clear()
        self._deaths[guarded] = self._deaths.get(guarded, 0) + 1
        self._why_empty = Miss(
            "dead object", guarded, "an object that has died", "another", origin, made_at
        )

    def note_discard(self) -> None:
        self._why_empty = Miss("discarded")

    def note_break(self, found: Break) -> None:
        self.breaks.append(found)
        self._log(_INFO, "graph break at %s", found)

    def _replace_dead(self, expression: str) -> None:
        for guarded, count in self._deaths.copy().items():
            if guarded in expression:
                self._deaths.pop(guarded, None)
                if count > 1:
                    self._deaths[guarded] = count - 1

    def _log(self, level: int, message: str, *values: object) -> None:
        # If nobody has imported `logging` then nobody listens, and importing it is slow.
        get_logger = getattr(sys.modules.get("logging"), "getLogger", None)
        if get_logger is None or self.owner.kind == "private":
            return
        logger = _logger(get_logger)
        # Libraries such as Paddle put the root logger at INFO, which is nobody asking for our log.
        if logger.level or logger.handlers or logger.getEffectiveLevel() <= _DEBUG:
            logger.log(level, f"%s: {message}", printable(self.owner.name), *values)


@functools.cache
def _logger(get_logger: Any) -> Any:
    """Asking takes the lock of `logging`, which an interrupt can leave held."""
    return get_logger("guardcache")


class _LazyMessage(NamedTuple):
    """Put into words only if a handler wants them."""

    miss: Miss

    def __str__(self) -> str:
        return self.miss.in_full()
