"""From the document of a file to functions. Nothing in the document is trusted."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from guardcache._errors import CacheMissError, LoadError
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
from guardcache.saved._fields import (
    Array,
    expect,
    field,
    identifier,
    item,
    named,
    quote,
)
from guardcache.saved._layer import FunctionInfo, Layer
from guardcache.saved._statements import read_graph
from guardcache.saved._tensor_calls import restoring_modes
from guardcache.saved._tensors import TensorReader
from guardcache.saved._values import ValueReader, read_dtype
from guardcache.sir import (
    Location,
)

_Parameter = inspect.Parameter
PARAMETER_KINDS = {
    "positional_only": _Parameter.POSITIONAL_ONLY,
    "positional_or_keyword": _Parameter.POSITIONAL_OR_KEYWORD,
    "var_positional": _Parameter.VAR_POSITIONAL,
    "keyword_only": _Parameter.KEYWORD_ONLY,
    "var_keyword": _Parameter.VAR_KEYWORD,
}


def read_program(document: dict[str, Any], arrays: Sequence[Array], device: str | None) -> Layer:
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
    values, functions = ValueReader(arrays, TensorReader(document, arrays, device)), {}
    for record in field(document, "functions", list):
        name = field(record, "name", str)
        if name in functions:
            raise LoadError(f"there are two functions {quote(name)}")
        try:
            functions[name] = _read_function(name, record, values)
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
        graph, result = read_graph(entry, values)
        location = Location("<saved program>", 1, label)
        payload = compile_function(graph.inputs, graph.statements, result, location)
        payload = restoring_modes(payload, graph.statements)
        CacheControl(cache).add(guards or [DummyGuardNode()], payload, inputs=inputs, detail=graph)
    return FunctionInfo(name, names, outputs), function


def _read_parameter(record: Any, values: ValueReader) -> inspect.Parameter:
    name = identifier(field(record, "name", str))
    kind = named(PARAMETER_KINDS, record.get("kind"), "kind of parameter")
    default = values.read(record["default"]) if "default" in record else _Parameter.empty
    return _Parameter(name, kind, default=default)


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
