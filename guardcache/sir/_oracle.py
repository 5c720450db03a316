"""Answers questions about symbolic sizes, and remembers what the answers assumed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from guardcache._errors import GuardCacheError
from guardcache.sir._sizes import (
    Atom,
    Quotient,
    Size,
    SymbolicSize,
    Variable,
    evaluate,
    from_atom,
    is_unknown,
    terms_of,
)
from guardcache.sir._unknowns import UnknownSizes

_SIZE_LIMIT = 2**63


class DataDependentSizeError(GuardCacheError):
    """A decision hangs on a size that is only known once the graph runs."""


class Condition(NamedTuple):
    """`left <relation> right` held when translating, and must hold in every later call."""

    left: Size
    relation: Literal["==", "!=", ">=", "<"]
    right: Size


class SizeOracle:
    """The size variables of one translation, with their values in the call being translated.

    Each answer that does not follow from the variables' minimums is appended to `conditions`.
    The owner guards the minimums, and each condition as it is passed to `assume`.
    """

    def __init__(
        self,
        assume: Callable[[Condition], None] | None = None,
        unknowns: UnknownSizes | None = None,
    ) -> None:
        self._assume = assume
        self._recorded: set[Condition] = set()
        self.values: dict[str, int] = {}
        self.minimums: dict[str, int] = {}
        self.conditions: list[Condition] = []
        self.unknowns = unknowns or UnknownSizes()

    def new_variable(self, value: int, minimum: int | None = 2) -> SymbolicSize:
        """A variable that is `value` now. Pass `minimum=None` for an int that is not a size."""
        name = f"s{len(self.values)}"
        self.values[name] = value
        if minimum is not None:
            self.minimums[name] = minimum
        return SymbolicSize.variable(name, value)

    def equal(self, left: Size, right: Size) -> bool:
        if left == right:
            return True
        if self._is_always_at_least(left - right, 1) or self._is_always_at_least(right - left, 1):
            return False
        answer = self._current(left) == self._current(right)
        self._record(Condition(left, "==" if answer else "!=", right))
        return answer

    def at_least(self, left: Size, right: Size) -> bool:
        if self._is_always_at_least(left - right, 0):
            return True
        if self._is_always_at_least(right - left, 1):
            return False
        is_one_unknown = is_unknown(left) and str(left).isidentifier()
        if is_one_unknown and isinstance(right, int) and right >= _SIZE_LIMIT:
            return False
        answer = self._current(left) >= self._current(right)
        self._record(Condition(left, ">=" if answer else "<", right))
        return answer

    def specialize(self, size: Size) -> int:
        """The current value of `size`, on condition that it stays so."""
        value = self._current(size)
        if size != value:
            self._record(Condition(size, "==", value))
        return value

    def _current(self, size: Size) -> int:
        if is_unknown(size):
            raise DataDependentSizeError("a size that depends on array contents is needed")
        return evaluate(size, self.values)

    def _record(self, condition: Condition) -> None:
        if condition not in self._recorded:
            self._recorded.add(condition)
            self.conditions.append(condition)
            if self._assume is not None:
                self._assume(condition)

    def _is_always_at_least(self, size: Size, bound: int) -> bool:
        lowest = size if isinstance(size, int) else self._lower_bound(size)
        return lowest is not None and lowest >= bound

    def _lower_bound(self, size: Size) -> int | None:
        for factors, coefficient in terms_of(size):
            match factors:
                case (Quotient(dividend, int(divisor)),) if coefficient < 0 < divisor:
                    # As `a//d` is at most `a/d`, `n - n//2` is at least `n/2`.
                    others = size - coefficient * from_atom(factors[0])
                    lowest = self._lower_bound(others * divisor + coefficient * dividend)
                    return None if lowest is None else -(-lowest // divisor)
        total = 0
        for factors, coefficient in terms_of(size):
            term = coefficient
            for atom in factors:
                lowest = self._lower_bound_of_atom(atom)
                if coefficient < 0 or lowest is None or lowest < 0:
                    return None
                term *= lowest
            total += term
        return total

    def _lower_bound_of_atom(self, atom: Atom) -> int | None:
        if isinstance(atom, Variable):
            return self.minimums.get(atom.name)
        if not isinstance(atom, Quotient):
            return 0
        lowest = self._lower_bound(atom.dividend)
        if lowest is None or not isinstance(atom.divisor, int) or atom.divisor < 0:
            return None
        return lowest // atom.divisor
