"""Symbols, and the statements that compute them."""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from guardcache.sir._meta import MetaInfo, ValueKind
from guardcache.sir._primitive import Operands, Primitive

if TYPE_CHECKING:
    from guardcache.sir._graph import Graph

_MIN_REUSED_BYTES = 256 * 1024  # NPY_MIN_ELIDE_BYTES


@dataclass(eq=False, slots=True)
class Symbol:
    """A value of the graph, assigned once and compared by identity.

    `meta` is None for an opaque Python object. `named` says that in the source a variable or a
    container still held the value when it was last used, so NumPy could not reuse its buffer.
    """

    name: str
    meta: MetaInfo | None = None
    named: bool = False

    def __repr__(self) -> str:
        return self.name


def meta_of(symbol: Symbol) -> MetaInfo:
    assert symbol.meta is not None, f"{symbol} is an opaque object"
    return symbol.meta


def is_array(value: object) -> bool:
    """Whether an argument of a statement is a symbol for a NumPy array."""
    return type(value) is Symbol and value.meta is not None and value.meta.kind is ValueKind.ARRAY


def is_static(symbol: Symbol) -> bool:
    return all(isinstance(size, int) for size in meta_of(symbol).shape)


def is_large(symbol: Symbol) -> bool:
    """Whether NumPy might reuse the buffer of this value, were it a temporary."""
    meta = symbol.meta
    if meta is None or meta.kind is not ValueKind.ARRAY:
        return False
    sizes = [size for size in meta.shape if isinstance(size, int)]
    return len(sizes) < meta.ndim or math.prod(sizes) * meta.dtype.itemsize >= _MIN_REUSED_BYTES


@dataclass(frozen=True, slots=True)
class Op:
    """What a statement does. `op(*args, **kwargs)` does it; a receiver is the first argument."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    _: KW_ONLY
    method: str | None = field(default=None, repr=False)
    attribute: str | None = field(default=None, repr=False)

    @staticmethod
    def of_function(function: Callable[..., Any], name: str | None = None) -> Op:
        return Op(name or str(getattr(function, "__name__", "call")), function)

    @staticmethod
    def of_method(name: str) -> Op:
        return Op(name, _MethodCaller(name), method=name)

    @staticmethod
    def of_attribute(name: str) -> Op:
        return Op(name, operator.attrgetter(name), attribute=name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class _MethodCaller:
    name: str

    def __call__(self, receiver: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, self.name)(*args, **kwargs)


def _identity(value: object) -> object:
    return value


# Gives a symbol to a tuple, list, dict or slice, so that several statements see the same object.
BUILD = Op("build", _identity)


def constant(value: object) -> object:
    return value


# Gives a symbol to a number that a block returns. None stands for a value that nothing will read.
CONSTANT = Op.of_function(constant)
_HEADS = {"for": 3, "while": 0, "if": 1}  # the bounds of a range, nothing, and a condition


@dataclass(frozen=True, eq=False)
class Control:
    """The function of a `for`, `while` or `if` statement."""

    name: str
    blocks: tuple[Graph, ...]
    carried: int  # how many values one iteration hands to the next

    @property
    def has_test(self) -> bool:
        """Whether the first output of a loop's block says if the loop goes on."""
        return self.name != "if" and len(self.blocks[0].outputs) > self.carried

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        """The statement's own arguments, the first carried values, and the captured ones."""
        start = _HEADS[self.name]
        return args[:start], args[start : start + self.carried], args[start + self.carried :]

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        """Run statement by statement, for a backend that knows nothing of blocks."""
        head, carried, captured = self.split(args)
        if self.name == "if":
            return _run(self.blocks[0 if head[0] else 1], captured)
        for index in zip(range(*head)) if head else itertools.repeat(()):
            results = _run(self.blocks[0], (*index, *carried, *captured))
            carried = results[self.has_test :]
            if self.has_test and not results[0]:
                break
        return tuple(carried)


def _run(block: Graph, inputs: Sequence[Any]) -> tuple[Any, ...]:
    values = dict(zip(block.inputs, inputs, strict=True))
    for each in block.statements:
        args, kwargs = map_symbols((each.args, dict(each.kwargs)), values.__getitem__)
        result = each.op(*args, **kwargs)
        values.update(zip(each.outputs, result if each.unpacks else [result], strict=False))
    return tuple(values[symbol] for symbol in block.outputs)


class StatementKind(enum.Enum):
    NUMPY = "numpy"
    TENSOR = "tensor"  # a function, a method or a layer of a tensor framework
    SYMBOLIC = "symbolic"  # arithmetic on sizes and Python numbers
    PYTHON = "python"  # plain Python on opaque objects, such as a replayed side effect


