"""Whether a graph on the eager backend would be slower than the function that it stands for.

A graph repeats stores and copies item by item, on inputs that are passed one by one. Python's own
loops and bulk methods are quicker at that. Costs are in instructions of plain Python.
"""

from guardcache.backends.delegation import is_python
from guardcache.sir import Graph, StatementKind
from guardcache.sir.internal import BUILD

_ARRAY_OPERATION = 150  # on the smallest arrays
_ITEM = 5  # passing an input, a call or a store, or an entry of a new dict
_TOLERATED_SHARE = 1 / 5
_TOLERATED_ANYWAY = 300  # under a microsecond, so that small functions keep their graphs


def is_slower_than_plain(graph: Graph, instructions: int) -> bool:
    """`instructions` is how many the function itself would run."""
    shared, own = 0, _ITEM * len(graph.inputs)
    for statement in graph.statements:
        operands = len(statement.inputs)
        if statement.op is BUILD and type(statement.args[0]) is dict:
            own += operands + _ITEM * len(statement.args[0])
        elif is_python(statement):
            own += operands + (1 if statement.op is BUILD else _ITEM)
        elif statement.kind is not StatementKind.SYMBOLIC:
            shared += _ARRAY_OPERATION * max(operands, 1)
    return shared + own > (shared + instructions) * (1 + _TOLERATED_SHARE) + _TOLERATED_ANYWAY
