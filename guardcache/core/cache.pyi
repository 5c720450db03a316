from collections.abc import Iterable
from types import FrameType
from typing import Any, Self, final

from guardcache.core.frame import Frame
from guardcache.core.lookup.trie import Trie
from guardcache.core.nodes import GuardNodeBase

@final
class CodeCache(Trie):
    def __new__(cls, max_entries: int | None = 64, *, name: str = "CodeCache") -> Self: ...
    @property
    def max_entries(self) -> int | None: ...
    def insert(self, chain: Iterable[GuardNodeBase], payload: object) -> None: ...
    def lookup(self, frame: Frame | FrameType, default: object = None) -> Any: ...
