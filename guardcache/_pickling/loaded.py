"""The functions that this process unpickled lately, kept so that the next task has their entries.

There is no lock, which a fork could leave held. A race at worst drops a function early.
"""

import itertools
from collections.abc import Hashable
from typing import Any

MAX_ITEMS = 64
MAX_BYTES = 256 << 20  # of pickles; the latest item stays whatever its size

_items: dict[Hashable, tuple[int, int, Any]] = {}  # the time of its last use, its size and itself
_clock = itertools.count()


def get(key: Hashable) -> Any:
    _, size, value = _items.get(key, (0, 0, None))
    if value is not None:
        _items[key] = next(_clock), size, value
    return value


def put(key: Hashable, value: object, size: int) -> None:
    _items[key] = next(_clock), size, value
    latest_first, total = sorted(_items.copy().items(), key=lambda item: -item[1][0]), 0
    for rank, (other, (_, taken, _)) in enumerate(latest_first):
        total += taken
        if rank >= MAX_ITEMS or (rank and total > MAX_BYTES):
            _items.pop(other, None)
