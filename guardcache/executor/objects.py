"""Objects of builtin classes that the function makes, such as a set or a `defaultdict`."""

from collections.abc import Callable
from dataclasses import dataclass

from guardcache.executor.trace import Trace
from guardcache.executor.variables import Constant, Mapping, NewInstance, Variable
from guardcache.sir import Op, Statement, StatementKind, Symbol


@dataclass(eq=False, kw_only=True)
class Made(NewInstance):
    """It is made at once at run time, and every change to it is repeated there."""

    args: list[Variable]  # of its constructor
    contents: Mapping  # the entries of a dict, the members of a set, the keywords of a partial


def make(trace: Trace, cls: type, /, *args: Variable, **kwargs: Variable) -> Made:
    symbol = run_later(trace, cls, *args, **kwargs)
    contents = Mapping(kwargs, symbol=symbol)
    return Made(Constant(cls), args=list(args), contents=contents, symbol=symbol)


def run_later(
    trace: Trace, function: Callable[..., object], /, *args: Variable, **kwargs: Variable
) -> Symbol:
    """Have each call run `function` at this point, and return the name of its result."""
    graph = trace.graph
    positional = tuple(map(graph.argument, args))
    keywords = {name: graph.argument(arg) for name, arg in kwargs.items()}
    symbol, op, kind = graph.new_symbol(None), Op.of_function(function), StatementKind.PYTHON
    graph.emit(Statement(op, positional, keywords, (symbol,), kind=kind, location=graph.location()))
    return symbol
