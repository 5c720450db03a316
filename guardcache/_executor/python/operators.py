"""Python's operators, and its notions of truth, length and identity."""

import operator
import sys
import types
from collections.abc import Callable
from typing import Any, TypeGuard

from guardcache._executor.arrays import ndarrays, tensors
from guardcache._executor.errors import RunsPlain, Unsupported, WouldRaise
from guardcache._executor.python import arithmetic, containers
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.folding import fold, try_out
from guardcache._executor.state.class_facts import (
    class_entry,
    inherits,
    is_subclass,
    require_tuple_methods,
)
from guardcache._executor.state.rules import OPERATORS
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import (
    NONE,
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    Mapping,
    MappingView,
    Method,
    NewInstance,
    Number,
    Record,
    Sequence,
    Tensor,
    Variable,
)
from guardcache._inspect.lookup import is_one_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import BinaryExprNode, LengthMatchGuard

Operator = Callable[..., Any]
_UNIQUE_TYPES = (types.NoneType, types.EllipsisType, types.NotImplementedType, bool, type)
_EQUALITIES = (operator.eq, operator.ne)
_UNIONS = (operator.or_, operator.ior)
_SETS = (set, frozenset)
_TUPLE_OPERATORS = {
    operator.add: ("__add__", "__radd__"),
    operator.iadd: ("__add__", "__radd__", "__iadd__"),
    operator.mul: ("__mul__", "__rmul__"),
    operator.eq: ("__eq__",),
    operator.ne: ("__ne__",),
}
_IN_PLACE = frozenset(
    {"iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"}
    | {"ilshift", "irshift", "iand", "ior", "ixor"}
)


def unary(trace: Trace, function: Operator, operand: Variable) -> Variable:
    operand = trace.symbolic(operand)
    if isinstance(operand, Tensor):
        return tensors.apply(trace, function, operand)
    if isinstance(operand, GraphValue):
        return ndarrays.apply(trace, function, operand)
    if isinstance(operand, Instance | NewInstance):
        return _call_special(trace, operand, f"__{function.__name__}__")
    return arithmetic.apply(trace, function, (operand,)) or fold(trace, function, operand)


def binary(trace: Trace, function: Operator, left: Variable, right: Variable) -> Variable:
    if function is operator.getitem:
        return get_item(trace, left, right)
    left, right = trace.symbolic(left), trace.symbolic(right)
    if result := OPERATORS.apply(trace, function, left, right):
        return result
    if isinstance(left, Instance | NewInstance | Class) or isinstance(
        right, Instance | NewInstance | Class
    ):
        return _object_operator(trace, function, left, right)
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return tensors.apply(trace, function, left, right)
    if isinstance(left, Record) or isinstance(right, Record):
        return _record_operator(trace, function, left, right)
    if isinstance(left, Mapping) and isinstance(right, Mapping) and function in _UNIONS:
        merged = left if function is operator.ior else Mapping(containers.entries_of(trace, left))
        containers.dict_update(trace, merged, right)
        return merged
    if isinstance(left, Sequence) and not isinstance(right, GraphValue):
        return _sequence_operator(trace, function, left, right)
    if (
        isinstance(right, Sequence)
        and isinstance(left, Constant | Number)
        and function is operator.mul
    ):
        return _sequence_operator(trace, function, right, left)
    if isinstance(left, GraphValue) or isinstance(right, GraphValue):
        if isinstance(left, Sequence) and function.__name__ in _IN_PLACE:
            raise Unsupported("a sequence is updated in place with an array")
        return ndarrays.apply(trace, function, left, right)
    return arithmetic.apply(trace, function, (left, right)) or fold(trace, function, left, right)


