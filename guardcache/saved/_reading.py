"""From the document of a file to functions. Nothing in the document is trusted."""

import inspect
import keyword
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from guardcache._errors import CacheMissError, LoadError
from guardcache._ops import SIZE_OF
from guardcache._ops.custom import CustomCall, find_custom
from guardcache._support.text import printable
from guardcache.backends.eager import compile_function
from guardcache.core import (
    CacheControl,
    CacheView,
    CodeCache,
    Dispatcher,
    DummyGuardNode,
    Frame,
    Handler,
)
from guardcache.saved._checks import CheckReader
from guardcache.saved._layer import FunctionInfo, Layer
from guardcache.saved._operators import find_operator
from guardcache.saved._values import (
    Array,
    ValueReader,
    expect,
    field,
    item,
    named,
    quote,
    read_dtype,
)
from guardcache.sir import (
    Graph,
    Location,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    SymbolicSize,
    ValueKind,
    validate,
)
from guardcache.sir.internal import BUILD, UnknownSizes, symbols_in

_Parameter = inspect.Parameter
PARAMETER_KINDS = {
    "positional_only": _Parameter.POSITIONAL_ONLY,
    "positional_or_keyword": _Parameter.POSITIONAL_OR_KEYWORD,
    "var_positional": _Parameter.VAR_POSITIONAL,
    "keyword_only": _Parameter.KEYWORD_ONLY,
    "var_keyword": _Parameter.VAR_KEYWORD,
}
_VALUE_KINDS = {"array": ValueKind.ARRAY, "scalar": ValueKind.SCALAR, "number": ValueKind.NUMBER}
_NUMBER_DTYPES = ("bool", "int64", "float64", "complex128")
_MAX_AXES = 64


def read_program(document: dict[str, Any], arrays: Sequence[Array]) -> Layer:
    dtypes = [read_dtype(name) for name in field(document, "arrays", list)]
    if dtypes != [array.dtype for array in arrays]:
        raise LoadError("the arrays do not have the dtypes that the program lists")
    # `.npy` does not tell `long` from `long long`.
    arrays = [
        array if array.dtype.type is dtype.type else array.view(dtype)
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]
    for position in expect(document.get("read_only", []), list, "'read_only'"):
        item(arrays, position, "array").flags.writeable = False
    functions = {}
    for record in field(document, "functions", list):
        name = field(record, "name", str)
        if name in functions:
            raise LoadError(f"there are two functions {quote(name)}")
        try:
            functions[name] = _read_function(name, record, ValueReader(arrays))
        except LoadError as error:
            raise LoadError(f"cannot load {quote(name)}: {error}") from None
        except Exception as error:
            # Guards, signatures and the code generator each reject what they cannot take.
            reason = repr(str(error)[:200])
            raise LoadError(f"{quote(name)} is damaged: {type(error).__name__} {reason}") from error
    return Layer(functions.values())


class _RaiseOnMiss(Handler):
    def __init__(self, label: str, cache: CodeCache) -> None:
        self._label, self._journal = label, CacheView(cache).journal

    def on_miss(self, frame: Frame, cache: CacheControl) -> NoReturn:
        reasons = "".join(f": {miss}" for miss in self._journal.recent_misses()[-1:])
        raise CacheMissError(f"no saved entry of {self._label} fits these arguments{reasons}")


def _read_function(
    name: str, record: object, values: ValueReader
) -> tuple[FunctionInfo, Callable[..., Any]]:
    parameters = [_read_parameter(each, values) for each in field(record, "parameters", list)]
    names = [parameter.name for parameter in parameters]
    outputs = [
        expect(each, str, "the name of an output") for each in field(record, "outputs", list)
    ]
    label = printable(name)
    cache = CodeCache(None)
    function = Dispatcher(
        _empty_function(label, inspect.Signature(parameters)), cache, _RaiseOnMiss(label, cache)
    )
    checks = CheckReader(values, frozenset(names))
    entries = field(record, "entries", list)
    if not entries:
        raise LoadError("it has no entries")
    for entry in entries:
        guards = [checks.guard(each) for each in field(entry, "guards", list)]
        inputs = [checks.expression(field(e, "from", list)) for e in field(entry, "inputs", list)]
        graph, result = _read_graph(entry, values.arrays)
        location = Location("<saved program>", 1, label)
        payload = compile_function(graph.inputs, graph.statements, result, location)
        CacheControl(cache).add(guards or [DummyGuardNode()], payload, inputs=inputs, detail=graph)
    return FunctionInfo(name, names, outputs), function


def _read_parameter(record: Any, values: ValueReader) -> inspect.Parameter:
    name = _identifier(field(record, "name", str))
    kind = named(PARAMETER_KINDS, record.get("kind"), "kind of parameter")
    default = values.read(record["default"]) if "default" in record else _Parameter.empty
    return _Parameter(name, kind, default=default)


def _identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LoadError(f"{quote(name)} is not a name that an argument can have")
    return name


