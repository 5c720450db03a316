"""One handler for each instruction of `bytecode.py`. A handler that jumps returns the target."""

from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import arithmetic, attributes, containers, operators, scopes
from guardcache._executor.python.attribute_stores import store_attribute
from guardcache._executor.python.keys import key_of
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NULL,
    Cell,
    Constant,
    Function,
    Iterator,
    Mapping,
    Range,
    Variable,
    literal,
    new_list,
    new_tuple,
)
from guardcache._inspect.bytecode import ITERATOR_SLOTS

Handler = Callable[[Trace, SymbolicFrame, Any], int | None]
HANDLERS: dict[str, Handler] = {}


def opcode(handler: Handler) -> Handler:
    HANDLERS[handler.__name__.upper().rstrip("_")] = handler
    return handler


# The stack


@opcode
def load_const(trace: Trace, frame: SymbolicFrame, value: object) -> None:
    frame.push(literal(value, is_shared=True))


@opcode
def push_null(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.push(NULL)


@opcode
def pop_top(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.pop()


@opcode
def copy(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    frame.push(frame.stack[-depth])


@opcode
def swap(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


# Names


@opcode
def load_fast(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    if name not in frame.locals:
        raise WouldRaise(f"`{name}` is read before it is assigned", UnboundLocalError)
    frame.push(frame.locals[name])


@opcode
def load_fast_and_clear(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    if name in frame.function.code.co_freevars:
        raise Unsupported(f"a comprehension reuses the name of the free variable `{name}`")
    frame.push(frame.locals.pop(name, NULL))


@opcode
def store_fast(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.locals[name] = frame.pop()
    if frame.locals[name] is NULL:
        del frame.locals[name]


@opcode
def delete_fast(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    if frame.locals.pop(name, None) is None:
        raise WouldRaise(f"`{name}` is deleted before it is assigned", UnboundLocalError)


@opcode
def load_global(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.push(scopes.load_global(trace, frame.function.scope, name))


@opcode
def store_global(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    scopes.store_global(trace, frame.function.scope, name, frame.pop())


@opcode
def make_cell(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.locals[name] = Cell(frame.locals.get(name))


@opcode
def load_deref(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.push(scopes.load_cell(trace, frame.locals[name]))


@opcode
def store_deref(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    scopes.store_cell(trace, frame.locals[name], frame.pop())


# Attributes, items and operators


@opcode
def load_attr(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    frame.push(attributes.load_attribute(trace, frame.pop(), name))


@opcode
def store_attr(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    content, owner = frame.pop_many(2)
    store_attribute(trace, owner, name, content)


@opcode
def delete_attr(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    store_attribute(trace, frame.pop(), name, DELETED)


@opcode
def store_subscr(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    content, container, key = frame.pop_many(3)
    operators.set_item(trace, container, key, content)


@opcode
def delete_subscr(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    operators.delete_item(trace, *frame.pop_many(2))


@opcode
def unary(trace: Trace, frame: SymbolicFrame, function: operators.Operator) -> None:
    frame.push(operators.unary(trace, function, frame.pop()))


@opcode
def binary(trace: Trace, frame: SymbolicFrame, function: operators.Operator) -> None:
    frame.push(operators.binary(trace, function, *frame.pop_many(2)))


@opcode
def not_(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.push(Constant(not operators.truth(trace, frame.pop())))


@opcode
def is_(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.push(Constant(operators.is_identical(trace, *frame.pop_many(2))))


@opcode
def contains(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    item, container = frame.pop_many(2)
    found = operators.contains_scalar(trace, container, item)
    frame.push(found or Constant(operators.contains(trace, container, item)))


# Control flow


@opcode
def jump(trace: Trace, frame: SymbolicFrame, target: int) -> int:
    return target


@opcode
def jump_if_true(trace: Trace, frame: SymbolicFrame, target: int) -> int | None:
    return target if operators.truth(trace, frame.pop()) else None


@opcode
def jump_if_false(trace: Trace, frame: SymbolicFrame, target: int) -> int | None:
    return None if operators.truth(trace, frame.pop()) else target


@opcode
def get_iter(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    iterable = frame.pop()
    rows = iterable if type(iterable) is Range else tensors.rows(trace, iterable)
    frame.push(containers.iterator_over(trace, rows))


@opcode
def for_iter(trace: Trace, frame: SymbolicFrame, target: int) -> int | None:
    iterator = frame.iterator
    if not isinstance(iterator, Iterator):
        raise Unsupported("a loop goes on after a graph break")
    item = iterator.take()
    if item is None:
        frame.pop_many(ITERATOR_SLOTS)
        return target
    frame.push(item)
    return None


# Functions


@opcode
def call(trace: Trace, frame: SymbolicFrame, shape: tuple[int, tuple[str, ...]]) -> None:
    count, names = shape
    keywords = dict(zip(names, frame.pop_many(len(names)), strict=True))
    callee, *args = (each for each in frame.pop_many(count - len(names) + 2) if each is not NULL)
    frame.push(trace.tail_call(callee, *args, **keywords))


@opcode
def call_kw(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    call(trace, frame, (count, trace.known(frame.pop())))


@opcode
def call_unpacked(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    callee, args, *kwargs = (each for each in frame.pop_many(4) if each is not NULL)
    positional = containers.unpack(trace, args)
    keywords = containers.entries_of(trace, containers.as_dict(trace, *kwargs)) if kwargs else {}
    if not all(type(name) is str for name in keywords):
        raise WouldRaise("a keyword is not a string")
    frame.push(trace.tail_call(callee, *positional, **keywords))


@opcode
def make_function(trace: Trace, frame: SymbolicFrame, part_names: list[str]) -> None:
    code = trace.known(frame.pop())
    parts = {name: frame.pop() for name in part_names}
    closure = containers.unpack(trace, parts["closure"]) if "closure" in parts else []
    scope = frame.function.scope
    function = Function(code, scope, closure, parts.get("defaults"), parts.get("kwdefaults"))
    if "annotate" in parts:
        function.members["__annotate__"] = parts["annotate"]
    if "annotations" in parts:
        flat = containers.unpack(trace, parts["annotations"])
        function.members["__annotations__"] = _new_dict(trace, flat[::2], flat[1::2])
    frame.push(function)


# Building and unpacking


@opcode
def build_tuple(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    frame.push(new_tuple(frame.pop_many(count)))


@opcode
def build_list(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    frame.push(new_list(frame.pop_many(count)))


@opcode
def list_to_tuple(trace: Trace, frame: SymbolicFrame, _: None) -> None:
    frame.push(new_tuple(containers.unpack(trace, frame.pop())))


@opcode
def list_append(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    item = frame.pop()
    containers.change_list(trace, containers.as_list(trace, frame.stack[-depth]), list.append, item)


@opcode
def list_extend(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    iterable = frame.pop()
    containers.extend_list(trace, containers.as_list(trace, frame.stack[-depth]), iterable)


@opcode
def build_set(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    frame.push(trace.call(Constant(set), new_tuple(frame.pop_many(count))))


@opcode
def set_add(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    item = frame.pop()
    trace.call(Constant(set.add), frame.stack[-depth], item)


@opcode
def set_update(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    iterable = frame.pop()
    trace.call(Constant(set.update), frame.stack[-depth], iterable)


def _new_dict(trace: Trace, keys: list[Variable], contents: list[Variable]) -> Mapping:
    return Mapping({key_of(trace, k): v for k, v in zip(keys, contents, strict=True)})


@opcode
def build_map(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    flat = frame.pop_many(2 * count)
    frame.push(_new_dict(trace, flat[::2], flat[1::2]))


@opcode
def build_const_key_map(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    keys = containers.unpack(trace, frame.pop())
    frame.push(_new_dict(trace, keys, frame.pop_many(count)))


@opcode
def map_add(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    key, content = frame.pop_many(2)
    containers.dict_set(trace, containers.as_dict(trace, frame.stack[-depth]), key, content)


@opcode
def dict_update(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    other = containers.as_dict(trace, frame.pop())
    containers.dict_update(trace, containers.as_dict(trace, frame.stack[-depth]), other)


@opcode
def dict_merge(trace: Trace, frame: SymbolicFrame, depth: int) -> None:
    frame.push(containers.as_dict(trace, frame.pop()))  # reading another mapping may run its code
    added, present = (
        containers.keys_of(trace, containers.as_dict(trace, frame.stack[at]))
        for at in (-1, -1 - depth)
    )
    if not set(added).isdisjoint(present):
        raise WouldRaise("a keyword is given twice")
    dict_update(trace, frame, depth)


@opcode
def build_slice(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    frame.push(arithmetic.build_slice(trace, frame.pop_many(count)))


@opcode
def format_(trace: Trace, frame: SymbolicFrame, convert: operators.Operator | None) -> None:
    value, specification = frame.pop_many(2)
    converted = trace.call(Constant(convert), value) if convert else value
    frame.push(trace.call(Constant(format), converted, specification))


@opcode
def build_string(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    parts = [trace.known(part) for part in frame.pop_many(count)]
    trace.budget.allocate(sum(map(len, parts)))
    frame.push(Constant("".join(parts)))


@opcode
def unpack_sequence(trace: Trace, frame: SymbolicFrame, count: int) -> None:
    packed = tensors.rows(trace, frame.pop())
    frame.stack += reversed(containers.unpack_exactly(trace, packed, count))


@opcode
def unpack_ex(trace: Trace, frame: SymbolicFrame, counts: tuple[int, int]) -> None:
    items = containers.unpack(trace, frame.pop())
    start, stop = counts[0], len(items) - counts[1]
    if stop < start:
        raise WouldRaise("there are too few values to unpack", ValueError)
    frame.stack += reversed([*items[:start], new_list(items[start:stop]), *items[stop:]])
