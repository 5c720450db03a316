"""Translate one call, and check the result against that call."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from guardcache.backends.eager import compile_function
from guardcache.core import ExprNodeBase, Frame, GuardNodeBase, GuardTree
from guardcache.executor.dynamism import Dynamism
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.interpreter import Interpreter
from guardcache.executor.payload import Backend, delegate, is_python
from guardcache.sir import Graph, Location
from guardcache.sir._statement import symbols_in


@dataclass
class Refusal:
    """Why the calls that pass `guards` run as plain Python."""

    guards: list[GuardNodeBase]
    file: str
    line: int
    reason: str
    is_own_error: bool = False  # the function raises, and would under any translator

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


@dataclass
class Translation:
    """What the calls that pass `guards` do. `inputs` fetch the inputs of `graph`."""

    guards: list[GuardNodeBase]
    inputs: list[ExprNodeBase]
    graph: Graph
    result: object
    location: Location

    def count_graphs(self, backend: Backend | None) -> int:
        runs = sum(not key for key, _ in itertools.groupby(self.graph.statements, is_python))
        return runs if backend else min(runs, 1)

    def compile(self, backend: Backend | None, values: tuple[Any, ...]) -> Callable[..., Any]:
        """Make the payload. With no backend, array work and side effects share one function."""
        graph, statements = self.graph, self.graph.statements
        if backend is not None:
            examples = dict(zip(graph.inputs, values, strict=True))
            statements = delegate(statements, self.result, examples, backend, graph.name)
        return compile_function(graph.inputs, statements, self.result, self.location)


def translate(frame: Frame, dynamism: Dynamism) -> Translation | Refusal:
    """Interpret the call that `frame` stands for. This changes nothing and runs no user code."""
    interpreter = Interpreter(frame, dynamism)
    try:
        return _finish(interpreter, interpreter.run())
    except Unsupported as error:
        is_caught = any(each.instruction.is_protected for each in interpreter.frames)
        is_own_error = isinstance(error, WouldRaise) and not is_caught
        return Refusal(
            interpreter.assume.chain(), *interpreter.location(), str(error), is_own_error
        )
    except RecursionError:
        reason = "the stack or a container is nested too deeply"
        return Refusal(interpreter.assume.chain(), *interpreter.location(), reason)
    finally:
        # Its cycles would keep the caller's arrays alive until the next collection.
        interpreter.frames.clear()
        vars(interpreter).clear()


def guards_hold(outcome: Translation | Refusal, frame: Frame) -> bool:
    return GuardTree([outcome.guards]).lookup(frame) is not None


def _finish(interpreter: Interpreter, result: object) -> Translation:
    builder, code = interpreter.graph, interpreter.code
    outputs = list(dict.fromkeys(symbols_in(result)))
    used = {*outputs, *(symbol for each in builder.statements for symbol in each.inputs)}
    inputs = {source: symbol for source, symbol in builder.inputs.items() if symbol in used}
    graph = Graph(
        list(inputs.values()), outputs, builder.statements, re.sub(r"\W", "_", code.co_name)
    )
    namespace = interpreter.function.__globals__
    location = Location(code.co_filename, code.co_firstlineno, code.co_name, namespace)
    return Translation(interpreter.assume.chain(), list(inputs), graph, result, location)
