"""The functions that this process was sent lately, kept so that the next task finds them warm."""

import os
import threading
from collections.abc import Hashable
from typing import Any

MAX_ITEMS = 64
MAX_BYTES = 256 << 20  # of pickles; the latest item stays whatever its size


class Shelf:
    def __init__(self) -> None:
        self._items: dict[Hashable, tuple[Any, int]] = {}  # the least recently used first
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._items:
                return None
            self._items[key] = item = self._items.pop(key)
            return item[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            items = self._items
            items.pop(key, None)
            room = MAX_BYTES - size - sum(taken for _, taken in items.values())
            while items and (len(items) >= MAX_ITEMS or room < 0):
                room += items.pop(next(iter(items)))[1]
            items[key] = value, size


shelf = Shelf()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shelf.renew_lock)
