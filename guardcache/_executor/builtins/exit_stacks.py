"""What `contextlib.ExitStack` needs to be inlined: a new deque that serves as a stack."""

import contextlib
from collections import deque

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.builtin_calls import RULES, rule_for
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    Function,
    NewBuiltin,
    Sequence,
    Variable,
    new_list,
)

_LOOKUP = getattr(vars(contextlib).get("_lookup_special"), "__code__", None)  # from Python 3.15


def _items(trace: Trace, queue: Variable) -> list[Variable]:
    match queue:
        case NewBuiltin(args=[Sequence(items=list(items))]) if queue.maker is deque:
            return items
    raise Unsupported(f"{trace.describe(queue)} is not a deque that the function made")


RULES[deque] = lambda trace: NewBuiltin(Constant(deque), maker=deque, args=[new_list(())])
RULES[deque.__len__] = lambda trace, queue, /: Constant(len(_items(trace, queue)))


@rule_for(deque.append)
def _append(trace: Trace, queue: Variable, item: Variable, /) -> None:
    _items(trace, queue).append(item)
    if queue.exists_at_run_time:
        trace.graph.effect(deque.append, queue, item)


@rule_for(deque.pop)
def _pop(trace: Trace, queue: Variable, /) -> Variable:
    if not _items(trace, queue):
        raise WouldRaise("a deque is empty", IndexError)
    if queue.exists_at_run_time:
        trace.graph.effect(deque.pop, queue)
    return _items(trace, queue).pop()


@CALLS.register_for(Function)
def _look_up(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    if isinstance(callee, Function) and callee.code is _LOOKUP and len(args) == 3:
        return special_method(trace, args[0], trace.known(args[1])) or args[2]
    return None
