"""Rules for callees, attributes and operands that Python's own rules do not cover.

They are asked first, in the order of their registration. Each gets examined variables, and returns
None, without adding a guard, for what is not its own.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Variable

Arguments = tuple[Variable, ...]
Keywords = dict[str, Variable]

_Rule = TypeVar("_Rule", bound=Callable[..., Variable | None])


class Rules(Generic[_Rule]):
    def __init__(self) -> None:
        self._rules: list[tuple[tuple[type, ...], _Rule]] = []
        self._by_kind: dict[type, list[_Rule]] = {}

    def register(self, rule: _Rule) -> _Rule:
        return self.register_for(object)(rule)

    def register_for(self, *kinds: type) -> Callable[[_Rule], _Rule]:
        """Save time, by asking a rule only about these kinds of callee or owner."""

        def register(rule: _Rule) -> _Rule:
            self._rules.append((kinds, rule))
            self._by_kind.clear()
            return rule

        return register

    def apply(self, trace: Trace, *args: Any) -> Variable | None:
        kind = type(args[0])
        if kind not in self._by_kind:
            self._by_kind[kind] = [rule for kinds, rule in self._rules if issubclass(kind, kinds)]
        for rule in self._by_kind[kind]:
            if result := rule(trace, *args):
                return result
        return None


CALLS: Rules[Callable[[Trace, Variable, Arguments, Keywords], Variable | None]] = Rules()
ATTRIBUTES: Rules[Callable[[Trace, Variable, str], Variable | None]] = Rules()
OPERATORS: Rules[Callable[[Trace, Callable[..., Any], Variable, Variable], Variable | None]] = (
    Rules()
)
