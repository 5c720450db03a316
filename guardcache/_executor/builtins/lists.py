"""The methods of lists and tuples."""

import operator

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import as_list, change_list
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.operators import equals
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Sequence, Variable, new_list

_LAST = Constant(-1)


@rule_for(list.append)
def _append(trace: Trace, target: Variable, item: Variable, /) -> None:
    change_list(trace, as_list(trace, target), list.append, item)


@rule_for(list.extend)
def _extend(trace: Trace, target: Variable, iterable: Variable, /) -> None:
    containers.extend_list(trace, as_list(trace, target), iterable)


@rule_for(list.insert)
def _insert(trace: Trace, target: Variable, index: Variable, item: Variable, /) -> None:
    try_out(list.insert, [], at := trace.known(index), None)
    change_list(trace, as_list(trace, target), list.insert, operator.index(at), item)


@rule_for(list.pop)
def _pop_item(trace: Trace, target: Variable, index: Variable = _LAST, /) -> Variable:
    return containers.pop_list_item(trace, as_list(trace, target), index)


def _searching_rule(cls: type, search: Rule) -> Rule:
    def rule(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable | None:
        sequence = trace.examine(sequence)
        if not isinstance(sequence, Sequence) or sequence.is_list != (cls is list):
            raise Unsupported(f"{trace.describe(sequence)} is not a plain {cls.__name__}")
        return search(trace, sequence, wanted)

    return rule


def _index(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    for position, item in enumerate(containers.iterate(trace, sequence)):
        if equals(trace, item, wanted):
            return Constant(position)
    raise WouldRaise(f"{trace.describe(sequence)} does not hold the item")


@rule_for(list.remove)
def _remove(trace: Trace, target: Variable, unwanted: Variable, /) -> None:
    target = as_list(trace, target)
    containers.pop_list_item(trace, target, _index(trace, target, unwanted))


def _count(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    return Constant(sum(equals(trace, item, wanted) for item in containers.unpack(trace, sequence)))


RULES[list.copy] = lambda trace, old, /: new_list(containers.unpack(trace, as_list(trace, old)))
RULES[list.clear] = lambda trace, rows, /: change_list(trace, as_list(trace, rows), list.clear)
RULES[list.reverse] = lambda trace, rows, /: change_list(trace, as_list(trace, rows), list.reverse)
for _cls in (list, tuple):
    RULES[_cls.index], RULES[_cls.count] = (_searching_rule(_cls, f) for f in (_index, _count))
