"""From the entries of `jit` functions to the document of a file."""

import dataclasses
import functools
import inspect
import types
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

import guardcache._ops  # noqa: F401  # before its parts, or racing threads could deadlock
from guardcache._errors import LoadError, SaveError
from guardcache._inspect.lookup import is_one_of
from guardcache._ops.custom import custom_call
from guardcache._support.extent import TooLarge, count_parts
from guardcache.core import (
    Answer,
    CacheControl,
    CacheView,
    CodeCache,
    Dispatcher,
    ExprNodeBase,
    Frame,
    GuardNodeBase,
    GuardTree,
    Handler,
    cache_of,
    function_of,
    handler_of,
)
from guardcache.frameworks.saving import savings_in_use
from guardcache.saved._checks import CheckWriter
from guardcache.saved._fields import Array
from guardcache.saved._layouts import refuse_lost_layouts
from guardcache.saved._operators import ARRAY_PARTS, name_of_operator
from guardcache.saved._pruning import pruned
from guardcache.saved._reading import PARAMETER_KINDS, read_program
from guardcache.saved._tensor_calls import is_shape, name_of_call, refuse_opaque, saving_for
from guardcache.saved._tensors import Span
from guardcache.saved._values import ValueWriter, write_dtype
from guardcache.sir import Graph, MetaInfo, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import BUILD, CONSTANT, all_statements

_KIND_NAMES = {kind: name for name, kind in PARAMETER_KINDS.items()}
MAX_DEPTH = 200
MAX_PARTS = 1_000_000


class Translation(Protocol):
    """The detail that `jit` keeps with an entry."""

    guards: list[GuardNodeBase]  # without what the backend assumed, as a file outlives the backend
    inputs: list[ExprNodeBase]
    graph: Graph
    result: object
    stop: object


def write_program(functions: object) -> tuple[dict[str, Any], list[Array]]:
    if not isinstance(functions, Mapping):
        raise TypeError(f"functions must map names to functions, not {type(functions).__name__}")
    if not functions:
        raise ValueError("functions is empty")
    values, records = ValueWriter(), []
    written: list[Array] = []
    for name, function in functions.items():
        if type(name) is not str:
            raise TypeError(f"the name of a function must be a string, not {type(name).__name__}")
        try:
            records.append({"name": name, **_FunctionWriter(function, values, written).write()})
        except (SaveError, RecursionError) as error:
            reason = error if isinstance(error, SaveError) else "a value is nested too deeply"
            raise SaveError(f"cannot save {name!r}: {reason}") from None
    _refuse_overlaps(written, values.arrays, values.tensors.spans)
    dtypes = [write_dtype(each.dtype) for each in values.arrays]
    # The lowest that will do, so that older releases can go on reading the file.
    version = 3 if values.has_blocks else 2 if values.tensors.is_used else 1
    document: dict[str, Any] = {"version": version, "arrays": dtypes, "functions": records}
    if read_only := [at for at, each in enumerate(values.arrays) if not each.flags.writeable]:
        document["read_only"] = read_only
    if values.tensors.is_used:
        document |= {"tensors": values.tensors.records, "devices": sorted(values.tensors.devices)}
    try:
        read_program(document, values.arrays, None)
    except LoadError as error:
        raise SaveError(f"the program would not load again: {error}") from None
    return document, values.arrays


def _refuse_overlaps(
    written: list[Array], arrays: list[Array], of_tensors: dict[int, Span]
) -> None:
    def span_of(array: Array) -> Span:
        return of_tensors.get(id(array)) or byte_bounds(array)

    spans = [span_of(each) for each in arrays if each.size]
    starts, ends = sorted(start for start, _ in spans), sorted(end for _, end in spans)
    stored = set(map(id, arrays))
    for target in written:
        start, end = span_of(target)
        overlaps = bisect_left(starts, end) - bisect_right(ends, start)
        if target.size and overlaps > (id(target) in stored):  # it overlaps itself
            what = "tensor" if id(target) in of_tensors else f"array of shape {target.shape}"
            raise SaveError(
                f"a captured {what} is written to and shares memory with another, but a file holds "
                "each array apart"
            )


