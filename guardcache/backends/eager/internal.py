"""What the rest of guardcache uses of the default backend, beyond its public names."""

from collections.abc import Callable, Sequence
from typing import Any

from guardcache._support.signals import uninterrupted
from guardcache.backends.eager._function import generate_function
from guardcache.frameworks.capture import capture_of
from guardcache.sir import Location, Statement, Symbol


def compile_with_recoveries(
    inputs: Sequence[Symbol],
    statements: Sequence[Statement],
    result: Any,
    location: Location | None,
) -> Callable[..., Any]:
    """Like `compile_function`. If a statement with a recovery raises, return the result of that."""
    return generate_function(inputs, statements, result, location, recovers=True)


def precomputed(statements: Sequence[Statement], result: Any) -> Sequence[Statement]:
    """Let each framework put real tensors among the arguments, which no compiler could trace."""
    classes = {each.meta.tensor_type for s in statements for each in s.outputs if each.meta}
    for capture in {capture_of(cls, is_class=True) for cls in classes if cls}:
        if capture:
            statements = uninterrupted(capture.precompute, statements, result)
    return statements
