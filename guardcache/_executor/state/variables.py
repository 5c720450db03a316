"""What the executor has on its stack in place of real values.

A value that was read from the frame starts as an `External`, of which nothing is assumed.
`Trace.examine` adds the guards that turn it into one of the other kinds.
"""

from __future__ import annotations

import collections.abc
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache.core import ExprNodeBase
from guardcache.frameworks.capture import Capture
from guardcache.sir import MetaInfo, Op, Size, Symbol
from guardcache.sir.internal import SizeOracle


@dataclass(eq=False)
class Variable:
    # The expression that fetches it from the frame; None if the function made it.
    source: ExprNodeBase | None = field(default=None, kw_only=True)
    # Its name in the graph, once something needed it at run time.
    symbol: Symbol | None = field(default=None, kw_only=True)

    @property
    def exists_at_run_time(self) -> bool:
        """Whether a change to it has to be repeated on a real object."""
        return self.source is not None or self.symbol is not None


@dataclass(eq=False)
class External(Variable):
    """A value from the frame that may be anything on the next call."""

    value: Any
    examined: Variable | None = None
    cls: Class | Constant | None = None  # once it is guarded


@dataclass(eq=False)
class Constant(Variable):
    """A value that is the same on every call, cannot change, and keeps no user object alive."""

    value: Any


class Magnitude(NamedTuple):
    """An int is no further from zero than `most`, as long as these numbers are modest."""

    most: int
    numbers: frozenset[Number]


@dataclass(eq=False)
class GraphValue(Variable):
    """An array or a NumPy scalar. The meta of its symbol is known; its contents are not."""

    oracle: SizeOracle = field(default_factory=SizeOracle)  # knows the variables in its shape
    magnitude: Magnitude | None = None  # of a Python int

    @property
    def meta(self) -> MetaInfo:
        assert self.symbol is not None
        assert self.symbol.meta is not None
        if self.symbol.meta.alternatives:  # only the rules of operators try each of them
            raise Unsupported(f"the type of a number is needed, and it is {self.symbol.meta}")
        return self.symbol.meta


@dataclass(eq=False, repr=False)
class Number(Variable):
    """An int, a float or a bool that may differ on the next call, and that a guard can compute.

    It is read from `source`, or is the size of an `axis` of an input, or `function(*operands)`.
    """

    value: Any  # in the call being translated
    function: Callable[..., Any] | None = None
    operands: tuple[Operand, ...] = ()
    axis: tuple[Symbol, int] | None = None
    may_raise: bool = False  # for other values of the operands
    weight: int = 1  # the nodes in `expr`
    expr: ExprNodeBase | None = None
    size: Size | None = None  # an int, in terms of the oracle's variables
    constant: Constant | None = None  # once guards have settled the value

    @property
    def meta(self) -> MetaInfo:
        return MetaInfo.from_number_type(type(self.value), self.size)

    def steps(self, is_done: Callable[[Number], bool]) -> collections.abc.Iterator[Number]:
        """Yield the steps that compute it, operands first. They can be too many for recursion."""
        pending, entered = [(self, False)], set()
        while pending:
            each, is_ready = pending.pop()
            if is_ready:
                yield each
            elif each not in entered and not is_done(each):
                entered.add(each)
                pending.append((each, True))
                pending += [(part, False) for part in each.operands[::-1] if type(part) is Number]


Operand: TypeAlias = Number | Constant


@dataclass(eq=False, repr=False)
class Slice(Variable):
    """A slice with a bound that is not a constant."""

    bounds: list[Variable]


@dataclass(eq=False, repr=False)
class Range(Variable):
    """A range with a bound that is not a constant."""

    bounds: list[Variable]  # the start, the stop and the step, each a Python int


@dataclass(eq=False)
class Class(Variable):
    """A class that is the same on every call, but whose attributes can change."""

    value: type


