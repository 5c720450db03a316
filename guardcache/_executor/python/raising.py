"""A `raise` at the end of an arm of a branch, as a statement of that block."""

from dataclasses import dataclass

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported
from guardcache._executor.python.exceptions import as_exception
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import GraphValue, Number, Sequence, Variable, literal
from guardcache._ops import ERRORS
from guardcache.sir.internal import is_array


@dataclass(eq=False)
class _Message(Variable):
    """An f-string that is formatted only when it is raised."""

    parts: list[tuple[Variable, str]]  # each with its format


def emit_raise(trace: Trace, frame: SymbolicFrame) -> None:
    """Go on to the `raise`. C code must not be able to catch it, and no other may be in hand."""
    while frame.instruction.op != "RAISE":
        if not _put_off_formatting(trace, frame):
            trace.step(frame)
    is_handling = any(each.handled for each in trace.frames)
    if frame.instruction.arg != 1 or is_handling or not frame.is_resumable:
        raise Unsupported("an exception is raised")
    error = as_exception(trace, frame.stack[-1])
    name, members = error.cls.value.__name__, error.members.get("args")
    is_new = error not in frame.locals.values() and not error.fields
    if not (is_new and ERRORS.get(name) is error.cls.value and isinstance(members, Sequence)):
        raise Unsupported("it raises more than a new exception of a built-in class")
    match trace.items_of(members):
        case [_Message(parts=parts)]:
            values, formats = zip(*parts, strict=True)
            ndarrays.raise_error(trace, name, list(values), formats=literal(formats))
        case args:
            ndarrays.raise_error(trace, name, args)


def _put_off_formatting(trace: Trace, frame: SymbolicFrame) -> bool:
    op, arg = frame.instruction[:2]
    if op == "FORMAT" and arg is None and _varies(trace, frame.stack[-2]):
        value, specification = frame.pop_many(2)
        parts = [(value, trace.known(specification))]
    elif op == "BUILD_STRING" and arg and _Message in map(type, frame.stack[-arg:]):
        pieces = frame.pop_many(arg)
        parts = [p for v in pieces for p in (v.parts if isinstance(v, _Message) else [(v, "")])]
    else:
        return False
    frame.push(_Message(parts))
    frame.position += 1
    return True


def _varies(trace: Trace, value: Variable) -> bool:
    """Whether it is a number that only the run knows. An array could change before the `raise`."""
    value = trace.symbolic(value)
    return type(value) is Number or (type(value) is GraphValue and not is_array(value.symbol))
