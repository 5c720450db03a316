from typing import final
from weakref import ref

from typing_extensions import disjoint_base

@final
class Epoch: ...

@disjoint_base
class Trie: ...

def invalidate(trie_ref: ref[Trie], serial: int, dead_ref: ref[object]) -> None: ...
