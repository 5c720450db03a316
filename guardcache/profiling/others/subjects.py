"""One wrapped function of another library, and how its calls reach the running profiles."""

import contextlib
import dataclasses
import functools
import itertools
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, ClassVar

from guardcache.core.history.journal import Owner
from guardcache.core.history.tap import Call, Tap, Tapped
from guardcache.core.records import Miss
from guardcache.core.wording import calling_frame
from guardcache.profiling import session
from guardcache.profiling.others.hooks import warn
from guardcache.profiling.others.rows import MISS, Row
from guardcache.profiling.others.traits import Trait, Traits, miss_between, nearest, wrap_once

OUR_FOLDER = os.path.dirname(os.path.dirname(session.__file__)) + os.sep
WRAPPER = "the wrapper"  # the subject of the advice to wrap a function only once

_COMPARED_ENTRIES = 32
_MAX_LAYERS = 32

_serials = itertools.count()


class Subject(Tapped):
    """It holds no object of the program's but code, so that the function can die."""

    row_class: ClassVar[type[Row]] = Row
    library: ClassVar[tuple[str, ...]] = ()  # folders whose frames are not the caller

    def __init__(
        self, owner: Owner, max_entries: int | None = None, variant: Hashable = ()
    ) -> None:
        self.owner, self.max_entries, self._variant = owner, max_entries, variant
        self._sessions: tuple[session.Session, ...] | None = None
        self._rows: list[Any] = []

    def rows(self) -> list[Any]:
        """Its row in each running profile that includes its kind."""
        if (running := session.running) is not self._sessions:
            wanted = self.row_class, self.owner, self.max_entries, self._variant
            made = (each.row_for(*wanted) for each in running)
            earlier, rows = self._rows, [row for row in made if row is not None]
            self._rows, self._sessions = rows, running
            for row in rows:
                if row not in earlier:
                    self.join(row)
        return self._rows

    def join(self, row: Any) -> None:
        row.wrappers += 1

    def placed(self, miss: Miss) -> Miss:
        """With the line of the call."""
        frame, skipped = calling_frame(), (OUR_FOLDER, *self.library)
        while frame is not None and frame.f_code.co_filename.startswith(skipped):
            frame = frame.f_back
        place = frame and f"{frame.f_code.co_filename}:{frame.f_lineno}"
        return dataclasses.replace(miss, called_from=place)


class Specializer(Subject):
    """A function with one entry for each class of arguments, which it never drops."""

    def __init__(self, owner: Owner, variant: Hashable = ()) -> None:
        super().__init__(owner, None, variant)
        self._raised: Traits | None = None  # of the last miss that left no entry
        self._entries = deque[Traits](maxlen=_COMPARED_ENTRIES)  # the latest first
        self._wrapper = {WRAPPER: Trait("new function", "", next(_serials), wrap_once)}

    def describe(self, call: Call, callee: Any, args: Any, kwargs: Any) -> Traits:
        """What the entry for this call requires."""
        raise NotImplementedError

    def count_entries(self, callee: Any) -> int:
        raise NotImplementedError

    def called(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        if not call.missed:
            self.count_hit()
            if not self._entries and not call.raised:  # it was compiled before the profile
                self.remember([self.describe(call, callee, args, kwargs)])
            self.ignores_hits = bool(self._entries)
            return
        rows = self.rows()
        for row in rows:
            row.count(MISS)
            row.compile_seconds += call.compile_seconds
        traits = self.describe(call, callee, args, kwargs)
        if traits == self._raised:
            miss = Miss("raised earlier")
        elif entries := list(self._entries.copy()):
            miss = miss_between(entries[nearest(entries, traits)], traits) or Miss("unknown")
        else:
            miss = Miss("unknown" if self.count_entries(callee) > 1 else "first call")
        for row in rows:
            is_anew = miss.cause == "first call" and row.wrappers > 1 and row.causes
            cause = self.placed(Miss("new function") if is_anew else miss)
            row.missed(cause, [(None, None if call.raised else self._wrapper | traits)])
        self._raised = traits if call.raised else None
        if not call.raised:
            self._entries.appendleft(traits)

    def remember(self, entries: Iterable[Traits]) -> None:
        rows = self.rows()
        for entry in entries:
            self._entries.appendleft(entry)
            for row in rows:
                row.knew(self._wrapper | entry)

    def join(self, row: Row) -> None:
        super().join(row)
        for entry in self._entries.copy():
            row.knew(self._wrapper | entry)


def layers_of(function: Any) -> Iterator[Any]:
    """The callable, and what is inside its decorators, partial applications and bound methods."""
    for _ in range(_MAX_LAYERS):
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif "__wrapped__" in (attributes := getattr(function, "__dict__", {})):
            function = attributes["__wrapped__"]
        else:
            break


def innermost(function: Any) -> Any:
    return [*layers_of(function)][-1]


def codes_of(functions: Iterable[object]) -> tuple[types.CodeType, ...]:
    found = dict.fromkeys(each for each in functions if type(each) is types.FunctionType)
    return tuple(each.__code__ for each in found)


def captured_by(function: object) -> Iterator[object]:
    for cell in (function.__closure__ or ()) if type(function) is types.FunctionType else ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents


def variant_of(function: object) -> tuple[types.CodeType, ...]:
    """What tells `f` from `grad(f)`, and the functions that one decorator has made from others."""
    return codes_of(each for layer in layers_of(function) for each in (layer, *captured_by(layer)))


def owner_of(kind: str, function: Any, skipped: tuple[str, ...]) -> Owner | None:
    """Where a callable was written, unless that is in one of the `skipped` folders or in ours."""
    function = innermost(function)
    if isinstance(function, types.FunctionType):
        owner = Owner.of_code(kind, function.__qualname__, function.__code__)
    else:
        is_class = isinstance(function, type)
        method = function.__init__ if is_class else type(function).__call__
        name = getattr(function, "__qualname__", None) or type(function).__qualname__
        owner = Owner.of_code(kind, str(name), getattr(innermost(method), "__code__", None))
    return None if owner.file.startswith((OUR_FOLDER, *skipped)) else owner


def folder_of(package: str) -> str:
    return os.path.dirname(str(sys.modules[package].__file__)) + os.sep


@contextlib.contextmanager
def tapping(
    kind: str, identify: Callable[[Any], object], cls: type | None = None, counter: int = 0
) -> Iterator[Tap]:
    """A tap that gets the calls of the instances of `cls`, if one is given."""
    tap = Tap(identify, counter)
    if cls is not None:
        tap.take_slot(cls)
    try:
        yield tap
    finally:
        if cls is not None:
            tap.free_slot(cls)
        tap.forget_all()
        if tap.failure is not None:
            warn(f"the profile lacks details of some calls of {kind}: {tap.failure}")