class _FunctionWriter:
    def __init__(self, function: Any, values: ValueWriter, written: list[Array]) -> None:
        receiver: tuple[object, ...] = ()
        if hasattr(function, "__func__"):  # a bound method, or the result of `jit(model)`
            receiver, function = (function.__self__,), function.__func__
        if not (isinstance(function, Dispatcher) and handler_of(function).kind == "jit"):
            raise TypeError(
                f"only functions decorated by guardcache.jit can be saved, not a "
                f"{type(function).__name__}"
            )
        original: Any = function_of(function)
        if len(receiver) > original.__code__.co_argcount:
            raise SaveError("it is a method without a parameter for `self`")
        self._cache, self._values, self._written = CacheView(cache_of(function)), values, written
        self._parameters = _parameters_of(original)[len(receiver) :]
        self._frame = _frame_of(original, receiver)
        self._checks = CheckWriter(values, self._parameters, self._frame)

    def write(self) -> dict[str, Any]:
        entries = self._cache.entries()
        if not entries:
            raise SaveError("it has no entries: call it first with the inputs that it is to serve")
        live = [(nodes, detail) for nodes, detail in entries if not self._is_stale(nodes)]
        if not live:
            raise SaveError(
                "its entries are stale, since globals or attributes that they read have changed: "
                "call it again"
            )
        records = [self._entry(detail) for _, detail in live]
        outputs = {name: None for _, detail in live for name in _output_names(detail)}
        parameters = [self._parameter(each) for each in self._parameters]
        return {"parameters": parameters, "outputs": list(outputs), "entries": records}

    def _parameter(self, parameter: inspect.Parameter) -> dict[str, Any]:
        record = {"name": parameter.name, "kind": _KIND_NAMES[parameter.kind]}
        if parameter.default is not parameter.empty:
            _require_bounded_size(f"the default of `{parameter.name}`", parameter.default, {})
            try:
                record["default"] = self._values.write(parameter.default)
            except SaveError as error:
                raise SaveError(f"{error}, the default of `{parameter.name}`") from None
        return record

    def _is_stale(self, nodes: Sequence[GuardNodeBase]) -> bool:
        checks = self._checks
        settled = [n for n in nodes if not checks.checks_arguments(n) and checks.modes(n) is None]
        return bool(settled) and GuardTree([settled]).lookup(self._frame) is None

    def _entry(self, detail: Translation | str) -> dict[str, Any]:
        if isinstance(detail, str):
            raise SaveError(f"a call of it {detail}")
        if detail.stop is not None:
            raise SaveError(f"it has a graph break at {detail.stop}")
        self._values.variables = {}
        fetches = dict(zip(detail.graph.inputs, detail.inputs, strict=True))
        graph = pruned(detail.graph, detail.result, functools.partial(self._is_needless, fetches))
        sources = {symbol: fetches[symbol] for symbol in graph.inputs}
        inputs = [self._variable(symbol) for symbol in sources]
        for statement in all_statements(graph.statements):
            _refuse_python(statement)
            refuse_opaque(statement)
        guards = self._checks.guards(detail.guards)
        for record, expr in zip(inputs, sources.values(), strict=True):
            try:
                record["from"] = self._checks.expression(expr)
            except SaveError as error:
                raise SaveError(f"it uses `{expr}`, and {error}") from None
        statements = [self._statement(each) for each in graph.statements]
        captured = dict(self._captured_arrays(sources))
        refuse_lost_layouts(graph, {s: a for s, a in captured.items() if not saving_for(s)})
        self._written += [captured[each] for each in _targets_of(graph) if each in captured]
        result = self._values.write(detail.result)
        return {"guards": guards, "inputs": inputs, "statements": statements, "result": result}

    def _is_needless(
        self, sources: dict[Symbol, ExprNodeBase], target: Symbol, name: str, value: object
    ) -> bool:
        """Whether a store leaves a captured object as it is now, or is one of `no_grad()`'s own."""
        if target not in sources or self._checks.reads_arguments(sources[target]):
            return False
        owner = sources[target].eval(self._frame)
        is_block = any(is_one_of(type(owner), each.block_types) for each in savings_in_use())
        is_flag = value is None or type(value) is bool
        return is_block or (is_flag and inspect.getattr_static(owner, name, ...) is value)

    def _variable(self, symbol: Symbol) -> dict[str, Any]:
        self._values.variables[symbol] = len(self._values.variables)
        record = self._meta(symbol.meta) if symbol.meta else {"kind": "object"}
        return record | {"held": True} if symbol.named else record

    def _meta(self, meta: MetaInfo) -> dict[str, Any]:
        if meta.kind is ValueKind.TENSOR:
            return {"kind": "tensor", **self._values.tensors.describe(meta)}
        record: dict[str, Any] = {"kind": meta.kind.value, "dtype": write_dtype(meta.dtype)}
        if meta.kind is ValueKind.ARRAY:
            record["shape"] = [size if isinstance(size, int) else None for size in meta.shape]
        if meta.alternatives:
            record["alternatives"] = list(map(self._meta, meta.alternatives))
        return record

    def _block(self, block: Graph) -> dict[str, Any]:
        values = self._values
        outer, values.variables, values.has_blocks = values.variables, {}, True
        record = {
            "inputs": list(map(self._variable, block.inputs)),
            "statements": list(map(self._statement, block.statements)),
            "outputs": [values.variables[symbol] for symbol in block.outputs],
        }
        values.variables = outer
        return record

    def _statement(self, statement: Statement) -> dict[str, Any]:
        write, positions = self._values.write, self._values.variables
        record: dict[str, Any]
        saving = next(filter(None, map(saving_for, statement.outputs)), None)
        if saving and not statement.blocks:
            op, args, kwargs = saving.with_devices(statement.op, statement.args, statement.kwargs)
            statement = dataclasses.replace(statement, op=op, args=args, kwargs=kwargs)
        if statement.blocks:
            record = {"op": statement.op.name, "blocks": list(map(self._block, statement.blocks))}
        elif statement.op is CONSTANT:
            record = {"op": name_of_operator(CONSTANT)}
        elif call := custom_call(statement):
            record = {"op": call.operator.schema.name, "schema": call.operator.schema.text}
        elif statement.kind is StatementKind.TENSOR or is_shape(statement):
            self._values.tensors.is_used = True
            record = {"op": name_of_call(statement), "on_tensors": True}
        else:
            record = {"op": name_of_operator(statement.op)}
        record["args"] = list(map(write, statement.args))
        optional = {
            "kwargs": {name: write(value) for name, value in statement.kwargs.items()},
            "mutates": [positions[symbol] for symbol in statement.mutates],
            "aliases": [positions[symbol] for symbol in statement.aliases],
            "outputs": [self._variable(symbol) for symbol in statement.outputs],
            "unpacks": statement.unpacks,
        }
        return record | {key: value for key, value in optional.items() if value}

    def _captured_arrays(
        self, sources: dict[Symbol, ExprNodeBase]
    ) -> Iterator[tuple[Symbol, Array]]:
        """The inputs that are held in arrays of the file: captured ones, and defaults."""
        defaults = {each.name: each.default for each in self._parameters}
        for symbol, expr in sources.items():
            is_argument = self._checks.reads_arguments(expr)
            value = defaults.get(str(expr)) if is_argument else expr.eval(self._frame)
            if type(value) is np.ndarray:
                yield symbol, value
            elif (memory := self._values.tensors.memory_of(value)) is not None:
                yield symbol, memory


