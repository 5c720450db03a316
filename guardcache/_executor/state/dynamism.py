"""Decide which sizes and numbers are symbolic, from what earlier translations saw."""

from collections.abc import Hashable

_MAX_PLACES = 4096


class Dynamism:
    """The sizes and numbers that the translations for one cache have met.

    `mode` is the `dynamic` of `jit`: True for symbolic at once, False for never, and None for
    symbolic from the second value on.
    """

    def __init__(self, mode: bool | None) -> None:
        self.mode = mode
        self._first_values: dict[Hashable, Hashable] = {}
        self._varying: set[Hashable] = set()

    def varies(self, place: Hashable, value: Hashable) -> bool:
        """Note that `place` holds `value`, and say whether to treat it as symbolic."""
        if self.mode is not None:
            return self.mode
        if place not in self._first_values and len(self._first_values) >= _MAX_PLACES:
            return False
        if self._first_values.setdefault(place, value) != value:
            self._varying.add(place)
        return place in self._varying
