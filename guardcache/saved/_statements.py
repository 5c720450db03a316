"""From the record of an entry to its graph. Nothing in the record is trusted."""

from collections.abc import Sequence
from typing import Any

from guardcache._errors import LoadError
from guardcache._ops import SIZE_OF
from guardcache._ops.custom import CustomCall, find_custom
from guardcache.saved._fields import (
    expect,
    field,
    identifier,
    item,
    named,
    quote,
    read_shape,
)
from guardcache.saved._operators import find_operator
from guardcache.saved._tensor_calls import find_call, place
from guardcache.saved._values import ValueReader, read_dtype
from guardcache.sir import (
    Graph,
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

_VALUE_KINDS = {"array": ValueKind.ARRAY, "scalar": ValueKind.SCALAR, "number": ValueKind.NUMBER}
_NUMBER_DTYPES = ("bool", "int64", "float64", "complex128")


def read_graph(entry: Any, constants: ValueReader) -> tuple[Graph, object]:
    variables: list[Symbol] = []
    values, unknowns = ValueReader(constants.arrays, constants.tensors, variables), UnknownSizes()
    inputs = _define(field(entry, "inputs", list), values, variables, unknowns)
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
    kwargs = {identifier(k): values.read(v) for k, v in field(record, "kwargs", dict).items()}
    mutates, aliases = (
        tuple(item(variables, position, "variable") for position in field(record, key, list))
        for key in ("mutates", "aliases")
    )
    outputs = _define(field(record, "outputs", list), values, variables, unknowns)
    is_on_tensors = expect(record.get("on_tensors", False), bool, "'on_tensors'")
    if "::" in name:
        op = _custom_op(name, field(record, "schema", str), outputs)
    else:
        op = find_call(name, args, kwargs) if is_on_tensors else find_operator(name)
    statement = Statement(op, args, kwargs, outputs, mutates=mutates, aliases=aliases)
    statement.unpacks = field(record, "unpacks", bool)
    if is_on_tensors:
        statement.kind = StatementKind.TENSOR
        place(statement, values.tensors)
    elif op is BUILD:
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
    records: list[Any], values: ValueReader, variables: list[Symbol], unknowns: UnknownSizes
) -> tuple[Symbol, ...]:
    start = len(variables)
    for record in records:
        is_object = field(record, "kind", str) == "object"
        meta = None if is_object else unknowns.numbered(_read_meta(record, values))
        is_held = expect(record.get("held", False), bool, "'held'")
        variables.append(Symbol(f"v{len(variables)}", meta, is_held))
    return tuple(variables[start:])


def _read_meta(record: dict[str, Any], values: ValueReader) -> MetaInfo:
    if record["kind"] == "tensor":
        return values.tensors.meta(record)
    kind = named(_VALUE_KINDS, record["kind"], "kind of variable")
    sizes = read_shape(record) if kind is ValueKind.ARRAY else []
    shape = tuple(SymbolicSize.unknown() if size is None else size for size in sizes)
    meta = MetaInfo(shape, read_dtype(record.get("dtype")), kind=kind)
    if kind is ValueKind.NUMBER and record["dtype"] not in _NUMBER_DTYPES:
        raise LoadError(f"no Python number has the dtype {meta.dtype}")
    return meta
