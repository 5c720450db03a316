"""`sum`, `min`, `max`, `any` and `all` of many items, as a loop that can get a block.

A generator expression is run with an accumulator in the place of its `yield`. If its loop turns out
to get no block, the translation starts again, and the builtin's ordinary rule draws the items.
"""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import containers, loops
from guardcache._executor.python.generators import Generator
from guardcache._executor.python.opcodes import opcode
from guardcache._executor.python.operators import binary
from guardcache._executor.state.budget import StartAgain
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    External,
    Function,
    GraphValue,
    Iterator,
    Variable,
)
from guardcache._inspect.bytecode import Instruction, Steps
from guardcache._inspect.flow import Flow
from guardcache._inspect.lookup import is_one_of
from guardcache.sir.internal import meta_of

_ITEMS, _TOTAL = ".0", ".total"  # locals of the generator
_NOTHING = Constant(object())  # the total of `min` and `max` before the first item
_EACH_ITEM = (item for item in ()).gi_code  # type: ignore[attr-defined,var-annotated]


@CALLS.register_for(Constant)
def _accumulate(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    assert isinstance(callee, Constant)
    function = callee.value
    if not (trace.needs.takes_blocks and is_one_of(function, (sum, min, max, any, all))):
        return None
    if kwargs or not 1 <= len(args) <= 1 + (function is sum):
        return None
    generator = _generator_for(trace, args[0])
    if generator is None:
        return None
    frame, is_test = generator.frame, function in (any, all)
    site = frame.function.code, min(frame.flow.loops)
    # From 3.15 on, the generator makes its own iterator, before it first waits.
    span = loops.span_of(frame.stack[0] if frame.stack else frame.locals[_ITEMS])
    if span is None or site in trace.budget.unrolled:
        return None
    try:
        if not is_test and len(frame.flow.loops) == 1 and loops.is_short(span):
            return None
        first = Constant(function(())) if function is sum or is_test else _NOTHING
        frame.locals[_TOTAL] = args[1] if len(args) > 1 else first
        frame.instructions = _without_yield(frame.instructions, function)
        frame.own_flow = Flow(frame.instructions)
        total = generator.advance(NONE)
        if total is _NOTHING:
            raise Unsupported("there are no items")
    except Unsupported as error:
        trace.budget.unrolled[site] = str(error)
        raise StartAgain from None
    return total


def _generator_for(trace: Trace, iterable: Variable) -> Generator | None:
    """One that nothing else holds, as it will be of no further use."""
    caller = trace.frames[-1]
    if isinstance(iterable, Generator):
        maker, position = iterable.made_at
        between = {each.op for each in caller.instructions[position + 1 : caller.position]}
        is_new = maker == id(caller) and position < caller.position and not caller.waiting_rules
        is_expression = iterable.frame.function.code.co_name == _EACH_ITEM.co_name
        is_own = is_new and between <= {"LOAD_CONST", "LOAD_FAST"} and iterable not in caller.stack
        return iterable if is_own and is_expression and not iterable.is_started else None
    if not isinstance(iterable, Iterator):
        may_be_array = isinstance(iterable, External | GraphValue)
        if not may_be_array or trace.class_of(iterable).value is not np.ndarray:
            return None
        iterable = containers.iter_of(trace, iterable)
    if loops.span_of(iterable) is None:
        return None
    code = _each_item_at(*trace.location())
    generator = trace.inline(Function(code, caller.function.scope, []), {_ITEMS: iterable})
    assert isinstance(generator, Generator)
    return generator


@functools.lru_cache(maxsize=256)
def _each_item_at(file: str, line: int) -> types.CodeType:
    code: types.CodeType = _EACH_ITEM.replace(co_filename=file, co_firstlineno=line)
    return code


def _without_yield(instructions: tuple[Instruction, ...], function: Any) -> tuple[Instruction, ...]:
    """Replace the three steps that yield an item, and the `None` that is returned at the end."""
    ops = [each.op for each in instructions]
    at = ops.index("YIELD_VALUE", ops.index("FOR_ITER"))
    body: Steps = [("LOAD_FAST", _TOTAL), ("COMBINE", function), ("STORE_FAST", _TOTAL)]
    if function in (any, all):
        test = "JUMP_IF_TRUE" if function is any else "JUMP_IF_FALSE"
        body = [(test, len(ops)), ("JUMP", at + 2), ("JUMP", at + 3)]
    steps = dict(enumerate(body, at))
    steps |= {at - 1: ("LOAD_FAST", _TOTAL) for at, op in enumerate(ops) if op == "RETURN_VALUE"}
    steps |= dict(enumerate([("LOAD_CONST", function is any), ("RETURN_VALUE", None)], len(ops)))
    result = [*instructions, instructions[at], instructions[at]]
    for position, (op, arg) in steps.items():
        result[position] = result[position]._replace(op=op, arg=arg)
    return tuple(result)


@opcode
def combine(trace: Trace, frame: SymbolicFrame, function: Callable[..., Any]) -> None:
    item, total = frame.pop_many(2)
    if function is not sum:
        frame.push(item if total is _NOTHING else trace.call(Constant(function), total, item))
    elif sys.version_info >= (3, 12) and _may_be_python_float(trace, item):
        raise Unsupported("`sum` makes up for the rounding of Python floats")
    else:
        frame.push(binary(trace, operator.add, total, item))


def _may_be_python_float(trace: Trace, item: Variable) -> bool:
    if not (isinstance(item, GraphValue) and item.symbol):
        return is_one_of(trace.class_of(item).value, (float, complex))
    meta = meta_of(item.symbol)
    return any(each.python_type in (float, complex) for each in meta.alternatives or [meta])