def _record_operator(trace: Trace, function: Operator, left: Variable, right: Variable) -> Variable:
    """Compare or join shapes. Their class decides what class the result has."""
    if not (isinstance(left, Sequence) and isinstance(right, Sequence)):
        raise Unsupported(f"the operator `{function.__name__}` is applied to a shape")
    if function in _EQUALITIES and left.is_list == right.is_list:
        return _sequence_operator(trace, function, left, right)
    if function is not operator.add and (function is not operator.iadd or left.is_list):
        raise Unsupported(f"the operator `{function.__name__}` is applied to a shape")
    items = trace.items_of(left) + trace.items_of(right)
    joined = try_out(function, _sample(trace, left), _sample(trace, right))
    return tensors.record(type(joined), items)


def _sample(trace: Trace, sizes: Sequence) -> Any:
    items = [trace.symbolic(item) for item in trace.items_of(sizes)]
    is_named = isinstance(sizes.cls, Class) or hasattr(sizes.cls.value, "_make")
    if is_named or any(trace.class_of(n).value is not int for n in items):
        raise Unsupported(f"{trace.describe(sizes)} is used as a shape")
    return sizes.cls.value([1] * len(items))


def _sequence_operator(
    trace: Trace, function: Operator, left: Sequence, right: Variable
) -> Variable:
    for operand in (left, right):
        require_tuple_methods(trace, operand, *_TUPLE_OPERATORS.get(function, ()))
    if function is operator.iadd and left.is_list:
        containers.extend_list(trace, left, right)
        return left
    kind = Constant(list if left.is_list else tuple)
    if isinstance(right, Sequence) and left.is_list == right.is_list:
        first, second = trace.items_of(left), trace.items_of(right)
        if function in (operator.add, operator.iadd):
            trace.budget.copy(len(first) + len(second))
            for whole, rest in ((left, second), (right, first)):
                if whole.cls.value is tuple and not rest:
                    return whole  # CPython does not copy a whole tuple
            return Sequence(kind, first + second)
        if function in _EQUALITIES:
            # Unlike lists, tuples of different lengths still compare their items first.
            is_as_long = len(first) == len(second)
            pairs = zip(first, second, strict=False) if is_as_long or not left.is_list else ()
            with trace.nesting.walk(left if is_as_long or not left.is_list else NONE):
                is_equal = all(equals(trace, *pair) for pair in pairs) and is_as_long
            return Constant(is_equal == (function is operator.eq))
    if function is operator.mul and type(count := trace.known(right)) is int:
        if left.cls.value is tuple and count == 1:
            return left
        trace.budget.copy(len(trace.items_of(left)) * max(count, 0))
        return Sequence(kind, try_out(operator.mul, trace.items_of(left), count))
    return fold(trace, function, left, right)


def _object_operator(trace: Trace, function: Operator, left: Variable, right: Variable) -> Variable:
    name = function.__name__.rstrip("_")
    classes = trace.class_of(left), trace.class_of(right)
    if function in _EQUALITIES and all(_compares_by_identity(trace, cls) for cls in classes):
        return Constant(is_identical(trace, left, right) == (function is operator.eq))
    first, second = classes
    right_goes_first = first.value is not second.value and is_subclass(trace, second, first)
    if isinstance(left, Instance | NewInstance) and not right_goes_first:
        method = special_method(trace, left, f"__{name}__")
        if method is None and name in _IN_PLACE:
            method = special_method(trace, left, f"__{name[1:]}__")
        if method is not None:
            result = trace.call(method, right)
            if not is_identical(trace, result, Constant(NotImplemented)):
                return result
    operands = f"{trace.describe(left)} and {trace.describe(right)}"
    raise Unsupported(f"the operator `{name}` is applied to {operands}")


def _compares_by_identity(trace: Trace, cls: Class | Constant) -> bool:
    """Whether, against an object that also does, only identity makes an instance equal."""
    return (isinstance(cls, Constant) and cls.value in SCALAR_TYPES) or all(
        inherits(trace, cls, name, object) for name in ("__eq__", "__ne__")
    )


def _call_special(trace: Trace, owner: Variable, name: str, *args: Variable) -> Variable:
    method = special_method(trace, owner, name)
    if method is None:
        raise Unsupported(f"{trace.describe(owner)} has no method {name}")
    return trace.call(method, *args)


