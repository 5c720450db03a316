"""A file holds arrays in C or Fortran order. This refuses programs that could tell."""

from collections.abc import Mapping

from guardcache._errors import SaveError
from guardcache.saved._fields import Array
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import all_statements, depends_on_layout

_VIEW_IN_SOME_LAYOUTS = {"reshape", "ravel", "ascontiguousarray", "asfortranarray"}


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
    affected, statements = {symbol}, list(all_statements(graph.statements))
    for statement in statements:
        if statement.blocks and not affected.isdisjoint(statement.inputs):
            affected.update(each for block in statement.blocks for each in block.inputs)
        if not affected.isdisjoint(statement.inputs if is_permuted else statement.aliases):
            affected.update(statement.outputs)
    is_written = any(not affected.isdisjoint(each.mutates) for each in statements)
    for statement in statements:
        if not affected.isdisjoint(statement.inputs) and (
            _reads_layout(statement) or (is_written and _may_copy(statement))
        ):
            return statement
    return None


def _reads_layout(statement: Statement) -> bool:
    name = statement.primitive.name
    is_about_addresses = name in ("shares_memory", "may_share_memory")
    return name == "python.flags" or (depends_on_layout(statement) and not is_about_addresses)


def _may_copy(statement: Statement) -> bool:
    is_asked_for_order = bool(statement.aliases) and statement.operands.get("order") in (
        "C",
        "F",
        "A",
    )
    return is_asked_for_order or statement.primitive.name in _VIEW_IN_SOME_LAYOUTS
