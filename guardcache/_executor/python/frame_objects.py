"""Making real the state of a frame, with the generators and exceptions that it holds."""

import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import resume
from guardcache._executor.python.generators import Generator
from guardcache._executor.python.real_frames import LeftByBreak
from guardcache._executor.python.resume import Point
from guardcache._executor.state.exceptions import NewException, Opaque
from guardcache._executor.state.frames import Handling, SymbolicFrame
from guardcache._executor.state.graph_builder import BUILDERS, GraphBuilder
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NULL, Constant, External, Method, Variable
from guardcache._inspect.lookup import builtin_base
from guardcache.core import LocalVarExprNode
from guardcache.frameworks.capture import capture_of
from guardcache.sir import Op


def state_of(
    graph: GraphBuilder, frame: SymbolicFrame, stack: Iterable[Variable]
) -> tuple[list[Any], list[Any]]:
    """The stack and the locals of a frame, as arguments of a statement."""

    def argument(variable: Variable) -> Any:
        if type(variable) is Opaque and variable.value == "offset":
            return 0  # `RERAISE` only takes the line number from it
        variable = variable.exception if type(variable) is Handling else variable
        return None if variable is NULL else graph.argument(variable)

    return [*map(argument, stack)], [argument(frame.locals[name]) for name in sorted(frame.locals)]


def _build_generator(graph: GraphBuilder, generator: Generator) -> None:
    frame = generator.frame
    if not graph.is_handing_over:  # the translation would go on with another one
        raise Unsupported("a new generator object is stored")
    if generator.is_finished or frame in graph.frames:  # an error ends one that is running
        graph.define(generator, Op.of_function(_finished_generator))
        return
    place = Point.of(frame, frame.stack), frame.namespace, generator.is_started
    make = functools.partial(_waiting_generator, functools.cache(lambda: resume.generator(*place)))
    stack, variables = state_of(graph, frame, frame.stack)
    graph.define(generator, Op("generator", make), [*stack, *variables], generator.is_started)


def _waiting_generator(function: Callable[[], Any], state: list[Any], is_started: bool) -> Any:
    generator = function()(state[::-1])
    if is_started:
        next(generator)
    return generator


@CALLS.register_for(Constant)
def _next_of_resumed(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> None:
    """As when a `with` of `contextlib` ends, after a break inside it."""
    is_next = isinstance(callee, Constant) and callee.value is next and args
    if is_next and isinstance(args[0], External) and resume.is_resumed_generator(args[0].value):
        trace.class_of(args[0])
        raise LeftByBreak("a generator goes on after a graph break")


@CALLS.register_for(Method)
def _method_of_tensor(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> None:
    """Reading `loss.backward` was a break. Inlining it would only lead to more of them."""
    match callee:
        case Method(
            source=LocalVarExprNode(var_name=name),
            function=External(value=function),
            receiver=External(value=tensor),
        ) if resume.is_on_stack(name) and (capture := capture_of(function)):
            is_tensor = type(function) is FunctionType and issubclass(
                type(tensor), capture.tensor_types
            )
            if is_tensor and not capture.member_kind(type(tensor), function.__name__):
                trace.examine(callee.function)
                raise LeftByBreak("a method of a tensor is called after a graph break")


def _finished_generator() -> Any:
    generator = (each for each in range(0))
    generator.close()
    return generator


def _build_exception(graph: GraphBuilder, exception: NewException) -> None:
    """Only a recovery does this, as the exception will lack the traceback of its first raising."""
    if "args" not in exception.members:
        raise Unsupported("the arguments of an exception are known only when Python raises it")
    make = builtin_base(exception.cls.value).__new__
    graph.define(exception, Op.of_function(make), graph.argument(exception.cls))
    outside = {"__context__": Variable(symbol=graph.run_later(sys.exception))}
    for name, content in (outside | exception.members | exception.fields).items():
        if name != "__traceback__":
            graph.effect(BaseException.__setattr__, exception, Constant(name), content)


BUILDERS.update({Generator: _build_generator, NewException: _build_exception})