def get_item(trace: Trace, container: Variable, key: Variable) -> Variable:
    container = trace.examine(container)
    match container:
        case GraphValue():
            return ndarrays.apply(trace, operator.getitem, container, key)
        case Tensor():
            return tensors.apply(trace, operator.getitem, container, key)
        case Record() if trace.class_of(key).value is slice:
            part = trace.known(key)
            kind = type(try_out(operator.getitem, _sample(trace, container), part))
            return tensors.record(kind, trace.items_of(container)[part])
        case Sequence():
            return containers.sequence_item(trace, container, key)
        case Mapping():
            return _require_entry(trace, containers.dict_get(trace, container, key), container)
        case Instance() | NewInstance() | Class():
            return _call_special(trace, container, "__getitem__", key)
        case Constant(value=str() | bytes() | range()):
            return fold(trace, operator.getitem, container, key)
    raise Unsupported(f"{trace.describe(container)} is indexed")


def _require_entry(trace: Trace, content: Variable | None, mapping: Mapping) -> Variable:
    if content is None:
        raise WouldRaise(f"{trace.describe(mapping)} lacks a key")
    return content


def set_item(trace: Trace, container: Variable, key: Variable, content: Variable) -> None:
    container = trace.examine(container)
    match container:
        case GraphValue():
            ndarrays.apply(trace, operator.setitem, container, key, content)
        case Tensor():
            tensors.apply(trace, operator.setitem, container, key, content)
        case Mapping():
            containers.dict_set(trace, container, key, content)
        case Instance() | NewInstance():
            _call_special(trace, container, "__setitem__", key, content)
        case _:
            target = containers.as_list(trace, container)
            at = containers.position_in(trace, target, key)
            containers.change_list(trace, target, operator.setitem, at, content)


def delete_item(trace: Trace, container: Variable, key: Variable) -> None:
    container = trace.examine(container)
    if isinstance(container, Mapping):
        _require_entry(trace, containers.dict_pop(trace, container, key), container)
    elif isinstance(container, Instance | NewInstance):
        _call_special(trace, container, "__delitem__", key)
    else:
        containers.pop_list_item(trace, containers.as_list(trace, container), key)


def contains(trace: Trace, container: Variable, item: Variable) -> bool:
    container = trace.examine(container)
    match container:
        case Mapping() as mapping:
            return containers.dict_get(trace, mapping, item) is not None
        case MappingView(part="keys"):
            return contains(trace, container.mapping, item)
        case Instance(value=members) if is_one_of(container.cls.value, _SETS):
            assert container.source is not None
            key = containers.key_of(trace, item)
            return containers.has_key(trace, Sourced(members, container.source), key)
        case Instance() | NewInstance():
            return truth(trace, _call_special(trace, container, "__contains__", item))
        case Sequence():
            require_tuple_methods(trace, container, "__contains__")
            return any(equals(trace, each, item) for each in trace.items_of(container))
    return truth(trace, fold(trace, operator.contains, container, item))


def equals(trace: Trace, left: Variable, right: Variable) -> bool:
    """Compare as containers do, for which an object always equals itself."""
    examined = trace.symbolic(left)
    trace.budget.spend(1)
    if _is_plain_constant(examined) and _is_plain_constant(other := trace.symbolic(right)):
        trace.budget.read(sys.getsizeof(examined.value))
        return bool(examined.value == other.value)  # a search makes many such comparisons
    trace.budget.spend(3)
    is_reflexive = isinstance(examined, Sequence) or (
        isinstance(examined, Constant) and examined.value == examined.value
    )
    if isinstance(examined, Number):
        is_float = type(examined.value) is float
        is_reflexive = not is_float or truth(trace, binary(trace, operator.eq, left, left))
    if not is_reflexive and is_identical(trace, left, right):
        return True
    with trace.nesting.walk(left):
        return truth(trace, binary(trace, operator.eq, left, right))


