"""C source as it is being written, and the integers that it computes."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

LOWEST, HIGHEST = -(2**63), 2**63 - 1
MAX_SIZE = 2**47  # of an axis


@dataclass(frozen=True, slots=True)
class Term:
    """An integer that only the run knows. `guess` is a likely value, by which loops are ordered."""

    text: str
    low: int = LOWEST
    high: int = HIGHEST
    guess: int = field(default=100, compare=False)
    offset: int = 0  # is added to `text`. It stays apart so that `(i + 3) - i` is a constant.

    def __str__(self) -> str:
        return f"({self.text} + {self.offset})" if self.offset else self.text

    def __add__(self, other: Int) -> Int:
        low, high = self.low + bounds(other)[0], self.high + bounds(other)[1]
        if isinstance(other, int):
            return Term(self.text, low, high, self.guess, self.offset + other)
        text = f"({self.text} + {other.text})"
        return Term(text, low, high, self.guess, self.offset + other.offset)

    def __sub__(self, other: Int) -> Int:
        if isinstance(other, Term) and other.text == self.text:
            return self.offset - other.offset
        return self + -other

    def __rsub__(self, other: Int) -> Int:
        return -self + other

    def __neg__(self) -> Int:
        return Term(f"(-{self.text})", -self.high, -self.low, -self.guess, -self.offset)

    def __mul__(self, other: Int) -> Int:
        if other in (0, 1):
            return self if other else 0
        corners = [a * b for a in bounds(self) for b in bounds(other)]
        factors = " * ".join(sorted([str(self), str(other)]))
        return Term(f"({factors})", min(corners), max(corners), self.guess * guess(other))

    __radd__ = __add__
    __rmul__ = __mul__


Int: TypeAlias = int | Term


def bounds(value: Int) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value.low, value.high)


def guess(value: Int) -> int:
    return value if isinstance(value, int) else value.guess


def product(factors: Iterable[Int]) -> Int:
    result: Int = 1
    for each in factors:
        result = result * each
    return result


def least(a: Int, b: Int) -> Int:
    (low, high), (other_low, other_high) = bounds(a), bounds(b)
    if high <= other_low or other_high <= low:
        return a if high <= other_low else b
    return Term(f"least({a}, {b})", min(low, other_low), min(high, other_high))


def most(a: Int, b: Int) -> Int:
    (low, high), (other_low, other_high) = bounds(a), bounds(b)
    if high <= other_low or other_high <= low:
        return b if high <= other_low else a
    return Term(f"most({a}, {b})", max(low, other_low), max(high, other_high))


def range_length(start: Int, stop: Int, step: Int) -> Int:
    if not isinstance(step, int):
        return Term(
            f"range_length({start}, {stop}, {step})", 0, max(map(abs, bounds(stop - start)))
        )
    span, step = most(stop - start if step > 0 else start - stop, 0), abs(step)
    if isinstance(span, int):
        return -(-span // step)
    low, high = (-(-each // step) for each in bounds(span))
    return span if step == 1 else Term(f"({span + (step - 1)} / {step})", low, high)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def words(items: Iterable[object]) -> str:
    """An array of 64-bit integers, as an argument."""
    return f"WORDS{{{listed(items) or 0}}}"


class Code:
    """The body of one C function. Its names are numbered, so none comes from the user."""

    def __init__(self, prefix: str) -> None:
        self.lines: list[str] = []
        self.types: dict[str, str] = {}
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._known: ChainMap[tuple[str, str], str] = ChainMap()

    def __str__(self) -> str:
        return "\n".join(filter(None, self.lines))

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self._known.maps) + text)

    def gap(self) -> int:
        """The number of an empty line, which can be filled in later."""
        self.lines.append("")
        return len(self.lines) - 1

    @contextlib.contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._known = self._known.new_child()
        try:
            yield
        finally:
            self._known = self._known.parents
            self.line("}")

    def new_name(self, ctype: str) -> str:
        name = next(self._names)
        self.types[name] = ctype
        return name

    def variable(self, ctype: str, value: object = 0) -> str:
        name = self.new_name(ctype)
        self.line(f"{ctype} {name} = {value};")
        return name

    def buffer(self, ctype: str, length: Int) -> str:
        name = self.new_name(f"{ctype} *")
        self.line(f"{ctype} {name}[{length}];")
        return name

    def let(self, ctype: str, text: str) -> str:
        """Name an expression that reads no memory. Equal ones get one name."""
        if self.types.get(text) == ctype:
            return text
        if (ctype, text) not in self._known:
            self._known[ctype, text] = self.variable(ctype, text)
        return self._known[ctype, text]

    def named(self, value: Int) -> Int:
        return value if isinstance(value, int) else replace(value, text=self.let("i64", value.text))

    def is_new(self, fact: str) -> bool:
        """False if the code has established this on every path to here."""
        was_known = ("fact", fact) in self._known
        self._known["fact", fact] = ""
        return not was_known
