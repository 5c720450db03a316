"""A file holds arrays in C or Fortran order. This refuses programs that could tell."""

from collections.abc import Mapping

from guardcache._errors import SaveError
from guardcache._ops import read_flag
from guardcache.saved._values import Array
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import numpy_name

_VIEW_IN_SOME_LAYOUTS = {"reshape", "ravel", "ascontiguousarray", "asfortranarray"}
_FLATTEN_IN_AN_ORDER = {"reshape", "ravel", "flatten", "tobytes"}


def refuse_lost_layouts(graph: Graph, captured: Mapping[Symbol, Array]) -> None:
    for symbol, array in captured.items():
        if not array.flags.forc and (observer := _observer_of_layout(graph, symbol, array)):
            raise SaveError(
                f"`{observer.op}` depends on the layout of a captured array of shape "
                f"{array.shape}, which is not contiguous: capture a copy of it"
            )


def _observer_of_layout(graph: Graph, symbol: Symbol, array: Array) -> Statement | None:
    # What is computed from an array inherits the order of its axes, but not its gaps.
    steps = [abs(step) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    is_permuted = steps != sorted(steps, reverse=True)
    affected = {symbol}
    for statement in graph.statements:
        if not affected.isdisjoint(statement.inputs if is_permuted else statement.aliases):
            affected.update(statement.outputs)
    is_written = any(not affected.isdisjoint(each.mutates) for each in graph.statements)
    for statement in graph.statements:
        if not affected.isdisjoint(statement.inputs) and (
            _reads_layout(statement) or (is_written and _may_copy(statement))
        ):
            return statement
    return None


def _reads_layout(statement: Statement) -> bool:
    if statement.op.attribute in ("strides", "flags") or statement.op.function is read_flag:
        return True
    return numpy_name(statement) in _FLATTEN_IN_AN_ORDER and bool(_orders(statement) & {"A", "K"})


def _may_copy(statement: Statement) -> bool:
    is_asked_for_order = bool(statement.aliases and _orders(statement))
    return is_asked_for_order or numpy_name(statement) in _VIEW_IN_SOME_LAYOUTS


def _orders(statement: Statement) -> set[str]:
    options = (*statement.args, statement.kwargs.get("order"))
    return {each.upper() for each in options if type(each) is str} & set("CFAK")
