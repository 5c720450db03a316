"""Checks the invariants that backends and passes rely on."""

from collections.abc import Iterable

from guardcache.sir._blocks import all_statements, control_statement
from guardcache.sir._functional.graph import FunctionalGraph
from guardcache.sir._functional.operators import WRITE_BACK
from guardcache.sir._graph import Graph
from guardcache.sir._printer import format_statement
from guardcache.sir._statement import Control, Statement, Symbol


def validate(graph: Graph) -> None:
    """Raise ValueError, naming the faulty statement, unless `graph` is well formed."""
    defined: dict[str, Symbol] = {}
    place = "the inputs"
    try:
        _define(graph.inputs, defined)
        for index, statement in enumerate(graph.statements):
            place = f"statement {index}, `{format_statement(statement)}`"
            _check_defined(statement.inputs, defined)
            _check_facts(statement)
            if isinstance(statement.op.function, Control):
                _check_blocks(statement, statement.op.function)
            if isinstance(graph, FunctionalGraph):
                _check_functional(graph, index)
            _define(statement.outputs, defined)
        place = "the outputs"
        _check_defined(graph.outputs, defined)
    except ValueError as error:
        raise ValueError(f"invalid SIR in {place}: {error}") from None


def _define(symbols: Iterable[Symbol], defined: dict[str, Symbol]) -> None:
    for symbol in symbols:
        if symbol.name in defined:
            raise ValueError(f"{symbol} is defined twice")
        defined[symbol.name] = symbol


def _check_defined(symbols: Iterable[Symbol], defined: dict[str, Symbol]) -> None:
    for symbol in symbols:
        if defined.get(symbol.name) is not symbol:
            raise ValueError(f"{symbol} is used before it is defined")


def _check_facts(statement: Statement) -> None:
    if len(statement.outputs) > 1 and not statement.unpacks:
        raise ValueError("several outputs need `unpacks`")
    for symbol in (*statement.mutates, *statement.aliases):
        if symbol not in statement.inputs:
            raise ValueError(f"{symbol} is mutated or aliased, but is not an argument")


def _check_blocks(statement: Statement, control: Control) -> None:
    name, (head, carried, captured) = control.name, control.split(statement.args)
    counts = len(statement.outputs) + (name == "while"), len(statement.outputs) + (name != "if")
    if len(control.blocks) != 1 + (name == "if"):
        raise ValueError(f"`{name}` has {len(control.blocks)} blocks")
    for block in control.blocks:
        validate(block)
        if len(block.inputs) != (len(head) == 3) + len(carried) + len(captured):
            raise ValueError("a block does not have one input for each value that it is passed")
        if len(block.outputs) not in counts or (name != "if" and len(carried) != counts[1] - 1):
            raise ValueError("a block does not have one output for each of the statement's")
    facts = control_statement(name, statement.args, control.blocks, statement.outputs, None)
    if not ({*facts.mutates} <= {*statement.mutates} and {*facts.aliases} <= {*statement.aliases}):
        raise ValueError("its blocks mutate or alias more than it says")


def _check_functional(graph: FunctionalGraph, index: int) -> None:
    statement = graph.statements[index]
    if statement.op is not WRITE_BACK:
        if any(each.mutates for each in all_statements([statement])):
            raise ValueError("only a write-back may mutate in a functional graph")
        if index and graph.statements[index - 1].op is WRITE_BACK:
            raise ValueError("only write-backs may follow a write-back")
    elif statement.mutates != statement.args[:1] or statement.args[0] not in graph.inputs:
        raise ValueError("a write-back must mutate its first argument, an input")
