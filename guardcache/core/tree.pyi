from collections.abc import Iterable
from types import FrameType
from typing import Any, final

from guardcache.core.exprs import ExprNodeBase
from guardcache.core.frame import Frame
from guardcache.core.lookup.trie import Trie
from guardcache.core.nodes import GuardNodeBase

@final
class GuardTree(Trie):
    def __init__(self, guard_chain_list: Iterable[Iterable[GuardNodeBase]] = ()) -> None: ...
    def add_guard_chain(self, guard_chain: Iterable[GuardNodeBase]) -> int: ...
    def lookup(self, frame: Frame | FrameType) -> int | None: ...
    @property
    def guard_nodes(self) -> list[GuardNodeBase]: ...
    def stringify(self, indent: int = 0) -> str: ...

def read_if_holds(
    chain: Iterable[GuardNodeBase], inputs: Iterable[ExprNodeBase], frame: Frame
) -> tuple[Any, ...] | None: ...
