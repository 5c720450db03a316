"""From the record of an entry to its graph. Nothing in the record is trusted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
from guardcache.sir.internal import BUILD, UnknownSizes, control_statement, either, symbols_in

_VALUE_KINDS = {"array": ValueKind.ARRAY, "scalar": ValueKind.SCALAR, "number": ValueKind.NUMBER}
_NUMBER_DTYPES = ("bool", "int64", "float64", "complex128")
_MAX_CARRIED = 256  # following their memory through a loop can take cubic time


class _Form(NamedTuple):
    blocks: int
    own_arguments: int
    tests: tuple[int, ...]  # how many outputs a block may have beyond the statement's


_FORMS = {"if": _Form(2, 1, (0,)), "for": _Form(1, 3, (0, 1)), "while": _Form(1, 0, (1,))}


def read_graph(entry: Any, constants: ValueReader) -> tuple[Graph, object]:
    graph, variables = _read_body(entry, constants, UnknownSizes())
    if "result" not in entry:
        raise LoadError("an entry has no result")
    result = ValueReader(constants.arrays, constants.tensors, variables).read(entry["result"])
    graph.outputs = list(dict.fromkeys(symbols_in(result)))
    validate(graph)
    return graph, result


def _read_body(
    record: Any, constants: ValueReader, unknowns: UnknownSizes
) -> tuple[Graph, list[Symbol]]:
    """An entry or a block without its outputs, and all of its variables."""
    variables: list[Symbol] = []
    values = ValueReader(constants.arrays, constants.tensors, variables)
    inputs = _define(field(record, "inputs", list), values, variables, unknowns)
    statements = [
        _read_statement(e, values, variables, unknowns) for e in field(record, "statements", list)
    ]
    return Graph(inputs, (), statements), variables


def _read_blocks(
    record: Any, passed: int, results: int, values: ValueReader, unknowns: UnknownSizes
) -> list[Graph]:
    name, records, blocks = record["op"], field(record, "blocks", list), []
    form = _FORMS[name]
    if len(records) != form.blocks:
        raise LoadError(f"`{name}` takes {form.blocks} blocks, not {len(records)}")
    carried = 0 if name == "if" else results
    if not carried <= min(passed - form.own_arguments, _MAX_CARRIED):
        raise LoadError(f"`{name}` with {passed} arguments cannot have {results} outputs")
    for each in records:
        block, variables = _read_body(each, values, unknowns)
        block.outputs = [item(variables, at, "variable") for at in field(each, "outputs", list)]
        if len(block.inputs) != passed - form.own_arguments + (name == "for"):
            raise LoadError(f"the inputs of a block do not fit the arguments of its `{name}`")
        if len(block.outputs) - results not in form.tests:
            raise LoadError(f"the outputs of a block do not fit those of its `{name}`")
        blocks.append(block)
    return blocks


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
    if name in _FORMS:
        blocks = _read_blocks(record, len(args), len(outputs), values, unknowns)
        return control_statement(name, args, blocks, outputs, None)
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
    if "alternatives" not in record:
        return _read_one_meta(record, values)
    records = field(record, "alternatives", list)
    metas = [_read_one_meta(each, values) for each in records]
    merged = metas[0] if len(metas) > 1 else None
    for meta in metas:
        merged = merged and either(merged, meta)
    if merged is None or not merged.alternatives:
        raise LoadError(f"{quote(records)} are not two or three types of scalars")
    return merged


def _read_one_meta(record: Any, values: ValueReader) -> MetaInfo:
    if field(record, "kind", str) == "tensor":
        return values.tensors.meta(record)
    kind = named(_VALUE_KINDS, record["kind"], "kind of variable")
    sizes = read_shape(record) if kind is ValueKind.ARRAY else []
    shape = tuple(SymbolicSize.unknown() if size is None else size for size in sizes)
    meta = MetaInfo(shape, read_dtype(record.get("dtype")), kind=kind)
    if kind is ValueKind.NUMBER and record["dtype"] not in _NUMBER_DTYPES:
        raise LoadError(f"no Python number has the dtype {meta.dtype}")
    return meta
