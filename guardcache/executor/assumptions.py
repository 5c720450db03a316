"""The guards that a translation collects, in the order in which they must be checked."""

from collections.abc import Callable, Hashable

from guardcache.core import (
    DummyGuardNode,
    ExprGuardNode,
    ExprNodeBase,
    GuardBase,
    GuardNode,
    GuardNodeBase,
    IdMatchGuard,
    PresenceGuard,
    TypeMatchGuard,
    UnaryExprNode,
)

# Of the guards on one expression, each of these implies the ones before it.
_PRESENCE, _TYPE, _EXACT = range(3)


class Assumptions:
    """A chain of guards without repeats, in which a guard replaces those that it implies."""

    def __init__(self, origin: Callable[[], str]) -> None:
        self._origin = origin
        self._nodes: dict[Hashable, GuardNodeBase] = {}
        self._strengths: dict[ExprNodeBase, int] = {}

    def present(self, expr: ExprNodeBase) -> None:
        self._strengthen(expr, PresenceGuard(), _PRESENCE)

    def of_type(self, expr: ExprNodeBase, cls: type) -> None:
        self._strengthen(expr, TypeMatchGuard(cls), _TYPE)

    def exactly(self, expr: ExprNodeBase, guard: GuardBase) -> None:
        """Add a guard that also settles the type of the value."""
        self._strengthen(expr, guard, _EXACT)

    def identical(self, expr: ExprNodeBase, value: object) -> None:
        """Pin an object whose type cannot change."""
        self.exactly(expr, IdMatchGuard(value))

    def also(self, expr: ExprNodeBase, guard: GuardBase) -> None:
        if (expr, guard) not in self._nodes:
            self._nodes[expr, guard] = GuardNode(guard, [expr], origin=self._origin())

    def truth(self, expr: ExprNodeBase, expected: bool) -> bool:
        """Assume that `expr` stays as true or false as `expected`, and return that."""
        if (expr, expected) not in self._nodes:
            test = expr if expected else UnaryExprNode(expr, "not")
            self._nodes[expr, expected] = ExprGuardNode(test, origin=self._origin())
        return expected

    def chain(self) -> list[GuardNodeBase]:
        return list(self._nodes.values()) or [DummyGuardNode()]

    def _strengthen(self, expr: ExprNodeBase, guard: GuardBase, strength: int) -> None:
        # The stronger guard keeps the weaker one's place, ahead of the guards that rely on it.
        if strength > self._strengths.get(expr, -1):
            self._strengths[expr] = strength
            self._nodes[expr] = GuardNode(guard, [expr], origin=self._origin())
