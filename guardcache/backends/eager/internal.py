"""What the rest of guardcache uses of the default backend, beyond its public names."""

from collections.abc import Callable, Sequence
from typing import Any

from guardcache.backends.eager._function import generate_function
from guardcache.sir import Location, Statement, Symbol


def compile_with_recoveries(
    inputs: Sequence[Symbol], statements: Sequence[Statement], result: Any, location: Location
) -> Callable[..., Any]:
    """Like `compile_function`. If a statement with a recovery raises, return the result of that."""
    return generate_function(inputs, statements, result, location, recovers=True)
