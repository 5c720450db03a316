"""Sizes: an int, or a polynomial over variables, floor divisions and unknowns."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

_EXAMPLE = 2  # stands for a size of which no value was seen


@dataclass(frozen=True, slots=True)
class Variable:
    """An integer that is known when the graph is called."""

    name: str
    example: int = field(default=_EXAMPLE, compare=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Unknown:
    """A size that depends on the contents of an array."""

    serial: int

    def __str__(self) -> str:
        return f"u{self.serial}"


@dataclass(frozen=True, slots=True)
class NumberedUnknown(Unknown):
    """An unknown in a graph. Its name does not depend on what else the process has translated."""

    number: int

    def __str__(self) -> str:
        return f"u{self.number}"


@dataclass(frozen=True, slots=True)
class Quotient:
    """A floor division that does not simplify."""

    dividend: Size
    divisor: Size

    def __str__(self) -> str:
        return f"{_parenthesized(self.dividend)}//{_parenthesized(self.divisor)}"


Atom: TypeAlias = Variable | Unknown | Quotient
Term: TypeAlias = tuple[tuple[Atom, ...], int]  # factors and coefficient

_unknown_serials = itertools.count()


@dataclass(frozen=True, slots=True, repr=False)
class SymbolicSize:
    """An integer expression such as `2*s0` or `s1//2`, with `+ - * // %`.

    The form is canonical, and a result without variables is a plain int. `==` compares forms:
    sizes that are unequal as expressions may still have the same value in some call.
    """

    _terms: tuple[Term, ...]

    @staticmethod
    def variable(name: str, example: int = _EXAMPLE) -> SymbolicSize:
        return from_atom(Variable(name, example))

    @staticmethod
    def unknown() -> SymbolicSize:
        """A new data-dependent size, equal only to itself."""
        return from_atom(Unknown(next(_unknown_serials)))

    @property
    def is_data_dependent(self) -> bool:
        return any(isinstance(leaf, Unknown) for leaf in leaves_of(self))

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(leaf.name for leaf in leaves_of(self) if isinstance(leaf, Variable))

    @property
    def example(self) -> int:
        """The size in the call that was translated, with 2 for each data-dependent size."""
        return substitute(self, lambda leaf: getattr(leaf, "example", _EXAMPLE))

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The size, given the value of each variable (and of each unknown, by its printed name)."""
        return substitute(self, lambda leaf: values[str(leaf)])

    def __add__(self, other: Size) -> Size:
        return _from_terms(self._terms + terms_of(other))

    def __mul__(self, other: Size) -> Size:
        return _from_terms(
            (tuple(sorted(left + right, key=str)), a * b)
            for left, a in self._terms
            for right, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __pos__(self) -> Size:
        return self

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        return " + ".join(map(_format_term, self._terms)).replace("+ -", "- ")


Size: TypeAlias = int | SymbolicSize
_S = TypeVar("_S", int, Size)


def is_unknown(size: Size) -> bool:
    return isinstance(size, SymbolicSize) and size.is_data_dependent


def terms_of(size: Size) -> tuple[Term, ...]:
    return size._terms if isinstance(size, SymbolicSize) else (((), operator.index(size)),)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def from_atom(atom: Atom) -> SymbolicSize:
    return SymbolicSize((((atom,), 1),))


def _from_terms(terms: Iterable[Term]) -> Size:
    merged: dict[tuple[Atom, ...], int] = {}
    for factors, coefficient in terms:
        merged[factors] = merged.get(factors, 0) + coefficient
    nonzero = [term for term in merged.items() if term[1]]
    if not any(factors for factors, _ in nonzero):
        return merged.get((), 0)
    nonzero.sort(key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))
    return SymbolicSize(tuple(nonzero))


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    """Move the terms that divide exactly out of the division: `(4*a + b)//2` is `2*a + b//2`."""
    if divisor == 0:
        raise ZeroDivisionError("integer division by zero")
    if dividend == divisor:
        return 1
    if len(terms_of(divisor)) > 1:
        return from_atom(Quotient(dividend, divisor))
    quotients = [(term, _divide_term(term, terms_of(divisor)[0])) for term in terms_of(dividend)]
    whole = _from_terms(quotient for _, quotient in quotients if quotient)
    rest = _from_terms(term for term, quotient in quotients if not quotient)
    if isinstance(rest, int) and isinstance(divisor, int):
        return whole + rest // divisor
    return whole if rest == 0 else whole + from_atom(Quotient(rest, divisor))


def _divide_term(dividend: Term, divisor: Term) -> Term | None:
    factors = list(dividend[0])
    for factor in divisor[0]:
        if factor not in factors:
            return None
        factors.remove(factor)
    coefficient, remainder = divmod(dividend[1], divisor[1])
    return None if remainder else (tuple(factors), coefficient)


def leaves_of(size: Size) -> Iterator[Variable | Unknown]:
    for factors, _ in terms_of(size):
        for atom in factors:
            if isinstance(atom, Quotient):
                yield from leaves_of(atom.dividend)
                yield from leaves_of(atom.divisor)
            else:
                yield atom


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    return size.evaluate(values) if isinstance(size, SymbolicSize) else size


def example_of(size: Size) -> int:
    return size if isinstance(size, int) else size.example


def substitute(size: Size, value_of: Callable[[Variable | Unknown], _S]) -> _S:
    """Compute `size` with an int or another size in the place of each variable and unknown."""

    def factor(atom: Atom) -> Any:
        if isinstance(atom, Quotient):
            return substitute(atom.dividend, value_of) // substitute(atom.divisor, value_of)
        return value_of(atom)

    return sum(math.prod(map(factor, atoms), start=count) for atoms, count in terms_of(size))


def _parenthesized(part: Size | Atom) -> str:
    text = str(part)
    return text if text.isidentifier() or text.isdigit() else f"({text})"


def _format_term(term: Term) -> str:
    factors, coefficient = term
    if not factors:
        return str(coefficient)
    if coefficient == 1 and len(factors) == 1:
        return str(factors[0])
    prefix = {1: "", -1: "-"}.get(coefficient, f"{coefficient}*")
    return prefix + "*".join(map(_parenthesized, factors))
