"""What goes into blocks and comes out of them: numbers, arrays, tensors, and tuples of those."""

import dataclasses
from collections.abc import Callable, Collection

from guardcache._executor.arrays.emit import current_meta
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NULL,
    UNSURE,
    Cell,
    Constant,
    GraphValue,
    Number,
    Sequence,
    Tensor,
    Variable,
)
from guardcache._inspect.lookup import is_one_of
from guardcache.sir import MetaInfo, Statement, StatementKind, Symbol
from guardcache.sir.internal import CONSTANT, meta_of

UNBOUND = Variable()  # a local that has no value


def map_leaves(
    trace: Trace,
    merge: Callable[[Variable | None, Variable | None], Variable],
    first: Variable | None,
    second: Variable | None,
) -> Variable:
    """Merge two values, and tuples item by item. None is a value that nothing will read."""
    first, second = (_examined(trace, each) for each in (first, second))
    present = [each for each in (first, second) if each is not None]
    tuples = [each for each in present if type(each) is Sequence and not each.is_list]
    forms = {(id(each.cls.value), len(trace.items_of(each))) for each in tuples}
    if len(tuples) < len(present) or len(forms) > 1:
        return merge(first, second)
    nothing = [None] * len(trace.items_of(tuples[0]))
    sides = (
        trace.items_of(each) if isinstance(each, Sequence) else nothing for each in (first, second)
    )
    with trace.nesting.walk(tuples[0]):
        items = [map_leaves(trace, merge, *pair) for pair in zip(*sides, strict=True)]
    return Sequence(tuples[0].cls, items)


def _examined(trace: Trace, variable: Variable | None) -> Variable | None:
    return variable if variable is None or variable in (UNBOUND, NULL) else trace.symbolic(variable)


def are_same(first: Variable, second: Variable) -> bool:
    if type(first) is Constant and type(second) is Constant:
        cls = type(first.value)
        is_plain = is_one_of(cls, (bool, int, float, str)) and type(second.value) is cls
        return first.value is second.value or (is_plain and repr(first.value) == repr(second.value))
    return first is second


def is_empty_cell(place: object, value: Variable | None) -> bool:
    """Nothing tells whether a cell is still needed, so it is no failure yet if it may be empty."""
    return type(place) is Cell and value in (UNBOUND, UNSURE)


def is_from_before(variable: Variable, defined: Collection[Symbol]) -> bool:
    """Whether it means the same outside a block that has defined these symbols."""
    if isinstance(variable, GraphValue | Tensor):
        return variable.symbol not in defined
    is_plain = isinstance(variable, Constant | Number) or variable in (UNBOUND, UNSURE, NULL)
    return is_plain or variable.source is not None


def meta_if_mergeable(trace: Trace, variable: Variable) -> MetaInfo | None:
    match variable:
        case GraphValue(symbol=Symbol() as symbol):
            return current_meta(trace, meta_of(symbol))
        case Tensor(meta=meta):
            return current_meta(trace, meta)
        case Number(value=value) | Constant(value=value):
            if is_one_of(type(value), (bool, int, float, complex)):
                return MetaInfo.from_number_type(type(value))
    return None


def cannot_merge(trace: Trace, name: object, *values: Variable) -> Unsupported:
    texts = [
        "no value"
        if each is UNBOUND
        else str(meta_if_mergeable(trace, each) or trace.describe(each))
        for each in values
    ]
    subject = f"`{name}`" if type(name) is str else "a value"
    return Unsupported(f"{subject} would have to be {' or '.join(dict.fromkeys(texts))}")


def new_like(trace: Trace, model: Variable, meta: MetaInfo, name: object = None) -> Variable:
    """A value of which only the meta is known."""
    graph, is_labelled = trace.graph, type(name) is str and name.isidentifier()
    symbol = graph.labelled_symbol(meta, str(name)) if is_labelled else graph.new_symbol(meta)
    symbol.named = True
    if isinstance(model, Tensor):
        return dataclasses.replace(model, meta=meta_of(symbol), source=None, symbol=symbol)
    return GraphValue(trace.numbers.oracle, symbol=symbol)


def result_of_block(
    trace: Trace, variable: Variable | None, meta: MetaInfo, statements: list[Statement]
) -> Symbol:
    """The symbol by which a block returns a value. A constant gets one in `statements`."""
    argument = variable and trace.graph.argument(variable)
    if type(argument) is Symbol:
        return argument
    symbol = trace.graph.new_symbol((variable and meta_if_mergeable(trace, variable)) or meta)
    statements.append(Statement(CONSTANT, (argument,), {}, (symbol,), kind=StatementKind.SYMBOLIC))
    return symbol
