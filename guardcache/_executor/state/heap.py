"""The changes that the function has made to outside objects, so that later reads see them.

Translation changes nothing for real. Two expressions may reach one object on this call and two on
the next, so a read guards, for each change that could concern it, whether it does.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.variables import Sequence, Variable
from guardcache._inspect.assumptions import Assumptions
from guardcache._inspect.sourced import Sourced
from guardcache.core import (
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    LengthMatchGuard,
)

DELETED = Variable()
CELL_CONTENT = object()  # the only key of a cell

MAX_ITEMS = 10_000  # of a container that is read whole

_FEW_STORES = 16

ListChange = tuple[Any, ...]  # a function of a list, and then its other arguments

Change = TypeVar("Change")


class Log(Generic[Change]):
    """Changes to outside objects, oldest first."""

    def __init__(self, assume: Assumptions) -> None:
        self._assume = assume
        self._entries: list[tuple[Sourced, Change]] = []
        self._positions: dict[int, list[int]] = defaultdict(list)  # by the id of the object
        self._tracked = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, holder: Sourced, change: Change) -> None:
        self._positions[id(holder.value)].append(len(self._entries))
        self._entries.append((holder, change))

    def holders(self) -> list[Sourced]:
        return [holder for holder, _ in self._entries]

    def since(self, start: int, holder: Sourced) -> list[Change]:
        """List the changes to one object, from a position in the log on."""
        if len(self) - start <= _FEW_STORES:
            return [c for other, c in self._entries[start:] if self._assume.same(other, holder)]
        positions = self._positions_of(holder)
        return [self._entries[at][1] for at in positions[bisect.bisect_left(positions, start) :]]

    def latest(self, holder: Sourced) -> Change | None:
        for other, change in self._entries[-_FEW_STORES:][::-1]:
            if self._assume.same(other, holder):
                return change
        positions = self._positions_of(holder) if len(self) > _FEW_STORES else []
        return self._entries[positions[-1]][1] if positions else None

    def _positions_of(self, holder: Sourced) -> list[int]:
        # Comparing every read with every change would take quadratic time.
        for other, _ in self._entries[self._tracked :]:
            self._assume.track_identity(other)
        self._tracked = len(self)
        self._assume.track_identity(holder)
        return self._positions[id(holder.value)]


@dataclass
class Layout:
    """The keys of a dict, and a count of removals: a key that is put back has moved."""

    keys: dict[Any, Any]
    removals: int = 0
    stores_seen: int = 0


class Heap:
    def __init__(self, assume: Assumptions, budget: Budget) -> None:
        self._assume = assume
        self._budget = budget
        self._contents: dict[Hashable, Log[Variable]] = {}  # by key
        self._uses_of_sets: set[bool] = set()
        self._dict_stores: Log[tuple[Hashable, Variable]] = Log(assume)
        self._layouts: dict[ExprNodeBase, Layout] = {}
        self.list_changes: Log[ListChange] = Log(assume)
        # Guards pin classes, so an id is enough to tell them apart.
        self.class_attributes: dict[str, dict[int, Variable]] = {}

    def store(self, holder: Sourced, key: Hashable, content: Variable) -> None:
        self._contents.setdefault(key, Log(self._assume)).add(holder, content)
        if issubclass(type(holder.value), dict):
            self._dict_stores.add(holder, (key, content))

    def note_use_of_set(self, is_change: bool) -> None:
        """Changes to outside sets are followed only member by member."""
        self._uses_of_sets.add(is_change)
        if len(self._uses_of_sets) > 1:
            raise Unsupported("one outside set is changed, and one is read as a whole")

    def has_changed_dict(self, holder: Sourced) -> bool:
        return bool(self._dict_stores.since(0, holder))

    def has_changed_a_dict_subclass(self) -> bool:
        return any(type(holder.value) is not dict for holder in self._dict_stores.holders())

    def was_stored(self, key: Hashable) -> bool:
        return key in self._contents

    def load(self, holder: Sourced, key: Hashable) -> Variable | None:
        """Return what was last stored under `key`, which may be DELETED, or None if nothing was."""
        return self._contents[key].latest(holder) if key in self._contents else None

    def layout_of(self, holder: Sourced, read_keys: Callable[[], list[Any]]) -> Layout:
        """Bring the keys of an outside dict up to date, and return them."""
        if holder.source not in self._layouts:
            self.require_few_items(holder)
            keys = read_keys()
            self._budget.spend(len(keys) / 2)
            self._layouts[holder.source] = Layout(dict.fromkeys(keys))
        layout = self._layouts[holder.source]
        for key, content in self._dict_stores.since(layout.stores_seen, holder):
            if content is DELETED:
                del layout.keys[key]
                layout.removals += 1
            else:
                layout.keys[key] = None
        layout.stores_seen = len(self._dict_stores)
        return layout

    def require_few_items(self, holder: Sourced) -> None:
        """Refuse a container that is too long to be read whole, and only while it is that long."""
        size: Any = dict.__len__ if issubclass(type(holder.value), dict) else len
        if size(holder.value) > MAX_ITEMS:
            self._assume.bounded(CallExprNode(size, holder.source), ">=", MAX_ITEMS + 1)
            raise Unsupported(f"`{holder.source}` has too many items to unroll: over {MAX_ITEMS}")

    def items_of(
        self, sequence: Sequence, read: Callable[[ExprNodeBase, object], Variable]
    ) -> list[Variable]:
        """Bring the items of an outside sequence up to date, and return them."""
        source = sequence.source
        assert source is not None
        if sequence.items is None:
            self.require_few_items(Sourced(sequence.value, source))
            items = tuple(sequence.value)  # read once, as another thread may change the list
            self._assume.also(source, LengthMatchGuard(len(items)))
            sequence.items = [
                read(ItemExprNode(source, ConstantExprNode(index)), item)
                for index, item in enumerate(items)
            ]
        if sequence.is_list:
            holder = Sourced(sequence.value, source)
            for change, *args in self.list_changes.since(sequence.changes_seen, holder):
                change(sequence.items, *args)
            sequence.changes_seen = len(self.list_changes)
        return sequence.items
