"""Generators: frames that stop at a `yield`, and go on when they are sent a value or an error."""

import dataclasses
import itertools
import sys
import types
import weakref
from collections.abc import Callable

from guardcache._executor.arrays import tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.builtin_calls import rule_for
from guardcache._executor.python.exceptions import as_exception, ignores_closing
from guardcache._executor.python.opcodes import opcode
from guardcache._executor.python.operators import is_identical
from guardcache._executor.state.class_facts import is_subclass
from guardcache._executor.state.exceptions import (
    NewException,
    Raised,
    exception_of,
    set_context,
    suppressing,
)
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.rules import ATTRIBUTES
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Instance,
    Iterator,
    Method,
    NewInstance,
    Variable,
)
from guardcache._inspect.bytecode import ITERATOR_SLOTS


@dataclasses.dataclass(eq=False)
class Thrown(Variable):
    """What `throw` sends to a generator, for it to raise."""

    exception: NewException


class Generator(Iterator):
    """A generator that the function made. All its state is in its frame."""

    def __init__(
        self, trace: Trace, frame: SymbolicFrame, run: Callable[[SymbolicFrame], Variable]
    ) -> None:
        # A cycle would keep the real objects of the call alive, and delay their clean-up.
        super().__init__(map(Generator._next_item, itertools.repeat(weakref.proxy(self))))
        self.cls = Constant(types.GeneratorType)
        self.frame = frame
        self.is_started = self.is_finished = False
        self.made_at = id(trace.frames[-1]), trace.frames[-1].position
        self._trace = trace
        self._run = run

    @property
    def needs_closing(self) -> bool:
        """Whether dropping it now would run a handler, such as a `finally`."""
        is_suspended = not self.is_finished and self.frame not in self._trace.frames
        return is_suspended and not ignores_closing(self._trace, self.frame)

    def _next_item(self) -> Variable:
        item = self.advance(NONE)
        if self.is_finished:
            raise StopIteration
        return item

    def advance(self, sent: Variable) -> Variable:
        """Run until it yields or is finished, and return the value of the `yield` or `return`."""
        trace, frame = self._trace, self.frame
        if frame in trace.frames or (sent is not NONE and not self.is_started):
            raise Unsupported("a generator is running already, or has not been started")
        if self.is_finished:
            if isinstance(sent, Thrown):
                raise Raised(sent.exception)
            return NONE
        self.is_started = True
        frame.push(sent)
        frame.position += 1
        try:
            value = self._run(frame)
        except WouldRaise as error:
            self.is_finished = True
            raise _leaving_generator(trace, error) from None
        self.is_finished = frame.instruction.op == "RETURN_VALUE"
        return value


def _leaving_generator(trace: Trace, error: WouldRaise) -> WouldRaise:
    """A StopIteration leaves a generator as a RuntimeError."""
    cause = exception_of(trace, error) if error.kind else None
    if cause is None or not is_subclass(trace, cause.cls, Constant(StopIteration)):
        return Raised(cause) if cause else error
    message = Constant("generator raised StopIteration")
    made = as_exception(trace, trace.call(Constant(RuntimeError), message))
    made.members |= {"__cause__": cause, "__context__": cause}
    made.members["__suppress_context__"] = Constant(True)
    return Raised(made)


def _as_generator(trace: Trace, variable: Variable) -> Generator:
    if not isinstance(variable, Generator):
        raise Unsupported(f"{trace.describe(variable)} is not a generator that the function made")
    return variable


@rule_for(types.GeneratorType.send, types.GeneratorType.__next__)
def _send(trace: Trace, receiver: Variable, sent: Variable = NONE, /) -> Variable:
    generator = _as_generator(trace, receiver)
    value = generator.advance(sent)
    if generator.is_finished:
        arguments = [] if is_identical(trace, value, NONE) else [value]
        raise WouldRaise("a generator is exhausted", StopIteration, arguments)
    return value


@rule_for(types.GeneratorType.throw)
def _throw(trace: Trace, generator: Variable, first: Variable, /, *rest: Variable) -> Variable:
    if rest:  # a class, an instance and a traceback, as `contextlib` has it before 3.12
        exception = as_exception(trace, rest[0])
        own = [exception.cls, exception, exception.members["__traceback__"]]
        if sys.version_info >= (3, 12) or [first, *rest] != own[: len(rest) + 1]:
            raise Unsupported("there is no rule for throw() with several arguments")
        first = exception
    return _send(trace, generator, Thrown(as_exception(trace, first)))


@rule_for(types.GeneratorType.close)
def _close(trace: Trace, receiver: Variable, /) -> Variable:
    generator = _as_generator(trace, receiver)
    if not generator.is_started:
        generator.is_finished = True
        return NONE
    with suppressing(trace, GeneratorExit):
        value = generator.advance(Thrown(as_exception(trace, Constant(GeneratorExit))))
        if not generator.is_finished:
            raise WouldRaise("a generator yields while it is closed")
        return value if sys.version_info >= (3, 13) else NONE
    return NONE


@ATTRIBUTES.register
def _method(trace: Trace, owner: Variable, name: str) -> Variable | None:
    if isinstance(owner, Generator) and name in ("send", "throw", "close", "__next__"):
        return Method(Constant(getattr(types.GeneratorType, name)), owner)
    return None


def _raise_in(frame: SymbolicFrame, thrown: Thrown) -> None:
    if frame.handled:
        set_context(thrown.exception, frame.handled)
    raise Raised(thrown.exception)


@opcode
def receive(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    is_delegating = frame.instructions[frame.position - 2].op == "SEND"
    if isinstance(sent := frame.stack[-1], Thrown) and not is_delegating:
        _raise_in(frame, sent)


@opcode
def get_yield_from_iter(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    iterable = trace.examine(tensors.rows(trace, frame.pop()))
    is_object = isinstance(iterable, Instance | NewInstance)
    method = special_method(trace, iterable, "__iter__") if is_object else None
    iterator = trace.call(method) if method else containers.iterator_over(trace, iterable)
    if not isinstance(iterator, Iterator):
        raise Unsupported(f"`yield from` draws from {trace.describe(iterator)}")
    frame.push(iterator)


@opcode
def send(trace: Trace, frame: SymbolicFrame, target: int) -> int | None:
    sent, receiver = frame.pop(), frame.iterator
    assert isinstance(receiver, Iterator)
    if isinstance(sent, Thrown):
        kind = sent.exception.cls
        if is_subclass(trace, kind, Constant(StopIteration)):
            raise Unsupported("StopIteration is thrown into a `yield from`")
        if not isinstance(receiver, Generator):
            _raise_in(frame, sent)
        if is_subclass(trace, kind, Constant(GeneratorExit)):
            _close(trace, receiver)
            _raise_in(frame, sent)
    if isinstance(receiver, Generator) or sent is not NONE:
        generator = _as_generator(trace, receiver)
        value, is_finished = generator.advance(sent), generator.is_finished
    else:
        item = receiver.take()
        value, is_finished = item or NONE, item is None
    frame.pop_many(ITERATOR_SLOTS * is_finished)
    frame.push(value)
    return target if is_finished else None
