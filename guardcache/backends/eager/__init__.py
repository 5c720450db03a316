"""The default backend: straight-line Python that gives plain NumPy's results, bit for bit."""

from collections.abc import Callable, Sequence
from typing import Any

from guardcache.backends.eager._function import generate_function
from guardcache.sir import Graph, Location, Statement, Symbol

__all__ = ["compile_function", "compile_graph"]


def compile_graph(sir: Graph, example_inputs: Sequence[Any] = ()) -> Callable[..., Any]:
    """A function that takes the graph's inputs by position and returns a tuple of its outputs."""
    return compile_function(sir.inputs, sir.statements, tuple(sir.outputs))


def compile_function(
    inputs: Sequence[Symbol],
    statements: Sequence[Statement],
    result: Any,
    location: Location | None = None,
) -> Callable[..., Any]:
    """A function that takes `inputs` by position, runs `statements` and returns `result`.

    `result` is like an argument of a statement: a symbol, a constant, or tuples, lists, dicts and
    slices of them. `location` is the user's function, whose file, name and globals this one takes.

    Plain Python goes in as statements of kind PYTHON, such as `Op.of_function(setattr)`,
    `Op.of_method("append")`, `Op.of_function(operator.setitem)` or `BUILD`.
    """
    return generate_function(inputs, statements, result, location)
