"""The methods of lists and tuples."""

import operator
from collections.abc import Callable

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import as_list
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.operators import equals
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, Constant, Sequence, Variable, new_list

_LAST = Constant(-1)


@rule_for(list.append)
def _append(trace: Trace, target: Variable, item: Variable, /) -> Variable:
    containers.change_list(trace, as_list(trace, target), list.append, item)
    return NONE


@rule_for(list.extend)
def _extend(trace: Trace, target: Variable, iterable: Variable, /) -> Variable:
    containers.extend_list(trace, as_list(trace, target), iterable)
    return NONE


@rule_for(list.insert)
def _insert(trace: Trace, target: Variable, index: Variable, item: Variable, /) -> Variable:
    try_out(list.insert, [], at := trace.known(index), None)
    containers.change_list(trace, as_list(trace, target), list.insert, operator.index(at), item)
    return NONE


@rule_for(list.pop)
def _pop_item(trace: Trace, target: Variable, index: Variable = _LAST, /) -> Variable:
    return containers.pop_list_item(trace, as_list(trace, target), index)


def _rearranging_rule(method: Callable[..., None]) -> Rule:
    def rule(trace: Trace, target: Variable, /) -> Variable:
        containers.change_list(trace, as_list(trace, target), method)
        return NONE

    return rule


def _searching_rule(cls: type, search: Rule) -> Rule:
    def rule(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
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
def _remove(trace: Trace, target: Variable, unwanted: Variable, /) -> Variable:
    target = as_list(trace, target)
    containers.pop_list_item(trace, target, _index(trace, target, unwanted))
    return NONE


def _count(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    return Constant(sum(equals(trace, item, wanted) for item in containers.unpack(trace, sequence)))


RULES[list.copy] = lambda trace, old, /: new_list(containers.unpack(trace, as_list(trace, old)))
RULES.update({method: _rearranging_rule(method) for method in (list.clear, list.reverse)})
for _cls in (list, tuple):
    RULES[_cls.index], RULES[_cls.count] = (_searching_rule(_cls, f) for f in (_index, _count))
