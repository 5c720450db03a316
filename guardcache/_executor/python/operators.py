"""Python's operators, and its notions of truth, length and identity."""

import functools
import operator
import re
import sys
import types
from collections.abc import Callable
from typing import Any, TypeGuard

from guardcache._executor.arrays import ndarrays, tensors
from guardcache._executor.errors import RunsPlain, Unsupported, WouldRaise
from guardcache._executor.python import arithmetic, containers
from guardcache._executor.python.attributes import load_attribute, special_method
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
    Iterator,
    Mapping,
    MappingView,
    Method,
    NewBuiltin,
    NewInstance,
    Number,
    Record,
    Sequence,
    Tensor,
    Variable,
    is_same,
)
from guardcache._inspect.lookup import builtin_base, is_one_of
from guardcache.core import BinaryExprNode
from guardcache.sir import Symbol
from guardcache.sir.internal import is_array, meta_of

Operator = Callable[..., Any]
_UNIQUE_TYPES = (types.NoneType, types.EllipsisType, types.NotImplementedType, bool, type)
_EQUALITIES = (operator.eq, operator.ne)
_MAX_JOINED = 16  # comparisons that the graph makes all at once
_UNIONS = (operator.or_, operator.ior)
_OBJECTS = (Instance, NewInstance, Class, Function, MappingView)
_GENERIC = (tuple, list, dict, set, frozenset, type)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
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
    if isinstance(left, _OBJECTS) or isinstance(right, _OBJECTS):
        return _object_operator(trace, function, left, right)
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return tensors.apply(trace, function, left, right)
    if function in _EQUALITIES and (answer := _compare_containers(trace, left, right)) is not None:
        return Constant(answer == (function is operator.eq))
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


def _compare_containers(trace: Trace, left: Variable, right: Variable) -> bool | None:
    """Whether two dicts are equal, or a container and a scalar. None for other operands."""
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        first, second = (containers.entries_of(trace, each) for each in (left, right))
        return first.keys() == second.keys() and all(
            equals(trace, content, second[key]) for key, content in first.items()
        )
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Sequence | Mapping) and isinstance(other, Constant | Number):
            require_tuple_methods(trace, one, "__eq__", "__ne__")
            return False if type(other.value) in SCALAR_TYPES else None
    return None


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
            pairs = [*zip(first, second, strict=False)] if is_as_long or not left.is_list else []
            if is_as_long and (equal := _join_equalities(trace, operator.and_, pairs)):
                return equal if function is operator.eq else unary(trace, operator.not_, equal)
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
    if (
        function in _UNIONS
        and left is not right
        and all(_joins_union(trace, each) for each in (left, right))
    ):
        return NewBuiltin(Constant(types.UnionType), maker=operator.or_, args=[left, right])
    attempts = [(left, name, right)] if name in _IN_PLACE else []
    name = name[1:] if attempts else name
    direct, mirrored = (left, name, right), (right, _MIRRORED.get(name, f"r{name}"), left)
    first, second = classes
    if first.value is second.value:
        attempts += [direct, mirrored] if name in _MIRRORED else [direct]
    elif not is_subclass(trace, second, first):
        attempts += [direct, mirrored]
    elif name in _MIRRORED:
        attempts += [mirrored, direct]
    else:
        own, inherited = (class_entry(trace, cls, f"__{mirrored[1]}__") for cls in (second, first))
        is_same = own is None or (inherited is not None and is_identical(trace, own, inherited))
        attempts += [direct, mirrored] if is_same else [mirrored, direct]
    for owner, stem, other in attempts:
        if _knows_only_builtins(trace, owner, stem, other):
            continue
        if method := special_method(trace, owner, f"__{stem}__"):
            result = trace.call(method, other)
            if not is_identical(trace, result, Constant(NotImplemented)):
                return result
    if function in _EQUALITIES:
        return Constant(is_identical(trace, left, right) == (function is operator.eq))
    operands = f"{trace.describe(left)} and {trace.describe(right)}"
    raise Unsupported(f"the operator `{name}` is applied to {operands}")


def _joins_union(trace: Trace, operand: Variable) -> bool:
    cls = trace.class_of(operand)
    return (
        operand is NONE
        or is_one_of(cls.value, (types.UnionType, types.GenericAlias))
        or all(inherits(trace, cls, name, type) for name in ("__or__", "__ror__"))
    )