def _targets_of(graph: Graph) -> set[Symbol]:
    """All that the graph may write to, perhaps through a view."""
    targets: set[Symbol] = set()
    for statement in reversed(graph.statements):
        targets.update(statement.mutates)
        if not targets.isdisjoint(statement.outputs):
            targets.update(statement.aliases)
    return targets


def _refuse_python(statement: Statement) -> None:
    is_harmless = (
        statement.op is BUILD or statement.op.attribute in ARRAY_PARTS or is_shape(statement)
    )
    if statement.kind is StatementKind.PYTHON and not is_harmless:
        at = statement.location
        where = f" at {at.file}:{at.line}" if at else ""
        if statement.outputs:
            raise SaveError(f"it makes an object other than a tuple, list or dict{where}")
        raise SaveError(f"it has a Python side effect{where} (`{statement.op}`)")


def _parameters_of(function: types.FunctionType) -> list[inspect.Parameter]:
    """Those of the code itself, whatever `__wrapped__` or `__signature__` claim."""
    bare = types.FunctionType(
        function.__code__, {}, None, function.__defaults__, function.__closure__
    )
    bare.__kwdefaults__ = function.__kwdefaults__
    return list(inspect.signature(bare).parameters.values())


class _FrameReturner(Handler):
    kind = "private"

    def on_miss(self, frame: Frame, cache: CacheControl) -> Answer:
        return lambda: frame, ()


def _frame_of(function: types.FunctionType, receiver: tuple[object, ...]) -> Frame:
    """The frame of a call with None for each argument, in which to read all that is captured."""
    code = function.__code__
    positional = (*receiver, *[None] * (code.co_argcount - len(receiver)))
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    probe = Dispatcher(function, CodeCache(), _FrameReturner())
    frame: Frame = probe(*positional, **dict.fromkeys(keywords))
    return frame


def _output_names(detail: Translation) -> Iterator[str]:
    statements = detail.graph.statements
    built = {each.outputs[0]: each.args[0] for each in statements if each.op is BUILD}

    _require_bounded_size("its result", detail.result, built)

    def paths(value: Any, path: str) -> Iterator[str]:
        value = built.get(value, value) if type(value) is Symbol else value
        if type(value) in (tuple, list, dict):
            for key, part in value.items() if type(value) is dict else enumerate(value):
                yield from paths(part, f"{path}.{key}")
        else:
            yield path

    return iter(()) if detail.result is None else paths(detail.result, "output")


def _require_bounded_size(name: str, whole: object, built: dict[Symbol, Any]) -> None:
    """A file spells out a shared part each time. `built` has what symbols stand for."""

    def parts_of(value: Any) -> Collection[Any]:
        value = built.get(value, value) if type(value) is Symbol else value
        if type(value) is dict:
            return [*value, *value.values()]
        if type(value) is slice:
            return value.start, value.stop, value.step
        return value if any(type(value) is cls for cls in (tuple, list, set, frozenset)) else ()

    try:
        count_parts(whole, parts_of, MAX_DEPTH, MAX_PARTS)
    except TooLarge as error:
        raise SaveError(f"{name} {error}") from None
