"""What kind of view a statement makes. `aliases` only says that it may make one."""

from __future__ import annotations

from typing import NamedTuple

from guardcache.sir._meta import ValueKind
from guardcache.sir._primitive import Relation
from guardcache.sir._statement import Statement, Symbol, is_array, meta_of


class View(NamedTuple):
    """`output` is, or may be, a view of the first argument of `statement`."""

    statement: Statement
    output: Symbol
    relation: Relation

    @property
    def source(self) -> Symbol:
        source: Symbol = self.statement.args[0]
        return source


VIEWS = frozenset(Relation) - {Relation.COPY, Relation.COPY_OR_VIEW, Relation.UNKNOWN}


def is_immutable(symbol: Symbol) -> bool:
    return symbol.meta is not None and symbol.meta.kind in (ValueKind.SCALAR, ValueKind.NUMBER)


def returns_views(statement: Statement) -> bool:
    """Whether a block of it may return a view, or return one array twice."""
    for block in statement.blocks:
        arrays = [symbol for symbol in block.outputs if not is_immutable(symbol)]
        makers = [each for each in block.statements if not {*each.outputs}.isdisjoint(arrays)]
        if len({*arrays}) < len(arrays) or any(
            returns_views(each) if each.blocks and not each.aliases else _may_view(each)
            for each in makers
        ):
            return True
    return False


def _may_view(statement: Statement) -> bool:
    return bool(statement.aliases) or statement.primitive.read_only


def relation_of(statement: Statement, output: Symbol) -> Relation:
    """Classify `output` as far as is possible without knowing a layout."""
    source = statement.args[0] if statement.args else None
    if type(source) is not Symbol or set(statement.aliases) != {source}:
        return Relation.UNKNOWN
    if not is_array(source) or not is_array(output):
        return Relation.UNKNOWN
    old, new, view = meta_of(source), meta_of(output), statement.primitive.view
    relation = view if isinstance(view, Relation) else view(old, new, statement.operands)
    if relation is Relation.RESHAPE and statement.unpacks:
        return Relation.UNKNOWN
    if relation is Relation.PERMUTATION and len(statement.inputs) > 1:
        return Relation.SELECTION
    if relation is Relation.COPY_OR_VIEW and new.dtype != old.dtype:
        return Relation.COPY
    return relation


def inverse_permutation(statement: Statement) -> tuple[int, ...]:
    """The axes that undo a statement whose relation is `PERMUTATION`."""
    axes = statement.operands["axes"]
    return tuple(map(axes.index, range(len(axes))))
