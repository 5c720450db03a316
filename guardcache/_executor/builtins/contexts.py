"""State of the current context or thread: `contextvars.ContextVar` and `threading.local`."""

import contextvars
import threading
import types
from contextvars import ContextVar
from dataclasses import dataclass

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import rule_for
from guardcache._executor.state.class_facts import class_entry, inherits
from guardcache._executor.state.exceptions import Opaque
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    Instance,
    Mapping,
    Method,
    NewInstance,
    Variable,
)
from guardcache._inspect.sourced import Sourced
from guardcache.core import BinaryExprNode, CallExprNode, ConstantExprNode

_VALUE = object()  # the key of a context variable in the heap, where DELETED means "as it was"
_UNSET = ConstantExprNode(object())


@dataclass(eq=False, kw_only=True)
class Token(NewInstance):
    owner: object  # the context variable, until the token is used
    previous: Variable


def _pinned(trace: Trace, variable: Variable) -> Sourced:
    variable = trace.examine(variable)
    if not isinstance(variable, Instance) or variable.cls.value is not ContextVar:
        raise Unsupported(f"{trace.describe(variable)} is used as a context variable")
    assert variable.source is not None
    trace.assume.identical(variable.source, variable.value)
    return Sourced(variable.value, variable.source)


@rule_for(ContextVar.get)
def _get(trace: Trace, variable: Variable, default: Variable | None = None, /) -> Variable:
    holder = _pinned(trace, variable)
    stored = trace.heap.load(holder, _VALUE) or DELETED
    if isinstance(stored, Opaque):
        raise Unsupported(f"`{holder.source}` is read after it is reset to an unknown value")
    if stored is not DELETED:
        return stored
    if default or contextvars.Context().run(_lacks_default, holder.value):
        test = BinaryExprNode(CallExprNode(ContextVar.get, holder.source, _UNSET), _UNSET, "is")
        if trace.assume.truth(test, test.eval(trace.frame)):
            if default is None:
                raise WouldRaise(f"`{holder.source}` has no value", LookupError, [variable])
            return default
    return trace.read(CallExprNode(ContextVar.get, holder.source))


def _lacks_default(variable: ContextVar[object]) -> bool:
    try:
        variable.get()
    except LookupError:
        return True
    return False


@rule_for(ContextVar.set)
def _set(trace: Trace, variable: Variable, content: Variable, /) -> Variable:
    holder = _pinned(trace, variable)
    previous = trace.heap.load(holder, _VALUE) or DELETED
    symbol = trace.graph.run_later(ContextVar.set, variable, content)
    trace.heap.store(holder, _VALUE, content)
    return Token(Constant(contextvars.Token), owner=holder.value, previous=previous, symbol=symbol)


@rule_for(ContextVar.reset)
def _reset(trace: Trace, variable: Variable, token: Variable, /) -> None:
    holder = _pinned(trace, variable)
    if isinstance(token, Token) and token.owner is not holder.value:
        raise WouldRaise("a token is used twice, or for another context variable")
    trace.graph.effect(ContextVar.reset, variable, token)
    if isinstance(token, Token):
        token.owner = None
    trace.heap.store(
        holder, _VALUE, token.previous if isinstance(token, Token) else Opaque("value")
    )


def _thread_state(trace: Trace, local: Variable, name: Variable) -> tuple[Mapping, Variable | None]:
    """Return this thread's `__dict__` of a `threading.local`, and what the class has for `name`."""
    cls = trace.class_of(local)
    is_local = issubclass(cls.value, threading.local)
    # A guard must not be the first to use it in a thread, if that runs an `__init__`.
    if local.source is None or not is_local or not inherits(trace, cls, "__init__", object):
        raise Unsupported(f"{trace.describe(local)} is not a plain threading.local")
    shared: Variable | None = class_entry(trace, cls, trace.known(name))
    kind = trace.class_of(shared) if shared else None
    if shared and kind and kind.value is types.FunctionType:
        shared = Method(shared, local)
    elif kind and any(class_entry(trace, kind, n) for n in ("__get__", "__set__", "__delete__")):
        raise Unsupported(f"a descriptor of {trace.describe(local)} is used")
    source = CallExprNode(
        threading.local.__getattribute__, local.source, ConstantExprNode("__dict__")
    )
    return containers.as_dict(trace, trace.read(source)), shared


@rule_for(threading.local.__getattribute__)
def _get_local(trace: Trace, local: Variable, name: Variable, /) -> Variable:
    namespace, shared = _thread_state(trace, local, name)
    if trace.known(name) == "__dict__":
        return namespace
    found = containers.dict_get(trace, namespace, name) or shared
    if found is None:
        raise WouldRaise(f"{trace.describe(local)} lacks an attribute", AttributeError)
    return found


@rule_for(threading.local.__setattr__)
def _set_local(trace: Trace, local: Variable, name: Variable, content: Variable, /) -> None:
    if trace.known(name) == "__dict__":
        raise WouldRaise("the __dict__ of a threading.local is replaced")
    containers.dict_set(trace, _thread_state(trace, local, name)[0], name, content)
