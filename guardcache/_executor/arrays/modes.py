"""Calls that read or change the modes of a framework."""

from functools import partial

from guardcache._executor.arrays.tensor_inputs import assume_mode, assume_modes
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, TensorFunction, Variable, literal
from guardcache._inspect.lookup import is_one_of
from guardcache._support.quiet import quietly
from guardcache.core import CallExprNode, ConstantExprNode
from guardcache.frameworks.modes import Modes, Setting
from guardcache.sir import Statement, StatementKind


def _initial(trace: Trace, setting: Setting) -> object:
    return assume_mode(trace, CallExprNode(setting.read, *map(ConstantExprNode, setting.where)))


@CALLS.register_for(TensorFunction)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    if not isinstance(callee, TensorFunction):
        return None
    capture, function = callee.capture, callee.value
    if function in capture.compiler_queries:
        return None if args or kwargs else Constant(True)
    if function in capture.override_queries:
        return _has_override(trace, callee, args)
    if function not in capture.mode_functions:
        return None
    assume_modes(trace, capture)
    values = tuple(map(trace.known, args))
    keywords = {name: trace.known(arg) for name, arg in kwargs.items()}
    modes = Modes(trace.settings, partial(_initial, trace))
    try:
        result = quietly(capture.mode_functions[function], modes, *values, **keywords)
    except (TypeError, RuntimeError) as error:
        raise Unsupported(f"there is no rule for this call of `{callee.op}`: {error}") from None
    if modes.has_effect:
        kind, location = StatementKind.TENSOR, trace.graph.location()
        trace.graph.emit(Statement(callee.op, values, keywords, kind=kind, location=location))
        trace.settings = modes.changes
    return literal(result)


def _has_override(trace: Trace, callee: TensorFunction, args: Arguments) -> Variable:
    """Ask whether one of the operands, or a mode, takes over the framework's functions."""
    assume_modes(trace, callee.capture)
    takes_sequence = callee.capture.override_queries[callee.value]
    if takes_sequence and args:
        args = tuple(trace.items_of(trace.call(Constant(tuple), args[0])))  # type: ignore[arg-type]
    for arg in args:
        cls = trace.class_of(arg)
        if not (isinstance(cls, Constant) or is_one_of(cls.value, callee.capture.tensor_types)):
            raise Unsupported(f"{trace.describe(arg)} may override {callee.capture.name}")
    probes = [None] * len(args)  # with which only the modes can make a difference
    return Constant(callee.value(probes) if takes_sequence else callee.value(*probes))
