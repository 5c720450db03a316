"""The changes that the function has made to outside objects, so that later reads see them.

Translation changes nothing for real. Two expressions may reach one object on this call and two on
the next, so a read guards, for each change that could concern it, whether it does.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from guardcache.core import (
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    LengthMatchGuard,
)
from guardcache.executor.assumptions import Assumptions, Holder
from guardcache.executor.errors import Unsupported
from guardcache.executor.variables import Sequence, Variable

DELETED = Variable()
CELL_CONTENT = object()  # the only key of a cell

MAX_ITEMS = 10_000  # of a container that is read whole

_FEW_STORES = 16

ListChange = Callable[[list[Variable]], object]


class Store(NamedTuple):
    holder: Holder
    key: Hashable
    content: Variable


class Heap:
    def __init__(self, assume: Assumptions) -> None:
        self._assume = assume
        self._stores: list[Store] = []
        self._removals: list[Holder] = []
        self._stores_by_key: dict[Hashable, list[Store]] = defaultdict(list)
        self._enrolled_stores: dict[Hashable, int] = defaultdict(int)  # a count for each key
        self._latest: dict[tuple[int, Hashable], Variable] = {}
        self.list_changes: list[tuple[Holder, ListChange]] = []

    def store(self, holder: Holder, key: Hashable, content: Variable) -> None:
        store = Store(holder, key, content)
        self._stores.append(store)
        self._stores_by_key[key].append(store)
        self._latest[id(holder.value), key] = content
        if content is DELETED:
            self._removals.append(holder)

    def was_stored(self, key: Hashable) -> bool:
        return key in self._stores_by_key

    def load(self, holder: Holder, key: Hashable) -> Variable | None:
        """Return what was last stored under `key`, which may be DELETED, or None if nothing was."""
        stores = self._stores_by_key.get(key, [])
        for store in reversed(stores[-_FEW_STORES:]):
            if self._assume.same(store.holder, holder):
                return store.content
        if len(stores) <= _FEW_STORES:
            return None
        # Comparing every read with every store would take quadratic time.
        for store in stores[self._enrolled_stores[key] :]:
            self._assume.enrol(store.holder)
        self._enrolled_stores[key] = len(stores)
        self._assume.enrol(holder)
        return self._latest.get((id(holder.value), key))

    def stores_into(self, holder: Holder) -> Iterator[Store]:
        """Yield, oldest first, the stores into a dict."""
        for store in self._stores:
            if type(store.holder.value) is dict and self._assume.same(store.holder, holder):
                yield store

    def count_removals(self, holder: Holder) -> int:
        return sum(self._assume.same(each, holder) for each in self._removals)

    def items_of(
        self, sequence: Sequence, read: Callable[[ExprNodeBase, object], Variable]
    ) -> list[Variable]:
        """Bring the items of an outside sequence up to date, and return them."""
        source = sequence.source
        assert source is not None
        if sequence.items is None:
            if len(sequence.value) > MAX_ITEMS:
                raise Unsupported(f"`{source}` has too many items to unroll")
            self._assume.also(source, LengthMatchGuard(len(sequence.value)))
            sequence.items = [
                read(ItemExprNode(source, ConstantExprNode(index)), item)
                for index, item in enumerate(sequence.value)
            ]
        if sequence.is_list:
            for holder, change in self.list_changes[sequence.changes_seen :]:
                if self._assume.same(holder, Holder(sequence.value, source)):
                    change(sequence.items)
            sequence.changes_seen = len(self.list_changes)
        return sequence.items