@dataclass(eq=False)
class Instance(Variable):
    """An object or a module from the frame, of which only the class is known."""

    cls: Class | Constant
    value: Any


@dataclass(eq=False)
class NewInstance(Variable):
    """An object that the function made."""

    cls: Class | Constant
    fields: dict[str, Variable] = field(default_factory=dict)
    has_plain_setattr: bool = field(default=False, kw_only=True)  # as guards have established
    namespace: Namespace | None = field(default=None, kw_only=True)  # once `__dict__` is read
    # What it holds if its class derives from dict, list or tuple.
    contents: Mapping | Sequence | None = field(default=None, kw_only=True)


@dataclass(eq=False, kw_only=True)
class NewBuiltin(NewInstance):
    """A new `partial`, `defaultdict` or the like, which is `maker(*args, **keywords)`."""

    maker: Callable[..., Any]
    args: list[Variable] = field(default_factory=list)
    keywords: dict[str, Variable] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class NewSet(NewBuiltin):
    """A new set or frozenset. Its order depends on its history, so all its `changes` are kept."""

    members: dict[Any, None]
    changes: list[tuple[Callable[..., Any], Variable]] = field(default_factory=list)


@dataclass(eq=False)
class Sequence(Variable):
    """A list, a tuple or a named tuple. The items of an outside one are read on demand."""

    cls: Class | Constant
    items: list[Variable] | None
    value: Any = None
    changes_seen: int = 0

    @property
    def is_list(self) -> bool:
        return self.cls.value is list


@dataclass(eq=False)
class Mapping(Variable):
    """A dict. `entries` is None for an outside one, which is read key by key."""

    entries: dict[Any, Variable] | None
    value: Any = None
    removals: int = 0  # from `entries`
    base: Any = field(default=dict, kw_only=True)  # the built-in class whose methods apply


@dataclass(eq=False, kw_only=True)
class Entries(Mapping):
    """A dict that is part of an object, such as the contents of an instance of a subclass."""

    owner: Variable

    @property
    def exists_at_run_time(self) -> bool:
        return self.owner.exists_at_run_time


@dataclass(eq=False, kw_only=True)
class Namespace(Entries):
    """The `__dict__` of an instance."""


@dataclass(eq=False)
class ObjectKey(Variable):
    """Stands in `entries` or `members` for an object that is hashed by its identity."""

    identity: Hashable
    variable: Variable

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return type(other) is ObjectKey and self.identity == other.identity


@dataclass(eq=False)
class Address(Variable):
    """The result of `id`, which can only serve as a key."""

    subject: Variable


@dataclass(eq=False)
class MappingView(Variable):
    mapping: Mapping
    part: str  # "keys", "values" or "items"


class Span(NamedTuple):
    """The items of an iterator as a function of an index, so that one block can stand for all."""

    bounds: Callable[[], list[Variable]]  # of the range of the index
    item: Callable[[Variable], Variable] | None = None  # None if it is the index itself
    is_rest: bool = False  # of a loop whose first iteration has been unrolled

    def at(self, index: Variable) -> Variable:
        return self.item(index) if self.item else index


@dataclass(eq=False)
class Iterator(Variable):
    """An iterator or a generator that the function made. Advancing it may translate code."""

    remaining: collections.abc.Iterator[Variable]
    taken: int = 0
    cls: Constant | None = field(default=None, kw_only=True)
    given: int = field(default=0, kw_only=True)
    is_exhausted: bool = field(default=False, kw_only=True)
    has_raised: bool = field(default=False, kw_only=True)
    # The real one is `remake(count, *sources)`: count is `given`, or None once it is exhausted.
    remake: Callable[..., Any] | None = field(default=None, kw_only=True)
    sources: list[Variable] = field(default_factory=list, kw_only=True)
    require_unchanged: Callable[[], None] | None = field(default=None, kw_only=True)
    span: Span | None = field(default=None, kw_only=True)  # of all its items, from the first

    def take(self) -> Variable | None:
        if self.has_raised:
            raise Unsupported("an iterator is used again after an exception or a captured loop")
        self.taken += 1
        try:
            item = next(self.remaining, None)
        except WouldRaise as error:
            if self.cls is None:  # unlike a generator, the real one could go on
                self.has_raised, self.remake = True, None
            if error.kind and issubclass(error.kind, StopIteration):  # as in `map(next, ...)`
                raise Unsupported("StopIteration is raised inside an iterator") from None
            raise
        self.is_exhausted = item is None
        self.given += item is not None
        return item