@dataclass(frozen=True, slots=True)
class Location:
    """A line of the user's source.

    `globals` is the namespace of that code: warning filters and registries go by it. `caller` is
    the line that called `function`, if it was inlined.
    """

    file: str
    line: int
    function: str
    globals: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    caller: Location | None = field(default=None, compare=False, repr=False)


@dataclass(eq=False, slots=True)
class Statement:
    """`outputs = op(*args, **kwargs)`.

    Arguments are symbols and constants, nested in exact tuples, lists, dicts and slices, which are
    built anew on each run. With `unpacks` the result is a sequence of the outputs; otherwise it is
    the one output, or is dropped. The statement writes to the memory of `mutates`, and its outputs
    may be views of `aliases`, or those very objects.
    """

    op: Op
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    outputs: tuple[Symbol, ...] = ()
    _: KW_ONLY
    kind: StatementKind = StatementKind.NUMPY
    location: Location | None = None
    unpacks: bool = False
    mutates: tuple[Symbol, ...] = ()
    aliases: tuple[Symbol, ...] = ()
    _recovery: Recovery | None = field(default=None, init=False, repr=False)

    @property
    def inputs(self) -> list[Symbol]:
        """The symbols among the arguments, left to right, with repeats."""
        return symbols_in((*self.args, *self.kwargs.values()))

    @property
    def blocks(self) -> tuple[Graph, ...]:
        """The body of a loop, or the two arms of an `if`. They read only their own inputs."""
        function = self.op.function
        return function.blocks if type(function) is Control else ()

    @property
    def primitive(self) -> Primitive:
        """What `op` means. `np.sum`, `x.sum` and `np.add.reduce` have the same one."""
        return _ops().primitive_of(self)  # type: ignore[no-any-return]

    @property
    def operands(self) -> Operands:
        """The arguments in their normal form, by the names of the primitive's parameters."""
        return _ops().operands_of(self)  # type: ignore[no-any-return]


class Recovery:
    """What a program does in place of its rest when a statement raises inside a `try` or a `with`.

    It binds `error`, runs `statements`, which may have recoveries too, and returns `result`.
    `inputs` are the symbols that it reads of the program. Neighbouring statements can share one.
    """

    def __init__(self, error: Symbol, statements: Sequence[Statement], result: Any) -> None:
        self.error, self.statements, self.result = error, statements, result
        defined = {error, *(symbol for each in statements for symbol in each.outputs)}
        read = [symbol for each in statements for symbol in each.inputs]
        read += recovery_inputs(statements) + symbols_in(result)
        self.inputs = tuple({symbol: None for symbol in read if symbol not in defined})


def recovery_of(statement: Statement) -> Recovery | None:
    return statement._recovery


def with_recovery(statement: Statement, recovery: Recovery | None) -> Statement:
    """Set it in place. A copy that `dataclasses.replace` makes has none."""
    statement._recovery = recovery
    return statement


def recovery_inputs(statements: Sequence[Statement]) -> list[Symbol]:
    recoveries = dict.fromkeys(map(recovery_of, statements))
    return [symbol for each in recoveries if each for symbol in each.inputs]


@functools.cache
def _ops() -> Any:
    """The rules of the primitives are written in terms of SIR, so they load on first use."""
    import guardcache._ops

    return guardcache._ops


def index_parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def symbols_in(structure: Any) -> list[Symbol]:
    """The symbols nested in `structure`, in the order in which Python would evaluate them."""
    found: list[Symbol] = []
    _collect_symbols((structure,), found)
    return found


def _collect_symbols(parts: Any, found: list[Symbol]) -> None:
    for part in parts:
        kind = type(part)
        if kind is Symbol:
            found.append(part)
        elif kind is tuple or kind is list:
            _collect_symbols(part, found)
        elif kind is slice:
            _collect_symbols((part.start, part.stop, part.step), found)
        elif kind is dict:
            _collect_symbols(part.items(), found)


def map_symbols(structure: Any, replace: Callable[[Symbol], Any]) -> Any:
    """A copy of `structure` with `replace(symbol)` in the place of each symbol."""
    kind = type(structure)
    if kind is Symbol:
        return replace(structure)
    if kind is tuple or kind is list:
        return kind([map_symbols(item, replace) for item in structure])
    if kind is slice:
        return slice(*map_symbols((structure.start, structure.stop, structure.step), replace))
    if kind is dict:
        return dict(map_symbols(list(structure.items()), replace))
    return structure
