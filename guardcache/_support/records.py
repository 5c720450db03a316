"""Dataclasses that have gained fields since their pickles were released."""

import dataclasses
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def loads_older_pickles(cls: _Class) -> _Class:
    """Give defaults to the last fields of a frozen dataclass with slots, if a pickle lacks them."""

    def set_state(self: Any, values: list[object]) -> None:
        for position, field in enumerate(dataclasses.fields(self)):
            if position < len(values):
                value = values[position]
            elif field.default_factory is dataclasses.MISSING:
                value = field.default
            else:
                value = field.default_factory()
            object.__setattr__(self, field.name, value)

    cls.__setstate__ = set_state  # type: ignore[attr-defined]
    return cls
