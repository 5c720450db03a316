"""Bounds on the walks into nested sequences and iterators."""

import collections.abc
import contextlib
import itertools
from typing import Any

from guardcache._executor.errors import TooLong, Unsupported
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.variables import (
    Constant,
    External,
    Iterator,
    Sequence,
    Slice,
    Variable,
)
from guardcache._support.extent import TooLarge, count_parts
from guardcache.core import stack

MAX_NESTING = 100
MAX_PARTS = 200_000  # of a sequence that is compared, folded or passed to an operator
MAX_BOUND_PARTS = 1_000


def require_stack() -> None:
    """The limits fit an ordinary stack, but a thread may have a much smaller one."""
    if stack.is_low():
        raise TooLong("this thread's stack is too small to translate any deeper")


def with_room_for_frames(work: collections.abc.Callable[[], object]) -> object:
    """`work()`, under a frame so large that CPython gets memory for all those above it at once.

    Otherwise a deep recursion maps and unmaps a block of 16 KiB whenever it crosses into one.
    """
    return work()


with_room_for_frames.__code__ = with_room_for_frames.__code__.replace(co_stacksize=2**14)


def require_small_bound(bound: Variable) -> None:
    """Anything can be the bound of a slice, and a constant is copied and guarded whole."""
    try:
        count_parts(bound, _items_in, MAX_NESTING, MAX_BOUND_PARTS)
    except TooLarge as error:
        raise Unsupported(f"a bound of a slice {error}") from None


class Nesting:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._is_walking = False
        self._iterators = 0

    def pay_for(self, variable: Variable) -> None:
        """Count a visit to all that `variable` holds, before any is made."""
        try:
            parts = count_parts(variable, _items_in, MAX_NESTING, MAX_PARTS)
        except TooLarge as error:
            name = "a sequence" if variable.source is None else f"`{variable.source}`"
            raise Unsupported(f"{name} {error}") from None
        self._budget.spend(parts / 2)

    @contextlib.contextmanager
    def walk(self, variable: Variable) -> collections.abc.Iterator[None]:
        """The same for a recursive walk, in which the outermost level pays for all."""
        require_stack()
        was_walking = self._is_walking
        if not was_walking:
            self.pay_for(variable)
        self._is_walking = True
        try:
            yield
        finally:
            self._is_walking = was_walking

    def draw_from(self, iterator: Iterator) -> collections.abc.Iterator[Variable]:
        """Its items, for a consumer that may be another iterator."""
        # No generator, which would stay exhausted: a `zip` takes items whenever it is asked.
        return map(self._next_of, itertools.repeat(iterator))

    def _next_of(self, iterator: Iterator) -> Variable:
        if self._iterators > MAX_NESTING:  # the innermost one, over a container, is not counted
            raise Unsupported(f"iterators are nested more than {MAX_NESTING} deep")
        require_stack()
        self._iterators += 1
        try:
            item = iterator.take()
        finally:
            self._iterators -= 1
        if item is None:
            raise StopIteration
        return item


def _items_in(item: Any) -> collections.abc.Collection[Any]:
    """Of a variable, or of the real object behind one. It runs no user code."""
    if type(item) is External:
        item = item.value if item.examined is None else item.examined
    if type(item) is Constant:
        item = item.value
    if type(item) is Slice:
        return item.bounds
    if type(item) is slice:
        return item.start, item.stop, item.step
    if issubclass(type(item), Sequence):
        item = item.value if item.items is None else item.items
    if issubclass(type(item), tuple):
        return tuple.__getitem__(item, slice(None))
    return item.copy() if type(item) is list else ()
