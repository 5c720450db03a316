"""`functools.lru_cache`. A tap sees the calls, and the wrapper's own count of misses.

Each key is a class on the stack of an `Observer`, which gives the hits at every `maxsize`. A key is
known only by its hash, so that no argument outlives its entry.
"""

import contextlib
import dataclasses
import functools
import os
import site
import sys
import sysconfig
import time
import weakref
from collections.abc import Iterator
from typing import Any

from guardcache.core.history.journal import Owner
from guardcache.core.history.recorder import CallClass, Observer
from guardcache.core.history.tap import Call, fingerprint, offsets_holding
from guardcache.core.records import Miss
from guardcache.core.wording import brief
from guardcache.profiling.model import Advice, CacheProfile
from guardcache.profiling.others.rows import MISS, Row
from guardcache.profiling.others.subjects import (
    OUR_FOLDER,
    WRAPPER,
    Subject,
    captured_by,
    innermost,
    owner_of,
    tapping,
    variant_of,
)
from guardcache.profiling.others.traits import wrap_once
from guardcache.profiling.tracking import REMEMBERED_CLASSES, exclusive

# Libraries have hundreds of caches, which say nothing about the program.
_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)
_MAX_SPANS = 1024


def follow(undo: contextlib.ExitStack) -> None:
    sample = functools.lru_cache(maxsize=3)(abs)
    for number in range(41):
        sample(number)
    (misses,) = offsets_holding(sample, sample.cache_info().misses)
    undo.enter_context(tapping("lru_cache", _identify, type(sample), misses))


def _identify(wrapper: Any) -> "_Function | None":
    if "cache_parameters" not in vars(wrapper):  # `lru_cache` did not make it
        return None
    main = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "parent", None)
    module = str(vars(wrapper).get("__module__"))
    package = module.partition(".")[0]
    is_programs = package == "__main__" or package == str(main).partition(".")[0]
    skipped = () if is_programs else (*_INSTALLED, OUR_FOLDER, "<frozen ")
    owner = owner_of("lru_cache", wrapper, skipped)
    if owner is None or (owner.code is None and not is_programs):
        return None
    # Generated code, such as the `__init__` of a dataclass, has only its module to go by.
    if str(getattr(sys.modules.get(module), "__file__", None)).startswith(skipped):
        return None
    return None if wrapper.cache_info().maxsize == 0 else _Function(owner, wrapper)


class _Key(CallClass):
    __slots__ = ("is_stored", "lives", "number")

    def __init__(self, observer: Observer, number: int, arguments: tuple[object, ...]) -> None:
        self.number, self.is_stored = number, True
        self.lives = list(_lives_of(arguments))

    def is_alive(self) -> bool:
        """Whether its hash still means the same, as a new object can get the address of an old."""
        return all(life is not None and life() is not None for life in self.lives)


def _lives_of(values: tuple[Any, ...], depth: int = 0) -> Iterator[weakref.ref[Any] | None]:
    for value in values:
        cls: Any = type(value)
        if issubclass(cls, tuple) and depth < 8:
            yield from _lives_of(tuple(tuple.__iter__(value)), depth + 1)
        elif cls.__hash__ is object.__hash__ and value is not None:
            yield weakref.ref(value) if cls.__weakrefoffset__ else None


def _captured_by(wrapper: object) -> object:
    """Equal for the wrappers that are known to capture the same values, functions aside."""
    values = tuple(each for each in captured_by(innermost(wrapper)) if not callable(each))
    is_plain = all(type(each) in (int, float, bool, str, bytes, type(None)) for each in values)
    return fingerprint(values) if is_plain else object()


class _Keys(Observer):
    """The keys of one wrapper, in one profile."""

    def __init__(self, row: "_Row", is_whole: bool) -> None:
        self.known: dict[int, _Key] = {}

    @exclusive
    def add(self, number: int, arguments: tuple[object, ...]) -> _Key:
        if number in self.known:
            self.forget(self.known[number])
        room = REMEMBERED_CLASSES + (self.recorder.max_entries or 0)
        if len(self.known) > room + room // 8:
            self.drop(self.by_last_use()[:-room])
        key = self.known[number] = _Key(self, number, arguments)
        return key

    def drop(self, keys: list[_Key]) -> None:
        for key in keys:
            self.forget(key)
            self.known.pop(key.number, None)


