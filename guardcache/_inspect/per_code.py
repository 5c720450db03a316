"""Going through code objects, and remembering what was found for as long as each lives."""

import functools
import weakref
from collections.abc import Callable, Iterator
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of each function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def once_per_code(analyse: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    # By address, because code objects compare equal across files and are slow to hash.
    known: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    @functools.wraps(analyse)
    def remembered(code: CodeType) -> T:
        found = known.get(id(code))
        # A weak reference that was made in a finalizer can die without its callback.
        if found is None or found[1]() is not code:
            # No Python code runs to forget it, so no interrupt can leave it to the address's heir.
            watcher = weakref.ref(code, functools.partial(known.pop, id(code)))
            found = known[id(code)] = analyse(code), watcher
        return found[0]

    return remembered
