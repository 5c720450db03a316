"""How large a nested value is, found without recursion and without visiting shared parts twice."""

from collections.abc import Callable, Collection
from typing import Any

PartsOf = Callable[[Any], Collection[Any]]


class TooLarge(ValueError):
    """A value or an expression is past a limit, which the message names."""


def count_parts(value: object, parts_of: PartsOf, max_depth: int, max_parts: int) -> int:
    """How many parts a walk would meet, the value included. A shared part counts each time.

    The message of `TooLarge` is worded to follow the value's name.
    """
    total = 1
    level = {id(value): (parts_of(value), 1)}  # the parts of each, and in how many ways it is met
    for _ in range(max_depth):
        below: dict[int, tuple[Collection[Any], int]] = {}
        for parts, ways in level.values():
            total += ways * len(parts)
            if total > max_parts:
                raise TooLarge(f"contains itself or has more than {max_parts} parts")
            for part in parts:
                if id(part) in below:
                    inner, earlier = below[id(part)]
                    below[id(part)] = inner, earlier + ways
                elif inner := parts_of(part):
                    below[id(part)] = inner, ways
        if not below:
            return total
        level = below
    raise TooLarge(f"contains itself or is nested more than {max_depth} deep")