class _Row(Row):
    def __init__(self, started: int, owner: Owner, max_entries: int | None) -> None:
        super().__init__(started, owner, max_entries)
        self._shared: dict[object, None] = {}  # the keys that one wrapper for all would hold
        self._shared_hits = 0

    @exclusive
    def computed(
        self, miss: Miss, key: _Key, captured: object, evictions: int, seconds: float
    ) -> None:
        self.count(MISS)
        self.count_cause(miss, 1)
        self.evictions += evictions
        self.compile_seconds += seconds
        if (shared := (key.number, captured)) in self._shared:
            del self._shared[shared]
            self._shared_hits += miss.cause in ("new function", "value") and not key.lives
        if key.is_stored:
            self._shared[shared] = None
        if len(self._shared) > min(self.max_entries or REMEMBERED_CLASSES, REMEMBERED_CLASSES):
            del self._shared[next(iter(self._shared))]

    def revise(self, row: CacheProfile) -> CacheProfile:
        change = f"W{wrap_once([], self.owner)[1:]}."
        is_anew = self.wrappers > 1 and self._shared_hits
        return dataclasses.replace(
            super().revise(row),
            evictions=row.evictions,
            capacities=row.capacities if self.max_entries else (),
            what_ifs=(Advice((WRAPPER,), change, self._shared_hits),) if is_anew else (),
        )


class _Function(Subject):
    row_class = _Row

    def __init__(self, owner: Owner, wrapper: Any) -> None:
        _, self._misses, maxsize, self._size = wrapper.cache_info()
        super().__init__(owner, maxsize, variant_of(wrapper))
        self._captured = _captured_by(wrapper)
        self.ignores_hits = maxsize is None  # as the order of use then decides nothing
        self._is_typed = wrapper.cache_parameters()["typed"]
        self._keys: dict[_Row, _Keys] = {}
        self._latest: dict[str, str] = {}  # the arguments of the last miss
        self._keywords: list[str] = []  # and those of them that were passed by name
        self._spans: list[tuple[float, float]] = []  # (end, seconds) of misses, none inside another

    def join(self, row: _Row) -> None:
        super().join(row)
        self._keys = {each: self._keys.get(each) or _Keys(each, True) for each in self._rows}

    def called(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        if call.missed:
            self._missed(call, callee, args, kwargs)
        elif not call.raised:  # or else it could not be hashed
            self.count_hit()
            number = self._number_of(args, kwargs)
            for keys in self._keys.values():
                keys.note_hit(keys.known.get(number) or keys.add(number, (*args, *kwargs.values())))

    def _number_of(self, args: tuple[object, ...], kwargs: dict[str, object]) -> int:
        """Equal for the calls that `lru_cache` takes as equal."""
        if kwargs or self._is_typed:
            kinds = map(type, (*args, *kwargs.values()) if self._is_typed else ())
            return fingerprint((args, *kwargs.items(), *kinds))
        # A lone int is its own key, and so differs from an equal float.
        return ~fingerprint(args) if len(args) == 1 and type(args[0]) is int else fingerprint(args)

    @exclusive
    def _time_of(self, call: Call) -> float:
        """Without the misses that ended while this one ran, as in a recursion."""
        now, seconds = time.perf_counter(), call.seconds
        while self._spans and self._spans[-1][0] > now - call.seconds:
            seconds -= self._spans.pop()[1]
        self._spans.append((now, call.seconds))
        if len(self._spans) > 2 * _MAX_SPANS:  # the old ones become one
            old = self._spans[:_MAX_SPANS]
            self._spans[:_MAX_SPANS] = [(old[-1][0], sum(each for _, each in old))]
        return max(seconds, 0)

    def _missed(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        seconds, number = self._time_of(call), self._number_of(args, kwargs)
        _, misses, _, size = callee.cache_info()
        was_cleared = misses < self._misses or size < self._size or (misses == 1 == self._misses)
        was_empty = self._size == 0
        evictions = size == self._size == self.max_entries and not (call.raised or was_cleared)
        self._misses, self._size = misses, size
        new_value = self._compare(args, kwargs)
        for row in self.rows():
            keys = self._keys[row]
            if was_cleared:
                keys.drop(keys.by_last_use())
            key = keys.known.get(number)
            if key is not None and key.is_stored and key.is_alive():
                miss = Miss("evicted earlier" if self.max_entries else "unknown")
            elif key is not None and not key.is_stored:
                miss = Miss("raised earlier")
            elif was_cleared and not was_empty:
                miss = Miss("cleared")
            elif was_empty and not keys.known:
                miss = Miss("new function" if row.wrappers > 1 and row.causes else "first call")
            else:
                miss = new_value
            if miss.cause != "evicted earlier" or key is None:
                key = keys.add(number, (*args, *kwargs.values()))
            key.is_stored = not call.raised
            row.computed(self.placed(miss), key, self._captured, evictions, seconds)
            keys.note_miss(key)

    def _compare(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Miss:
        """With the last miss, which is the newest entry."""
        code = self.owner.code
        names = code.co_varnames[: code.co_argcount] if code else ()
        spelled = {names[n] if n < len(names) else f"args[{n}]": v for n, v in enumerate(args)}
        earlier, self._latest = self._latest, {n: brief(v) for n, v in (spelled | kwargs).items()}
        keywords, self._keywords = self._keywords, [*kwargs]
        for name, text in self._latest.items():
            if earlier and earlier.get(name) != text:
                return Miss("value", name, earlier.get(name, "none given"), text)
        is_respelled = bool(earlier) and keywords != self._keywords
        return Miss("structure" if is_respelled else "value")
