"""Leaves out the Python of a graph that only the original program could notice."""

import types
import warnings
from collections.abc import Callable
from contextvars import ContextVar

from guardcache._inspect.lookup import is_one_of
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import BUILD, symbols_in

_MAKERS = (id, dict, set, frozenset, types.MethodType)  # of what a context variable may be set to


def pruned(graph: Graph, result: object, is_needless: Callable[..., bool]) -> Graph:
    """The graph without its warnings, and without context variables that are set and reset.

    All stores to an attribute are left out if `is_needless(owner, name, value)` for the last one.
    What nothing needs then goes too, as do the inputs that only the handlers of errors read.
    """
    used, undone, kept = set(symbols_in(result)), set[Symbol](), []
    needless = set[tuple[object, ...]]()
    tokens = {s for each in graph.statements if _calls(each, ContextVar.set) for s in each.outputs}
    for statement in reversed(graph.statements):
        if _calls(statement, ContextVar.reset) and statement.args[1] in tokens:
            undone.add(statement.args[1])
            continue
        is_store = _calls(statement, setattr) and type(statement.args[0]) is Symbol
        if is_store and (statement.args[:2] in needless or is_needless(*statement.args)):
            needless.add(statement.args[:2])
            continue
        is_maker = statement.op is BUILD or is_one_of(statement.op.function, _MAKERS)
        is_pure = is_maker or not undone.isdisjoint(statement.outputs)
        is_warning = bool(statement.args) and statement.args[0] is warnings.warn
        if not is_warning and not (is_pure and used.isdisjoint(statement.outputs)):
            kept.append(statement)
            used.update(statement.inputs)
    return Graph([each for each in graph.inputs if each in used], graph.outputs, kept[::-1])


def _calls(statement: Statement, function: object) -> bool:
    return statement.op.function is function