def _empty_function(name: str, signature: inspect.Signature) -> types.FunctionType:
    """A function for the dispatcher to bind arguments by. It never runs."""
    by_kind: dict[object, list[inspect.Parameter]] = {kind: [] for kind in PARAMETER_KINDS.values()}
    for parameter in signature.parameters.values():
        by_kind[parameter.kind].append(parameter)
    only, either, args, keywords, kwargs = by_kind.values()
    if len(args) > 1 or len(kwargs) > 1:
        raise LoadError("it has more than one `*args` or `**kwargs`")
    names = tuple(each.name for each in (*only, *either, *keywords, *args, *kwargs))
    flags = inspect.CO_VARARGS * len(args) | inspect.CO_VARKEYWORDS * len(kwargs)
    code = (lambda: None).__code__
    code = code.replace(
        co_name=name,
        co_qualname=name,
        co_posonlyargcount=len(only),
        co_argcount=len(only) + len(either),
        co_kwonlyargcount=len(keywords),
        co_varnames=names,
        co_nlocals=len(names),
        co_flags=code.co_flags | flags,
    )
    defaults = tuple(each.default for each in only + either if each.default is not each.empty)
    function = types.FunctionType(code, {"__name__": "guardcache.saved"}, name, defaults or None)
    function.__kwdefaults__ = {e.name: e.default for e in keywords if e.default is not e.empty}
    return function


def _read_graph(entry: Any, arrays: Sequence[Array]) -> tuple[Graph, object]:
    variables: list[Symbol] = []
    values, unknowns = ValueReader(arrays, variables), UnknownSizes()
    inputs = _define(field(entry, "inputs", list), variables, unknowns)
    statements = [
        _read_statement(e, values, variables, unknowns) for e in field(entry, "statements", list)
    ]
    if "result" not in entry:
        raise LoadError("an entry has no result")
    result = values.read(entry["result"])
    graph = Graph(inputs, list(dict.fromkeys(symbols_in(result))), statements)
    validate(graph)
    return graph, result


def _read_statement(
    record: Any, values: ValueReader, variables: list[Symbol], unknowns: UnknownSizes
) -> Statement:
    name = field(record, "op", str)
    record = {"kwargs": {}, "mutates": [], "aliases": [], "outputs": [], "unpacks": False} | record
    args = tuple(map(values.read, field(record, "args", list)))
    kwargs = {_identifier(k): values.read(v) for k, v in field(record, "kwargs", dict).items()}
    mutates, aliases = (
        tuple(item(variables, position, "variable") for position in field(record, key, list))
        for key in ("mutates", "aliases")
    )
    outputs = _define(field(record, "outputs", list), variables, unknowns)
    is_custom = "::" in name
    op = (
        _custom_op(name, field(record, "schema", str), outputs)
        if is_custom
        else find_operator(name)
    )
    statement = Statement(op, args, kwargs, outputs, mutates=mutates, aliases=aliases)
    statement.unpacks = field(record, "unpacks", bool)
    if op is BUILD:
        statement.kind = StatementKind.PYTHON
    elif op is SIZE_OF.op or (outputs and all(map(_is_number, (*statement.inputs, *outputs)))):
        statement.kind = StatementKind.SYMBOLIC
    return statement


def _custom_op(name: str, schema: str, outputs: Sequence[Symbol]) -> Op:
    """The operator as this process defines it, held to the results that the program relies on."""
    operator = find_custom(name)
    if operator is None:
        raise LoadError(f"the custom operator {quote(name)} must be defined before loading")
    if schema.replace(" ", "") != operator.schema.text.replace(" ", ""):
        raise LoadError(
            f"{name} was saved with the schema {schema[:500]!r}, not {operator.schema.text!r}"
        )
    are_new = [not result.type.is_mutated for result in operator.schema.results]
    metas = [symbol.meta for symbol in outputs if symbol.meta]
    if not len(metas) == len(outputs) == sum(are_new):
        raise LoadError(f"the outputs of {name} do not fit its schema")
    expected = tuple(metas.pop(0) if is_new else None for is_new in are_new)
    return Op(name, CustomCall(operator, expected, {}))


def _is_number(symbol: Symbol) -> bool:
    return symbol.meta is not None and symbol.meta.kind is ValueKind.NUMBER


def _define(
    records: list[Any], variables: list[Symbol], unknowns: UnknownSizes
) -> tuple[Symbol, ...]:
    start = len(variables)
    for record in records:
        is_object = field(record, "kind", str) == "object"
        meta = None if is_object else unknowns.numbered(_read_meta(record))
        is_held = expect(record.get("held", False), bool, "'held'")
        variables.append(Symbol(f"v{len(variables)}", meta, is_held))
    return tuple(variables[start:])


def _read_meta(record: dict[str, Any]) -> MetaInfo:
    kind = named(_VALUE_KINDS, record["kind"], "kind of variable")
    sizes = field(record, "shape", list) if kind is ValueKind.ARRAY else []
    if len(sizes) > _MAX_AXES or not all(n is None or (type(n) is int and n >= 0) for n in sizes):
        raise LoadError(f"{quote(sizes)} is not a shape")
    shape = tuple(SymbolicSize.unknown() if size is None else size for size in sizes)
    meta = MetaInfo(shape, read_dtype(record.get("dtype")), kind=kind)
    if kind is ValueKind.NUMBER and record["dtype"] not in _NUMBER_DTYPES:
        raise LoadError(f"no Python number has the dtype {meta.dtype}")
    return meta
