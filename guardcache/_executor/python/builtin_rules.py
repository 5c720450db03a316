"""The table of rules for functions written in C.

A rule takes the trace, and then the arguments of its builtin as variables.
"""

from collections.abc import Callable

from guardcache._executor.state.variables import Constant, Variable

Rule = Callable[..., Variable]
RULES: dict[object, Rule] = {}
ZERO, FALSE = Constant(0), Constant(False)


def rule_for(*functions: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register
