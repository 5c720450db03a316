from typing import final
from weakref import ref

from typing_extensions import disjoint_base

from guardcache.core.nodes import GuardNodeBase

@final
class Epoch: ...

@disjoint_base
class Trie: ...

def invalidate(trie_ref: ref[Trie], serial: int, dead_ref: ref[object]) -> None: ...
def first_plan(trie: Trie) -> tuple[list[GuardNodeBase], list[int]] | None: ...
