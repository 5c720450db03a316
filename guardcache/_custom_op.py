"""The front door for operators of the user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guardcache._support.decorator_types import Operator, P, R_co


def custom_op(schema: str) -> Callable[[Callable[P, R_co]], Operator[P, R_co]]:
    """Make the decorated function an operator, which `jit` captures as one statement.

    `schema` is torch-style: `"demo::scale_(Tensor(a!) x, *, float by=2.0) -> ()"`.
    """
    # The operator tables take longer to load than the rest of the package.
    import guardcache._ops  # noqa: F401  # before its parts, or racing threads could deadlock
    from guardcache._ops.custom import CustomOp
    from guardcache._ops.custom.parser import parse

    if not isinstance(schema, str):
        example = '@custom_op("mylib::myop(Tensor x) -> Tensor")'
        raise TypeError(f"schema must be a str, as in {example}, not {type(schema).__name__}")
    parsed = parse(schema)

    def decorate(body: Callable[..., Any]) -> Any:
        return CustomOp(parsed, body)

    return decorate