def _is_plain_constant(variable: Variable) -> TypeGuard[Constant]:
    return type(variable) is Constant and type(variable.value) in (int, str)


def length(trace: Trace, sized: Variable) -> int:
    sized = trace.examine(sized)
    match sized:
        case Sequence():
            return len(trace.items_of(sized))
        case Mapping():
            return len(containers.layout_of(trace, sized).keys)
        case MappingView():
            return length(trace, sized.mapping)
        case GraphValue():
            return ndarrays.length(sized)
        case Tensor():
            result = trace.known(tensors.length(trace, sized))
        case Instance(value=members) if is_one_of(sized.cls.value, _SETS):
            assert sized.source is not None
            trace.assume.also(sized.source, LengthMatchGuard(len(members)))
            return len(members)
        case Instance() | NewInstance() | Class():
            result = trace.known(_call_special(trace, sized, "__len__"))
        case _:
            result = trace.known(fold(trace, len, sized))
    if type(result) is not int or not 0 <= result <= sys.maxsize:
        raise Unsupported("__len__ returns something other than a size")
    return result


def truth(trace: Trace, variable: Variable) -> bool:
    if isinstance(variable, Number):
        return trace.numbers.decide(variable)
    if isinstance(variable, External) and is_one_of(type(variable.value), (int, float, str)):
        # A number that is only tested may change without a miss.
        assert variable.source is not None
        trace.class_of(variable)
        return trace.assume.truth(variable.source, bool(variable.value))
    variable = trace.examine(variable)
    match variable:
        case Constant(value=types.NotImplementedType()):
            raise Unsupported("the truth of NotImplemented warns or raises")
        case Constant():
            return bool(variable.value)
        case Sequence() | Mapping() | MappingView():
            require_tuple_methods(trace, variable, "__bool__")
            return length(trace, variable) > 0
        case GraphValue():
            raise Unsupported("a branch depends on the contents of an array")
        case Tensor():
            raise Unsupported("a branch depends on the contents of a tensor")
        case Function() | Method():
            return True
    cls = trace.class_of(variable)
    if class_entry(trace, cls, "__bool__") is None:
        return class_entry(trace, cls, "__len__") is None or length(trace, variable) > 0
    result = trace.known(_call_special(trace, variable, "__bool__"))
    if type(result) is not bool:
        raise WouldRaise("__bool__ returns something other than a bool")
    return result


def is_identical(trace: Trace, left: Variable, right: Variable) -> bool:
    for one, other in ((left, right), (right, left)):
        if one is NONE and not isinstance(other, External | Constant):
            return False
        # One variable stands for a size, however often the function has computed it.
        is_size = isinstance(one, Number) and type(one.value) is int
        if is_size and other is not NONE and trace.class_of(other).value is int:
            raise RunsPlain("`is` compares two ints, of which one varies")
    if left is right:
        return True
    if left.source is not None and right.source is not None:
        test = BinaryExprNode(left.source, right.source, "is")
        return trace.assume.truth(test, test.eval(trace.frame))
    if _is_new_object(left) or _is_new_object(right):
        return False
    if trace.class_of(left).value is not trace.class_of(right).value:
        return False
    left, right = trace.examine(left), trace.examine(right)
    if isinstance(left, Constant | Class) and isinstance(right, Constant | Class):
        is_unique = isinstance(left.value, _UNIQUE_TYPES)
        if is_unique or left.value != right.value == right.value:
            return left.value is right.value
    # A break would hand over equal values, and lose which of them are one object.
    is_value = is_one_of(trace.class_of(left).value, (*SCALAR_TYPES, tuple))
    error = RunsPlain if is_value else Unsupported
    raise error(f"`is` compares {trace.describe(left)} with {trace.describe(right)}")


def _is_new_object(variable: Variable) -> bool:
    """Whether the function made this object, so that no other variable stands for it."""
    is_list = isinstance(variable, Sequence) and variable.is_list
    is_mutable = is_list or isinstance(variable, Mapping | NewInstance | Function)
    return is_mutable and variable.source is None
