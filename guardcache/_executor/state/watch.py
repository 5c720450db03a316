"""Noticing changes to the objects that the function has made."""

from collections.abc import Callable
from typing import Any

from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.variables import Variable
from guardcache.sir import Symbol

_NOT_STATE = ("value", "instructions")  # the user's objects, or what never changes


class Watch:
    """What `roots` lead to and the graph has not made yet, with copies that show a change."""

    def __init__(
        self,
        roots: list[Any],
        dropped: set[Symbol],
        ignores: Callable[[Variable], bool] = lambda variable: False,
    ) -> None:
        self._ignores = ignores
        self._symbols: dict[Variable, Symbol | None] = {}
        self._dropped = dropped
        self._containers: list[Any] = []
        pending = [each.copy() if type(each) in (list, dict) else each for each in roots]
        while pending:
            part = pending.pop()
            if type(part) in (list, dict, set):
                self._containers.append(part)
            if type(part) in (list, tuple, dict):
                pending += [*part, *part.values()] if type(part) is dict else part
            elif type(part) is SymbolicFrame or self._add(part):
                self._containers.append(vars(part))
                pending += [field for name, field in vars(part).items() if name not in _NOT_STATE]
        self._copies = [each.copy() for each in self._containers]

    def _add(self, part: Any) -> bool:
        if not issubclass(type(part), Variable) or part.source is not None or part in self._symbols:
            return False
        is_unbuilt = part.symbol is None or part.symbol in self._dropped
        if is_watched := is_unbuilt and not self._ignores(part):
            self._symbols[part] = part.symbol
        return is_watched

    def has_changed(self) -> bool:
        return self._containers != self._copies

    def forget_symbols(self) -> None:
        """What a recovery makes does not exist for the statements of the graph."""
        for variable, symbol in self._symbols.items():
            variable.symbol = symbol
