"""The base of the handlers whose decorated functions can go to other processes."""

import types
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from guardcache.core import Dispatcher, Handler

# `make(**options)(source)` gives the decorated function.
Decoration = tuple[Callable[..., Any], Any, dict[str, Any]]


class PicklableHandler(Handler):
    own_attributes: tuple[str, ...] = ()  # what decorating sets, so that pickles leave it out

    @abstractmethod
    def decoration(self, function: types.FunctionType) -> Decoration:
        """How to decorate `function` again."""

    def reduce(self, dispatcher: Dispatcher) -> str | tuple[Any, ...]:
        from guardcache._pickling.functions import reduce

        return reduce(dispatcher)
