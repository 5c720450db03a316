"""A primitive is what a statement means, however it was spelled. `guardcache._ops` defines them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from guardcache.sir._meta import MetaInfo

Operands: TypeAlias = dict[str, Any]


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


@dataclass(eq=False, slots=True, repr=False)
class Primitive:
    """One meaning, with its rules. Only `name` is public."""

    name: str
    rule: Callable[..., Any] | None = None  # gives the metas; its parameters name the operands
    _: KW_ONLY
    normalize: Callable[[Operands], None] | None = None  # rewrites operands into their one form
    mutates: bool = False  # it always writes to its first operand
    aliases: bool = False  # a result may always be a view of its first operand
    # What kind of view that is, or a function of the old meta, the new meta and the operands.
    view: Relation | Callable[[MetaInfo, MetaInfo, Operands], Relation] = Relation.UNKNOWN
    read_only: bool = False  # the result is, even if it was made from a number
    layout: Literal["C", "K"] | None = None  # of a new array: C order, or that of the operands
    reads_layout: bool = False  # the result depends on strides or addresses
    buffers_overlap: bool = False  # it acts as on a copy of an operand that overlaps its target
    ufunc: Any = None  # the ufunc that computes it
    lowerings: dict[str, Callable[..., Any]] = field(default_factory=dict)  # "eager", "offload"

    def __repr__(self) -> str:
        return self.name
