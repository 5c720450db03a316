"""Guarding a step on Python numbers as succeeding, so that no later guard can raise."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


@functools.cache
def success_test(function: Callable[..., Any]) -> Callable[..., bool]:
    def succeeds(*operands: Any) -> bool:
        try:
            function(*operands)
        except (ArithmeticError, MemoryError, TypeError, ValueError):
            return False
        return True

    succeeds.__name__ = succeeds.__qualname__ = f"{function.__name__}_succeeds"
    return succeeds


def function_tested_by(test: Callable[..., object]) -> Callable[..., object] | None:
    """What `success_test` was given to make `test`; None if it did not make it."""
    is_test = inspect.isfunction(test) and test.__module__ == __name__
    return inspect.getclosurevars(test).nonlocals.get("function") if is_test else None
