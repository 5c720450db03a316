"""Exceptions that are made, raised and caught while translating.

None of them exists at run time, because nothing can make its traceback there.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.class_facts import is_subclass
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Class,
    Constant,
    External,
    NewInstance,
    Variable,
    new_tuple,
)
from guardcache.sir import StatementKind


@dataclass(eq=False)
class Opaque(External):
    """A value that only Python has, such as a traceback. It can be passed on, but not used."""

    value: str  # what it is


@dataclass(eq=False)
class NewException(NewInstance):
    # What C code keeps, such as `args`. A name is missing if its value is not known.
    members: dict[str, Variable] = field(default_factory=dict)
    reason: str = "an exception is raised"

    def set_arguments(self, arguments: Sequence[Variable]) -> None:
        self.members["args"] = new_tuple(arguments)
        if issubclass(self.cls.value, StopIteration):
            self.members["value"] = arguments[0] if arguments else NONE


class Raised(WouldRaise):
    """An exception that has a variable is on its way to a handler."""

    def __init__(self, exception: NewException) -> None:
        super().__init__(exception.reason, exception.cls.value)
        self.exception = exception


def new_exception(trace: Trace, cls: Class | Constant) -> NewException:
    members: dict[str, Variable] = dict.fromkeys(
        ("__cause__", "__context__", "__traceback__"), NONE
    )
    made = NewException(cls, members=members | {"__suppress_context__": Constant(False)})
    trace.graph.unbuildable.add(made)
    return made


def exception_of(trace: Trace, error: WouldRaise) -> NewException:
    """The variable for an error of a known kind. The frames that it left must still be there."""
    if isinstance(error, Raised):
        exception = error.exception
    else:
        exception = new_exception(trace, Constant(error.kind))
        exception.reason = str(error)
        set_context(exception, handled_exception(trace))
        if error.arguments is not None:
            exception.set_arguments(error.arguments)
    exception.members["__traceback__"] = Opaque("traceback")
    return exception


def handled_exception(trace: Trace) -> NewException | None:
    """What `sys.exception()` gives, or None if that depends on the function's caller."""
    handled = next(filter(None, (frame.handled for frame in trace.frames[::-1])), None)
    assert handled is None or isinstance(handled, NewException)
    return handled


def set_context(exception: NewException, context: Variable | None) -> None:
    """Chain an exception to the one being handled, as `raise` does. None is an unknown one."""
    if context is None:
        exception.members.pop("__context__", None)
    elif context is not exception:
        link: Variable | None = context
        while isinstance(link, NewException):  # CPython cuts the chain rather than make a cycle
            if link.members.get("__context__") is exception:
                link.members["__context__"] = NONE
            link = link.members.get("__context__")
        exception.members["__context__"] = context


@contextlib.contextmanager
def suppressing(trace: Trace, kind: type[BaseException]) -> Iterator[None]:
    """Swallow an exception of translated code, as C code such as `hasattr` does."""
    depth = len(trace.frames)
    try:
        yield
    except WouldRaise as error:
        if error.kind is None:
            raise Unsupported(str(error)) from None
        cls = error.exception.cls if isinstance(error, Raised) else Constant(error.kind)
        if not is_subclass(trace, cls, Constant(kind)):
            raise
        del trace.frames[depth:]


@contextlib.contextmanager
def ending_iteration(trace: Trace, kind: type[Exception]) -> Iterator[None]:
    """Swallow the exception by which an object says that it has no more items.

    Array work can raise `IndexError` at run time too, and no recovery leads back into C code.
    """
    start = len(trace.graph.statements)

    def refuse_array_work() -> None:
        added = trace.graph.statements[start:] if kind is IndexError else ()
        if any(each.kind in (StatementKind.NUMPY, StatementKind.TENSOR) for each in added):
            raise Unsupported("array work in `__getitem__` could end an iteration with an error")

    try:
        with suppressing(trace, kind):
            yield
    except WouldRaise:
        refuse_array_work()
        raise
    refuse_array_work()
