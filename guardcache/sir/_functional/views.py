"""What kind of view a statement makes. `aliases` only says that it may make one."""

from __future__ import annotations

import enum
import operator
from typing import Any, NamedTuple

import numpy as np

from guardcache.sir._meta import ValueKind
from guardcache.sir._statement import Statement, StatementKind, Symbol, is_array, meta_of


class Relation(enum.Enum):
    """How an output is related to the statement's first argument."""

    SAME = enum.auto()  # all of its items, each in its place
    INDEX = enum.auto()  # a basic index
    PERMUTATION = enum.auto()  # its axes in another order
    RESHAPE = enum.auto()  # its items in C order, in another shape
    SELECTION = enum.auto()  # some of its items, each once
    OTHER_VIEW = enum.auto()  # a view through which no write is followed
    COPY = enum.auto()
    COPY_OR_VIEW = enum.auto()  # writable in both cases
    UNKNOWN = enum.auto()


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

_BY_NAME = {
    name: relation
    for relation, names in {
        Relation.PERMUTATION: "transpose T mT swapaxes matrix_transpose moveaxis",
        Relation.RESHAPE: "expand_dims squeeze atleast_1d atleast_2d atleast_3d",
        Relation.SELECTION: "flip fliplr flipud rot90 split array_split vsplit hsplit dsplit",
        Relation.OTHER_VIEW: "broadcast_to diagonal sliding_window_view",
        Relation.COPY_OR_VIEW: (
            "reshape ravel astype array asarray asanyarray ascontiguousarray asfortranarray "
            "round around conj conjugate diff matrix_power"
        ),
    }.items()
    for name in names.split()
}


def numpy_name(statement: Statement) -> str | None:
    """The name of the statement's NumPy function, array method or Python operator, if it is one."""
    op = statement.op
    if statement.kind is not StatementKind.NUMPY:
        return None
    if op.method or op.attribute:
        return op.method or op.attribute
    name: str = getattr(op.function, "__name__", "")
    homes = np, np.linalg, np.lib.stride_tricks, operator
    return name if any(vars(home).get(name) is op.function for home in homes) else None


def is_immutable(symbol: Symbol) -> bool:
    return symbol.meta is not None and symbol.meta.kind in (ValueKind.SCALAR, ValueKind.NUMBER)


def relation_of(statement: Statement, output: Symbol) -> Relation:
    """Classify `output` as far as is possible without knowing a layout."""
    name, source = numpy_name(statement), next(iter(statement.args), None)
    if name is None or set(statement.aliases) != {source if type(source) is Symbol else None}:
        return Relation.UNKNOWN
    assert isinstance(source, Symbol)
    if not is_array(source) or not is_array(output):
        return Relation.UNKNOWN
    old, new = meta_of(source), meta_of(output)
    if name == "getitem":
        return Relation.INDEX
    if name in ("view", "real"):
        return Relation.SAME if new.dtype == old.dtype else Relation.OTHER_VIEW
    if name == "imag" and old.dtype.kind == "c":
        return Relation.OTHER_VIEW
    if name == "diag" and old.ndim in (1, 2):
        return Relation.COPY if old.ndim == 1 else Relation.OTHER_VIEW
    relation = _BY_NAME.get(name, Relation.UNKNOWN)
    if relation is Relation.RESHAPE and statement.unpacks:
        return Relation.UNKNOWN
    if relation is Relation.PERMUTATION and len(statement.inputs) > 1:
        return Relation.SELECTION
    if relation is not Relation.COPY_OR_VIEW:
        return relation
    if new.dtype != old.dtype:
        return Relation.COPY
    if name in ("round", "around") and old.dtype.kind in "fc":
        return Relation.COPY
    if name == "diff" and new.shape != old.shape:
        return Relation.COPY
    if name in ("asarray", "asanyarray", "astype") and _only_converts(statement, name):
        return Relation.SAME
    return relation


def _only_converts(statement: Statement, name: str) -> bool:
    """Whether the call hands back an array that has the right dtype, whatever its layout."""
    options = {key: value for key, value in statement.kwargs.items() if key != "dtype"}
    if len(statement.args) > 2:
        return False
    return options == {"copy": False} or (not options and name != "astype")


def inverse_permutation(statement: Statement) -> tuple[int, ...]:
    """The axes that undo a statement whose relation is `PERMUTATION`."""
    source, *others = statement.args
    ndim = meta_of(source).ndim
    probe: Any = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), (1,) * ndim, range(ndim))
    order = statement.op(probe, *others, **statement.kwargs).strides
    return tuple(order.index(axis) for axis in range(ndim))
