"""The keys of dicts and the members of sets, hashed and compared without running user code."""

import enum
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.class_facts import inherits
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Address,
    Class,
    Constant,
    External,
    Function,
    Instance,
    Mapping,
    NewInstance,
    ObjectKey,
    Sequence,
    Tensor,
    Variable,
    literal,
    new_tuple,
)
from guardcache._inspect.lookup import is_immutable_class, is_one_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import ConstantExprNode, IdMatchGuard

_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_LOWEST_ADDRESS = 2**16


def is_plain_key(key: Any) -> bool:
    """Whether it is data, and equals itself."""
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return (is_one_of(type(key), _ATOMS) and key == key) or is_immutable_class(key)


def key_of(trace: Trace, key: Variable) -> Any:
    """Return a value that is hashed and compared as the key is."""
    key = trace.examine(key)
    match key:
        case Constant(value=value):
            if type(value) is str or is_plain_key(value) or _is_fixed_key(value):
                note_key(trace, value)
                return value
        case Sequence(cls=Constant(value=cls)) if cls is tuple:
            with trace.nesting.walk(key):
                return tuple([key_of(trace, item) for item in trace.items_of(key)])
        case Instance() if issubclass(key.cls.value, enum.Enum):
            assert key.source is not None
            trace.assume.also(key.source, IdMatchGuard(key.value))
            if (
                inherits(trace, key.cls, "__hash__", enum.Enum, int, str)
                and inherits(trace, key.cls, "__eq__", object, int, str)
                and inherits(trace, key.cls, "__getattribute__", object, int, str)
            ):
                return key.value
        case Address():
            note_key(trace, key)
            return ObjectKey((Address, _identity_of(trace, key.subject)), key)
        case Class() | Instance() | NewInstance() | Function() | Tensor():
            if _is_hashed_by_identity(trace, key):
                return ObjectKey(_identity_of(trace, key), key)
        case _:
            trace.known(key)  # for its reason
    raise Unsupported(f"{trace.describe(key)} is used as a key")


def key_to_find(trace: Trace, key: Variable) -> Any:
    """Like `key_of`, for a search in a new container."""
    if isinstance(key, Address) and _is_data(trace, key.subject):
        note_key(trace, key)
        return ObjectKey(Address, key)  # which none holds, because `key_of` refuses it
    return key_of(trace, key)


def note_key(trace: Trace, key: object) -> None:
    if type(key) is Address or (type(key) is int and key > _LOWEST_ADDRESS):
        trace.large_keys.add(type(key))
        if len(trace.large_keys) > 1:
            raise Unsupported("keys are both results of id() and other large ints")


def _is_data(trace: Trace, subject: Variable) -> bool:
    """Whether it is a value whose identity is not followed."""
    is_new_tuple = isinstance(subject, Sequence) and not subject.is_list and subject.value is None
    is_atom = is_one_of(trace.class_of(subject).value, _ATOMS)
    return is_new_tuple or is_atom or isinstance(subject, Constant)


def _is_fixed_key(value: Any) -> bool:
    """Whether it is a constant such as a dtype or an operator."""
    is_hashable = is_immutable_class(type(value)) and type(value).__hash__ is not None
    return is_hashable and not is_one_of(type(value), (slice, tuple)) and bool(value == value)


def _is_hashed_by_identity(trace: Trace, key: Variable) -> bool:
    """No two such objects have the same hash, so their `__eq__` is never asked."""
    if isinstance(key, Tensor):
        return inherits(trace, trace.class_of(key), "__hash__", *key.capture.tensor_types)
    return inherits(trace, trace.class_of(key), "__hash__", object)


def _identity_of(trace: Trace, subject: Variable) -> object:
    if isinstance(subject, Class):
        return id(subject.value)
    if subject.source is not None and not _is_data(trace, subject):
        value = subject.value if isinstance(subject, External) else subject.source.eval(trace.frame)
        trace.assume.track_identity(Sourced(value, subject.source))
        return id(value)
    is_list = isinstance(subject, Sequence) and subject.is_list
    if is_list or isinstance(subject, NewInstance | Mapping | Function):
        return subject
    raise Unsupported(f"the identity of {trace.describe(subject)} is used as a key")


def key_variable(trace: Trace, key: Any) -> Variable:
    """Undo `key_of`."""
    if type(key) is ObjectKey:
        return key.variable
    if type(key) is tuple:
        return new_tuple([key_variable(trace, item) for item in key])
    is_member = issubclass(type(key), enum.Enum)
    return trace.read(ConstantExprNode(key)) if is_member else literal(key)
