"""Leaves out the stores that nothing can see, once no operator runs between them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from guardcache.sir import Statement, Symbol
from guardcache.sir.internal import BUILD


def without_hidden_stores(
    statements: Sequence[Statement], read_later: Collection[Symbol]
) -> list[Statement]:
    """A decorator on each layer may set and reset one attribute, and only the last store counts.

    The first stays too, as it decides the attribute's place in `__dict__`. The statements that
    are left have no recoveries, which would describe the places that they were moved from.
    """
    hidden: set[Statement] = set()
    stores = defaultdict[object, list[Statement]](list)
    for each in statements:
        if attribute := _attribute(each):
            earlier = stores[attribute]
            if len(earlier) == 2:
                hidden.add(earlier.pop())
            earlier.append(each)
        elif not _only_makes(each):
            stores.clear()  # it may read or delete any attribute
    kept, read = [], set(read_later)
    for each in reversed(statements):
        if each not in hidden and not (_only_makes(each) and read.isdisjoint(each.outputs)):
            kept.append(replace(each))
            read.update(each.inputs)
    return kept[::-1]


def _only_makes(statement: Statement) -> bool:
    return statement.op is BUILD or statement.op.function is id or statement.op.function is dict


def _attribute(statement: Statement) -> tuple[Symbol, str] | None:
    """The owner and the name, if the statement is a store to an ordinary attribute."""
    if statement.op.function is not setattr:
        return None
    owner, name, _ = statement.args
    is_ordinary = type(owner) is Symbol and type(name) is str and not name.startswith("__")
    return (owner, name) if is_ordinary else None
