"""The guards that `jit` or `specialize` collects, in the order in which they must be checked."""

import types
from collections.abc import Callable, Hashable
from typing import Literal

from guardcache._inspect.sourced import Sourced
from guardcache.core import (
    BinaryExprNode,
    CallExprNode,
    ConstantExprNode,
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
    WeakRefMatchGuard,
)
from guardcache.core.distinct import are_distinct, pair

# Of the guards on one expression, each of these implies the ones before it.
_PRESENCE, _TYPE, _EXACT = range(3)

# Past this many pairs, one guard on all the objects is cheaper than a guard on each pair.
_MAX_PAIRS = 16


class Assumptions:
    """A chain of guards without repeats, in which a guard replaces those that it implies."""

    def __init__(self, origin: Callable[[], str | None]) -> None:
        self._origin = origin
        self._nodes: dict[Hashable, GuardNodeBase] = {}
        self._strengths: dict[ExprNodeBase, int] = {}
        self._exact_guards: dict[ExprNodeBase, GuardBase] = {}
        self._bounds: dict[tuple[ExprNodeBase, str], int] = {}
        self._pairs: set[ExprNodeBase] = set()
        self._tracked: set[ExprNodeBase] = set()
        self._distinct: dict[int, Sourced] = {}  # by the id of its value

    def present(self, expr: ExprNodeBase) -> None:
        self._strengthen(expr, PresenceGuard(), _PRESENCE)

    def of_type(self, expr: ExprNodeBase, cls: type) -> None:
        self._strengthen(expr, TypeMatchGuard(cls), _TYPE)

    def exactly(self, expr: ExprNodeBase, guard: GuardBase) -> None:
        """Add a guard that also settles the type of the value."""
        # Neither of two need imply the other: one may pin a function, and one its code.
        if self._exact_guards.setdefault(expr, guard) == guard:
            self._strengthen(expr, guard, _EXACT)
        else:
            self.also(expr, guard)

    def identical(self, expr: ExprNodeBase, value: object) -> None:
        """Pin an object whose type cannot change."""
        # A class method such as `dict.fromkeys` is bound anew on each read.
        is_bound = type(value) is types.BuiltinMethodType and type(value.__self__) is type
        self.exactly(expr, WeakRefMatchGuard(value) if is_bound else IdMatchGuard(value))

    def also(self, expr: ExprNodeBase, guard: GuardBase) -> None:
        if (expr, guard) not in self._nodes:
            self._nodes[expr, guard] = GuardNode(guard, [expr], origin=self._origin())

    def truth(self, expr: ExprNodeBase, expected: bool) -> bool:
        """Assume that `expr` stays as true or false as `expected`, and return that."""
        if (expr, expected) not in self._nodes:
            test = expr if expected else UnaryExprNode(expr, "not")
            self._nodes[expr, expected] = ExprGuardNode(test, origin=self._origin())
        return expected

    def bounded(self, expr: ExprNodeBase, relation: Literal[">=", "<="], bound: int) -> None:
        """Assume a bound on an int. It takes the place of a looser one."""
        key, tightest = (expr, relation), max if relation == ">=" else min
        bound = tightest(bound, self._bounds.get(key, bound))
        if bound != self._bounds.get(key):
            self._bounds[key] = bound
            test = BinaryExprNode(expr, ConstantExprNode(bound), relation)
            self._nodes[key] = ExprGuardNode(test, origin=self._origin())

    def same(self, first: Sourced, second: Sourced) -> bool:
        """Assume that two expressions keep reaching one object, or two, and return which."""
        if first.source == second.source:
            return True
        if len(self._pairs) < _MAX_PAIRS:
            test = BinaryExprNode(first.source, second.source, "is")
            self._pairs.add(test)
            return self.truth(test, first.value is second.value)
        self.track_identity(first)
        self.track_identity(second)
        return first.value is second.value

    def track_identity(self, holder: Sourced) -> None:
        """Assume that its identity with every other tracked holder stays as it is."""
        if holder.source not in self._tracked:
            self._tracked.add(holder.source)
            earlier = self._distinct.setdefault(id(holder.value), holder)
            if earlier is not holder:
                self.truth(BinaryExprNode(earlier.source, holder.source, "is"), True)

    def nodes(self) -> list[GuardNodeBase]:
        return list(self._nodes.values())

    def chain(self) -> list[GuardNodeBase]:
        """The nodes as an entry needs them, which are never none."""
        nodes = self.nodes()
        if len(self._distinct) > 1:
            # It can go last, because no guard needs it in order to be safe.
            holders = _pairs_of([holder.source for holder in self._distinct.values()])
            test = CallExprNode(are_distinct, holders)
            nodes.append(ExprGuardNode(test, origin=self._origin()))
        return nodes or [DummyGuardNode()]

    def _strengthen(self, expr: ExprNodeBase, guard: GuardBase, strength: int) -> None:
        # The stronger guard keeps the weaker one's place, ahead of the guards that rely on it.
        if strength > self._strengths.get(expr, -1):
            self._strengths[expr] = strength
            self._nodes[expr] = GuardNode(guard, [expr], origin=self._origin())


def _pairs_of(sources: list[ExprNodeBase]) -> ExprNodeBase:
    """Gather values in a tree, which is balanced because expressions may only nest so deep."""
    if len(sources) == 1:
        return sources[0]
    middle = len(sources) // 2
    return CallExprNode(pair, _pairs_of(sources[:middle]), _pairs_of(sources[middle:]))
