"""What a user's meta rule gets in the place of numbers that vary between calls.

A rule is ordinary Python, and may branch on them. No answer that it gets may go unguarded.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.sir import Size, SymbolicSize
from guardcache.sir.internal import SizeOracle, terms_of


def _arithmetic(function: Callable[[Any, Any], Size]) -> tuple[Any, Any]:
    """The method for an operator, and the reflected one."""

    def apply(oracle: SizeOracle, left: Any, right: Any) -> Size:
        (left, local_left), (right, local_right) = forms_of(left), forms_of(right)
        size = function(left, right)
        if isinstance(size, int):
            return size
        return GuardedSize(size, function(local_left, local_right), oracle)

    return (
        lambda self, other: apply(self.oracle, self, other),
        lambda self, other: apply(self.oracle, other, self),
    )


class GuardedSize(SymbolicSize):
    """A size whose comparisons are answered, and so guarded, by the oracle.

    `local` is the same size in terms of the call's own arguments, to check results against.
    """

    local: Size
    oracle: SizeOracle

    def __init__(self, size: SymbolicSize, local: Size, oracle: SizeOracle) -> None:
        super().__init__(terms_of(size))
        vars(self).update(local=local, oracle=oracle)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a size is immutable")

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, int | SymbolicSize):
            return other is not None and bool(int(self) == other)
        return self.oracle.equal(forms_of(self)[0], forms_of(other)[0])

    def __ge__(self, other: Size) -> bool:
        return self.oracle.at_least(forms_of(self)[0], forms_of(other)[0])

    def __le__(self, other: Size) -> bool:
        return self.oracle.at_least(forms_of(other)[0], forms_of(self)[0])

    def __gt__(self, other: Size) -> bool:
        return not self <= other

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return self.oracle.specialize(forms_of(self)[0])

    def __hash__(self) -> int:
        return hash(int(self))


def forms_of(size: Any) -> tuple[Size, Size]:
    """A rule's size in terms of the graph's variables, and in terms of the call's arguments."""
    if isinstance(size, GuardedSize):
        return SymbolicSize(terms_of(size)), size.local
    if not isinstance(size, SymbolicSize):
        size = operator.index(size)
    return size, size


class UnknownNumber:
    """A number that is no size. A rule that uses it is asked again with its value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *others: object) -> NoReturn:
        raise NotSupportedTensorArgumentError(f"the value of `{self._name}` is needed", self._name)

    __eq__ = __bool__ = __hash__ = __float__ = __index__ = __str__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = _refuse
