"""The value of a NumPy scalar that a framework's function takes, as in `x.view(np.prod(sizes))`."""

from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.nesting import require_stack
from guardcache._executor.state.trace import Trace
from guardcache._support.quiet import quietly
from guardcache.core import ValueMatchGuard
from guardcache.sir import StatementKind, Symbol, ValueKind
from guardcache.sir.internal import is_unknown, map_symbols, meta_of


def value_of(trace: Trace, symbol: Symbol) -> Any:
    """Compute a scalar from constants, and from numbers and scalars that are assumed to stay."""
    require_stack()
    meta, graph = meta_of(symbol), trace.graph
    trace.budget.spend(1 + (len(graph.inputs) + len(graph.statements)) / 64)
    if meta.kind is ValueKind.NUMBER and meta.value is not None and not is_unknown(meta.value):
        return trace.numbers.oracle.specialize(meta.value)
    if meta.kind in (ValueKind.SCALAR, ValueKind.NUMBER):
        for source in (source for source, each in graph.inputs.items() if each is symbol):
            trace.assume.also(source, ValueMatchGuard(value := source.eval(trace.frame)))
            return value
        made = next((each for each in reversed(graph.statements) if symbol in each.outputs), None)
        if made and made.kind in (StatementKind.NUMPY, StatementKind.SYMBOLIC) and not made.unpacks:
            call = made.args, dict(made.kwargs)
            args, kwargs = map_symbols(call, lambda each: value_of(trace, each))
            try:
                return quietly(lambda: made.op(*args, **kwargs))
            except (ArithmeticError, ValueError) as error:
                raise Unsupported(f"`{made.op}` raises {error!r}") from None
    raise Unsupported("a framework's function gets a number that depends on an array's contents")
