"""Objects of builtin classes that the function makes, such as a set or a `defaultdict`."""

from dataclasses import dataclass

from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Mapping, NewInstance, Variable


@dataclass(eq=False, kw_only=True)
class Made(NewInstance):
    """It is made at once at run time, and every change to it is repeated there."""

    args: list[Variable]  # of its constructor
    contents: Mapping  # the entries of a dict, the members of a set, the keywords of a partial


def make(trace: Trace, cls: type, /, *args: Variable, **kwargs: Variable) -> Made:
    symbol = trace.graph.run_later(cls, *args, **kwargs)
    contents = Mapping(kwargs, symbol=symbol)
    return Made(Constant(cls), args=list(args), contents=contents, symbol=symbol)
