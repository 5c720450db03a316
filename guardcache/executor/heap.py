"""The changes that the function has made to outside objects, so that later reads see them.

Translation changes nothing for real. Two expressions may reach one object on this call and two on
the next, so a read guards, for each change that could concern it, whether it does.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from guardcache.core import (
    BinaryExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    LengthMatchGuard,
)
from guardcache.executor.assumptions import Assumptions
from guardcache.executor.errors import Unsupported
from guardcache.executor.variables import Sequence, Variable

DELETED = Variable()
CELL_CONTENT = object()  # the only key of a cell

MAX_ITEMS = 10_000  # of a container that is read whole

ListChange = Callable[[list[Variable]], object]


class Holder(NamedTuple):
    """A dict, a namespace, a cell, a list or an object with slots."""

    value: object
    source: ExprNodeBase


class Store(NamedTuple):
    holder: Holder
    key: Hashable
    content: Variable


class Heap:
    def __init__(self, assume: Assumptions) -> None:
        self._assume = assume
        self._stores: list[Store] = []
        self._stores_by_key: dict[Hashable, list[Store]] = defaultdict(list)
        self.list_changes: list[tuple[Holder, ListChange]] = []

    def is_same(self, first: Holder, second: Holder) -> bool:
        if first.source == second.source:
            return True
        test = BinaryExprNode(first.source, second.source, "is")
        return self._assume.truth(test, first.value is second.value)

    def store(self, holder: Holder, key: Hashable, content: Variable) -> None:
        store = Store(holder, key, content)
        self._stores.append(store)
        self._stores_by_key[key].append(store)

    def was_stored(self, key: Hashable) -> bool:
        return key in self._stores_by_key

    def load(self, holder: Holder, key: Hashable) -> Variable | None:
        """Return what was last stored under `key`, which may be DELETED, or None if nothing was."""
        for store in reversed(self._stores_by_key.get(key, [])):
            if self.is_same(store.holder, holder):
                return store.content
        return None

    def stores_into(self, holder: Holder) -> Iterator[Store]:
        """Yield, oldest first, the stores into a dict."""
        for store in self._stores:
            if type(store.holder.value) is dict and self.is_same(store.holder, holder):
                yield store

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
                if self.is_same(holder, Holder(sequence.value, source)):
                    change(sequence.items)
            sequence.changes_seen = len(self.list_changes)
        return sequence.items
