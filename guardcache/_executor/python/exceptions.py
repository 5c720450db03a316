"""`raise`, `try` and `with`: the instructions that raise exceptions and handle them."""

from typing import TypeGuard

from guardcache._executor.errors import WouldRaise
from guardcache._executor.python import scopes
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.opcodes import opcode
from guardcache._executor.python.operators import is_identical
from guardcache._executor.state.class_facts import is_subclass
from guardcache._executor.state.exceptions import (
    NewException,
    Opaque,
    Raised,
    exception_of,
    handled_exception,
    set_context,
)
from guardcache._executor.state.frames import Handling, SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, NULL, Class, Constant, Sequence, Variable

_CLAUSE_HEADS = {"PUSH_EXC_INFO", "BUILD_TUPLE", "CHECK_EXC_MATCH", "COPY", "POP_TOP"}
_PASSING_ON = {"RERAISE", "CLEANUP_THROW"}  # the latter catches only StopIteration


def enter_handler(trace: Trace, frame: SymbolicFrame, error: WouldRaise) -> bool:
    """Unwind to the frame's handler for this instruction. False if there is none to run."""
    handler = frame.instruction.handler
    if handler is None or error.kind is None:
        return False
    if not frame.instruction.is_protected and frame.handled is None:
        return False  # the handler would only tidy up a frame that is about to end
    exception = exception_of(trace, error)
    del trace.frames[trace.frames.index(frame) + 1 :]
    del frame.stack[handler.depth :]
    frame.stack += [Opaque("offset"), exception] if handler.keeps_offset else [exception]
    frame.position = handler.target
    return True


def ignores_closing(trace: Trace, frame: SymbolicFrame) -> bool:
    """Whether a GeneratorExit in the frame would meet only `except` clauses for errors."""
    instruction, position = frame.instruction, None
    while instruction.is_protected or position is not None:
        if position is None:
            assert instruction.handler is not None
            position = instruction.handler.target
        instruction = frame.instructions[position]
        op, arg = instruction[:2]
        if op == "LOAD_GLOBAL":
            cls = trace.examine(scopes.load_global(trace, frame.function.scope, arg))
            if not (_is_class(cls) and is_subclass(trace, cls, Constant(Exception))):
                return False
        elif op == "JUMP_IF_FALSE" and frame.instructions[position - 1].op == "CHECK_EXC_MATCH":
            position = arg - 1
        elif op not in _CLAUSE_HEADS | _PASSING_ON:
            return False
        position = None if op in _PASSING_ON else position + 1
    return True


def as_exception(trace: Trace, operand: Variable) -> NewException:
    """What `raise` makes of its operand."""
    if not isinstance(operand, NewException) and issubclass(trace.class_of(operand).value, type):
        operand = trace.call(_exception_class(trace, operand))
    if not isinstance(operand, NewException):  # raising an outside one would change it
        raise WouldRaise("an exception is raised")
    return operand


def _is_class(variable: Variable) -> TypeGuard[Class | Constant]:
    return isinstance(variable, Class | Constant) and issubclass(type(variable.value), type)


def _exception_class(trace: Trace, cls: Variable) -> Class | Constant:
    cls = trace.examine(cls)
    if not _is_class(cls) or not is_subclass(trace, cls, Constant(BaseException)):
        raise WouldRaise(f"{trace.describe(cls)} is not a class of exceptions")
    return cls


@opcode
def raise_(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    handled = handled_exception(trace)
    if not count:
        raise Raised(handled) if handled else WouldRaise("an exception is raised again")
    operand, *causes = frame.pop_many(count)
    exception = as_exception(trace, operand)
    for cause in causes:
        cause = NONE if is_identical(trace, cause, NONE) else as_exception(trace, cause)
        exception.members |= {"__cause__": cause, "__suppress_context__": Constant(True)}
    set_context(exception, handled)
    raise Raised(exception)


@opcode
def reraise(trace: Trace, frame: SymbolicFrame, _: int) -> None:
    raise Raised(as_exception(trace, frame.pop()))


@opcode
def push_exc_info(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.stack.insert(-1, Handling(frame.stack[-1]))


@opcode
def check_exc_match(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    wanted = trace.examine(frame.pop())
    classes = [wanted]
    if isinstance(wanted, Sequence) and not wanted.is_list:
        classes = trace.items_of(wanted)
    bases = [_exception_class(trace, each) for each in classes]
    cls = trace.class_of(frame.stack[-1])
    frame.push(Constant(any(is_subclass(trace, cls, base) for base in bases)))


@opcode
def load_special(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    manager = frame.pop()
    method = special_method(trace, manager, name)
    if method is None:
        raise WouldRaise(f"{trace.describe(manager)} has no {name}", TypeError)
    frame.push(method)


@opcode
def with_except_start(trace: Trace, frame: SymbolicFrame, slots: int) -> None:
    *method, _offset, _handling, exception = (v for v in frame.stack[-slots - 3 :] if v is not NULL)
    assert isinstance(exception, NewException)
    frame.push(trace.call(*method, exception.cls, exception, exception.members["__traceback__"]))
