"""New sets. Only their members are followed, and not the order, which depends on their history."""

from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, rule_for
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Mapping, NewBuiltin, Variable


def members_of(trace: Trace, made: Variable) -> dict[Any, Variable]:
    if not isinstance(made, NewBuiltin) or made.cls.value is not set:
        raise Unsupported(f"{trace.describe(made)} is not a set that the function made")
    assert made.contents.entries is not None
    return made.contents.entries


@rule_for(set)
def _new_set(trace: Trace, iterable: Variable | None = None, /) -> Variable:
    made = trace.graph.new_builtin(set)
    if iterable is not None:
        _add_all(trace, made, iterable)
    return made


@rule_for(set.update)
def _add_all(trace: Trace, made: Variable, iterable: Variable, /) -> None:
    members, iterable = members_of(trace, made), trace.examine(iterable)
    if isinstance(iterable, Mapping | Constant):  # these may size the table ahead
        trace.graph.effect(set.update, made, iterable)
        for item in containers.unpack(trace, iterable):
            members.setdefault(containers.key_of(trace, item), item)
    else:
        for item in containers.iterate(trace, iterable):
            _add(trace, made, item)


@rule_for(set.add)
def _add(trace: Trace, made: Variable, item: Variable, /) -> None:
    members_of(trace, made).setdefault(containers.key_of(trace, item), item)
    trace.graph.effect(set.add, made, item)


RULES[set.__len__] = lambda trace, made, /: Constant(len(members_of(trace, made)))
RULES[set.__contains__] = lambda trace, made, item, /: Constant(
    containers.key_of(trace, item) in members_of(trace, made)
)
