"""Read and write globals and cells."""

import operator

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.heap import CELL_CONTENT, DELETED
from guardcache._executor.state.trace import Trace, global_scopes
from guardcache._executor.state.variables import (
    UNSURE,
    Cell,
    Constant,
    GlobalScope,
    OuterCell,
    Variable,
)
from guardcache._inspect.lookup import LAZY_IMPORT
from guardcache._inspect.sourced import Sourced
from guardcache.core import AttributeExprNode, FunctionGlobalExprNode, GlobalVarExprNode


def _namespace(scope: GlobalScope, name: str = "__globals__") -> Sourced:
    return Sourced(getattr(scope.function, name), AttributeExprNode(scope.source, name))


def load_global(trace: Trace, scope: GlobalScope, name: str) -> Variable:
    if trace.heap.was_stored(name):
        stored = trace.heap.load(_namespace(scope), name)
        if stored is DELETED or trace.heap.load(_namespace(scope, "__builtins__"), name):
            raise Unsupported(f"the function changes where the global `{name}` is found")
        if stored is not None:
            return stored
    if any(type(scope) is not dict for scope in global_scopes(scope.function)):
        raise Unsupported("the globals are not a plain dict")
    if scope is trace.frames[0].function.scope:
        found = trace.fetch(GlobalVarExprNode(name))
    else:
        found = trace.fetch(FunctionGlobalExprNode(scope.source, name))
    if found is None:
        raise WouldRaise(f"the name `{name}` is not defined", NameError)
    if type(found.value) is LAZY_IMPORT:
        trace.class_of(found)
        raise Unsupported(f"`{name}` is a lazy import that has not run yet")
    return found


def store_global(trace: Trace, scope: GlobalScope, name: str, content: Variable) -> None:
    holder = _namespace(scope)
    if type(holder.value) is not dict:
        raise Unsupported("the globals are not a plain dict")
    namespace = trace.external(holder.source, holder.value)
    trace.graph.effect(operator.setitem, namespace, Constant(name), content)
    trace.heap.store(holder, name, content)


def load_cell(trace: Trace, cell: Variable) -> Variable:
    if isinstance(cell, Cell):
        content = cell.content
    else:
        assert isinstance(cell, OuterCell)
        content = trace.heap.load(_cell_holder(cell), CELL_CONTENT)
        content = content or trace.fetch(cell.content_source)
    if content is None:
        raise WouldRaise("a variable is read before it is assigned")
    if content is UNSURE:
        raise Unsupported("a variable is read that may have no value")
    return content


def store_cell(trace: Trace, cell: Variable, content: Variable) -> None:
    if cell.exists_at_run_time:
        trace.graph.effect(setattr, cell, Constant("cell_contents"), content)
    if isinstance(cell, Cell):
        cell.content = content
    else:
        assert isinstance(cell, OuterCell)
        trace.heap.store(_cell_holder(cell), CELL_CONTENT, content)


def _cell_holder(cell: OuterCell) -> Sourced:
    assert cell.source is not None
    return Sourced(cell.value, cell.source)