def _knows_only_builtins(trace: Trace, owner: Variable, stem: str, other: Variable) -> bool:
    """Whether a built-in value leaves the operator to an object of a class that it cannot know."""
    is_container = isinstance(owner, Sequence | Mapping) and stem in _MIRRORED
    cls = trace.class_of(owner)
    return (
        isinstance(cls, Constant)
        and (is_container or (cls.value in SCALAR_TYPES and stem != "mod"))
        and is_one_of(builtin_base(trace.class_of(other).value), (object, type, types.FunctionType))
    )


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
            content = containers.dict_get(trace, container, key)
            return containers.require_entry(trace, container, key, content)
        case Class() if not class_entry(trace, trace.class_of(container), "__getitem__"):
            return trace.call(load_attribute(trace, container, "__class_getitem__"), key)
        case Instance() | NewInstance() | Class():
            return _call_special(trace, container, "__getitem__", key)
        case Constant(value=re.Match()):
            return _call_special(trace, container, "__getitem__", key)
        case Constant(value=cls) if is_one_of(cls, _GENERIC):
            alias = types.GenericAlias
            return NewBuiltin(Constant(alias), maker=alias, args=[container, key])
        case Constant(value=str() | bytes() | range()):
            return fold(trace, operator.getitem, container, key)
    raise Unsupported(f"{trace.describe(container)} is indexed")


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
            if not (trace.graph.is_in_block and is_same(trace.items_of(target)[at], content)):
                containers.change_list(trace, target, operator.setitem, at, content)


def delete_item(trace: Trace, container: Variable, key: Variable) -> None:
    container = trace.examine(container)
    if isinstance(container, Mapping):
        containers.require_entry(trace, container, key, containers.dict_pop(trace, container, key))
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
        case Instance() | NewInstance() | Class() if method := special_method(
            trace, container, "__contains__"
        ):
            return truth(trace, trace.call(method, item))
        case Instance() | NewInstance() | Iterator() | MappingView(part="values"):
            return any(equals(trace, each, item) for each in containers.iterate(trace, container))
        case Sequence():
            require_tuple_methods(trace, container, "__contains__")
            return any(equals(trace, each, item) for each in trace.items_of(container))
    return truth(trace, fold(trace, operator.contains, container, item))


def contains_scalar(trace: Trace, container: Variable, item: Variable) -> Variable | None:
    """`item in container` as a value of the graph, for a scalar and a few numbers."""
    container = trace.examine(container)
    if type(item) is not GraphValue or not isinstance(container, Sequence):
        return None
    require_tuple_methods(trace, container, "__contains__")
    return _join_equalities(trace, operator.or_, [(n, item) for n in trace.items_of(container)])


def _join_equalities(
    trace: Trace, join: Operator, pairs: list[tuple[Variable, Variable]]
) -> Variable | None:
    """None unless the graph has to compare them, and no pair could be one and the same NaN."""
    is_short = trace.needs.takes_blocks and len(pairs) <= _MAX_JOINED
    if not (is_short and any(type(each) is GraphValue for pair in pairs for each in pair)):
        return None
    for pair in pairs:
        kinds = [_kinds_of_scalar(trace, each) for each in pair]
        if not all(kinds) or all("f" in each for each in kinds):
            return None
    tests = (trace.call(Constant(bool), binary(trace, operator.eq, *pair)) for pair in pairs)
    return functools.reduce(functools.partial(binary, trace, join), tests)


def _kinds_of_scalar(trace: Trace, variable: Variable) -> set[str]:
    """Those of its dtypes, with "f" only if it may be NaN. Empty unless it is a real number."""
    match trace.symbolic(variable):
        case GraphValue(symbol=Symbol() as symbol) if not is_array(symbol):
            kinds = {each.dtype.kind for each in meta_of(symbol).alternatives or [meta_of(symbol)]}
            return kinds if kinds <= set("biuf") else set()
        case Constant(value=value) if is_one_of(type(value), (bool, int, float)):
            return {"i" if value == value else "f"}
        case Number(value=value):
            return {"f" if type(value) is float else "i"}
    return set()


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
            owner = "an array or a tensor" if trace.modes else "an array"
            raise Unsupported(f"a branch depends on the contents of {owner}")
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
    if isinstance(left, Class) and isinstance(right, Class):
        return left.value is right.value
    if left.source is not None and right.source is not None:
        test = BinaryExprNode(left.source, right.source, "is")
        return trace.assume.truth(test, test.eval(trace.frame))
    if _is_new_object(left) or _is_new_object(right):
        return False
    if trace.class_of(left).value is not trace.class_of(right).value:
        return False
    left, right = trace.examine(left), trace.examine(right)
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        are_same = tensors.are_same(trace, left, right)
        if are_same is not None:
            return are_same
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
    if isinstance(variable, Sequence) and not variable.is_list and variable.source is None:
        return any(map(_is_new_and_mutable, variable.items or ()))
    return _is_new_and_mutable(variable)


def _is_new_and_mutable(variable: Variable) -> bool:
    is_list = isinstance(variable, Sequence) and variable.is_list
    is_mutable = is_list or isinstance(variable, Mapping | NewInstance | Function | Iterator)
    return is_mutable and variable.source is None
