"""JSON from outside, read so that an error says where in it the fault is."""

import reprlib
from collections.abc import Callable
from typing import Any, NoReturn

from guardcache._errors import LoadError
from guardcache._support import json_reading

_MAX_DEPTH = 32
_MAX_COUNT = 2**63 - 1
_MAX_SECONDS = 1e12


def parse(data: str | bytes) -> object:
    try:
        return json_reading.parse(data, _MAX_DEPTH)
    except ValueError as error:
        raise LoadError(f"it is {error}") from None


class Value:
    """A part of the document that knows where it is, as jq would spell it."""

    def __init__(self, data: object, place: str) -> None:
        self.data, self.place = data, place

    def __getitem__(self, key: str) -> "Value":
        if not isinstance(self.data, dict):
            self.refuse("an object")
        if key not in self.data:
            raise LoadError(f"{self.place}.{key} is missing")
        return Value(self.data[key], f"{self.place}.{key}")

    def get(self, key: str, default: object) -> "Value":
        """A field that the first files of this version lack."""
        if isinstance(self.data, dict) and key not in self.data:
            return Value(default, f"{self.place}.{key}")
        return self[key]

    def items(self) -> list["Value"]:
        if not isinstance(self.data, list):
            self.refuse("an array")
        return [Value(item, f"{self.place}[{n}]") for n, item in enumerate(self.data)]

    def text(self) -> str:
        return self.data if isinstance(self.data, str) else self.refuse("a string")

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def one_of(self, choices: tuple[str, ...]) -> object:
        return self.data if self.data in choices else self.refuse(f"one of {', '.join(choices)}")

    def flag(self) -> bool:
        return self.data if isinstance(self.data, bool) else self.refuse("true or false")

    def count(self, least: int = 0, most: int = _MAX_COUNT) -> int:
        if type(self.data) is not int or not least <= self.data <= most:
            self.refuse(f"a whole number from {least} to {most}")
        return self.data

    def positive(self) -> int:
        return self.count(least=1)

    def seconds(self) -> float:
        number = self.data
        if not (type(number) is int or type(number) is float) or not 0 <= number <= _MAX_SECONDS:
            self.refuse(f"a number from 0 to {_MAX_SECONDS:g}")
        return float(number)

    def refuse(self, wanted: str) -> NoReturn:
        found = reprlib.repr(self.data)[:80]
        raise LoadError(f"{self.place} must be {wanted}, not {found}")


def or_none(read: Callable[[Value], object]) -> Callable[[Value], Any]:
    return lambda value: None if value.data is None else read(value)