@dataclass(eq=False)
class Cell(Variable):
    """A cell that the function made."""

    content: Variable | None


@dataclass(eq=False)
class OuterCell(Variable):
    """A cell in the closure of a function from the frame."""

    value: CellType
    content_source: ExprNodeBase


@dataclass(eq=False)
class Function(Variable):
    """A Python function. One from the frame reads its defaults through `source`."""

    code: CodeType
    scope: GlobalScope
    closure: list[Variable]
    defaults: Variable | None = None
    kwdefaults: Variable | None = None
    # What has been set on a new one: members such as `__name__`, and its `__dict__`.
    members: dict[str, Variable] = field(default_factory=dict, kw_only=True)
    fields: dict[str, Variable] = field(default_factory=dict, kw_only=True)
    namespace: Namespace | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class GlobalScope:
    """The real function through which a `Function` reaches its globals."""

    function: FunctionType
    source: ExprNodeBase


@dataclass(eq=False)
class Method(Variable):
    function: Variable
    receiver: Variable


@dataclass(eq=False)
class ArrayMethod(Variable):
    receiver: GraphValue | Tensor
    name: str


@dataclass(eq=False)
class Tensor(Variable):
    """A tensor of a framework. `meta` is that of its symbol, until a flag changes in place."""

    capture: Capture
    meta: MetaInfo


@dataclass(eq=False)
class TensorFunction(Constant):
    """An operator of a framework."""

    capture: Capture
    op: Op


@dataclass(eq=False)
class Layer(Variable):
    """A framework's own layer as the operand of its call. Guards keep `key` true of it."""

    value: Any
    key: Hashable


@dataclass(eq=False, repr=False)
class Record(Sequence):
    """A framework's subclass of tuple or list, such as a shape."""

    @property
    def is_list(self) -> bool:
        return issubclass(self.cls.value, list)


@dataclass(eq=False)
class Super(Variable):
    after: Class
    receiver: Variable


NULL = Variable()  # CPython's empty stack slot
UNSURE = Variable()  # in a cell that some paths through a loop or a branch leave empty
NONE = Constant(None)


def new_tuple(items: collections.abc.Iterable[Variable]) -> Sequence:
    return Sequence(Constant(tuple), list(items))


def new_list(items: collections.abc.Iterable[Variable]) -> Sequence:
    return Sequence(Constant(list), list(items))


def is_same(held: Variable | None, stored: Variable) -> bool:
    """Whether a store would change nothing, as the one that ends `self.x += 1` for an array."""
    return held is stored or (type(held) is External and held.examined is stored)


def parts_of(variable: Variable) -> list[Variable]:
    """List the variables that this one keeps alive."""
    if type(variable) is Sequence and variable.source is None:
        return variable.items or []
    parts: list[object] = []
    for member in vars(variable).values() if variable.source is None else ():
        if type(member) is dict:
            parts += member.values()
        else:
            parts += member if type(member) is list else [member]
    return [part for part in parts if isinstance(part, Variable)]


def literal(value: Any, is_shared: bool = False) -> Variable:
    """Wrap the result of a pure function, or a constant of the code, which all its uses share."""
    if type(value) in (tuple, list):
        items = [literal(item, is_shared) for item in value]
        return Sequence(Constant(type(value)), items, value if is_shared else None)
    return NONE if value is None else Constant(value)
