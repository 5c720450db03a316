"""Handlers for the instructions that make sets and delete attributes."""

from guardcache.executor import attributes
from guardcache.executor.frames import SymbolicFrame
from guardcache.executor.heap import DELETED
from guardcache.executor.opcodes import opcode
from guardcache.executor.trace import Trace
from guardcache.executor.variables import Constant, new_tuple


@opcode
def delete_attr(trace: Trace, frame: SymbolicFrame, name: str) -> None:
    attributes.store_attribute(trace, frame.pop(), name, DELETED)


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
