"""Leaves out the stores that nothing can see, once no operator runs between them."""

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
    first = {_attribute(each): each for each in reversed(statements)}
    kept: list[Statement] = []
    overwritten: set[tuple[Symbol, str]] = set()
    read: set[Symbol] = set()
    for each in reversed(statements):
        if attribute := _attribute(each):
            if attribute in overwritten and first[attribute] is not each:
                continue
            overwritten.add(attribute)
        elif each.op is not BUILD and each.op.function is not id and each.op.function is not dict:
            overwritten.clear()  # it may read any of them
        elif not any(symbol in read or symbol in read_later for symbol in each.outputs):
            continue
        kept.append(each)
        read.update(each.inputs)
    return list(map(replace, reversed(kept)))


def _attribute(statement: Statement) -> tuple[Symbol, str] | None:
    """The owner and the name, if the statement is a store to an ordinary attribute."""
    if statement.op.function is not setattr:
        return None
    owner, name, _ = statement.args
    is_ordinary = type(owner) is Symbol and type(name) is str and not name.startswith("__")
    return (owner, name) if is_ordinary else None
