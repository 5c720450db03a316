"""The state of one function that is being interpreted."""

from dataclasses import dataclass
from typing import Any

from guardcache._executor.state.variables import Function, Variable
from guardcache._inspect.bytecode import ITERATOR_SLOTS, Instruction, decode
from guardcache._inspect.flow import Flow, flow_of
from guardcache.sir import Location


@dataclass(eq=False)
class Handling(Variable):
    """Lies on the stack while a handler runs, where CPython keeps the exception before this one."""

    exception: Variable


class SymbolicFrame:
    def __init__(self, function: Function, arguments: dict[str, Variable]) -> None:
        self.function = function
        self.instructions = decode(function.code)
        self.own_flow: Flow | None = None  # if the instructions have been rewritten
        cells = zip(function.code.co_freevars, function.closure, strict=True)
        self.locals = arguments | dict(cells)
        self.stack: list[Variable] = []
        self.position = 0  # of the instruction that is running
        self.caller: Location | None = None
        self.waiting_rules = 0  # that have made a call, and have more to do when it returns
        self.is_resumable = False  # whether real frames can take over from it and all its callers
        self.called_at = 0  # the time of the instruction that called it

    @property
    def flow(self) -> Flow:
        return self.own_flow or flow_of(self.function.code)

    @property
    def instruction(self) -> Instruction:
        return self.instructions[self.position]

    @property
    def handled(self) -> Variable | None:
        """The exception that the innermost running handler of this frame has caught."""
        return next((each.exception for each in self.stack[::-1] if type(each) is Handling), None)

    @property
    def iterator(self) -> Variable:
        """What FOR_ITER is about to advance."""
        return self.stack[-ITERATOR_SLOTS]

    @property
    def waits_for_call(self) -> bool:
        """Whether all that is left of its real instruction is to push the result of a call."""
        if self.waiting_rules or not self.instruction.op.startswith("CALL"):
            return False
        return self.instructions[self.position + 1].real is not None

    @property
    def namespace(self) -> dict[str, Any]:
        return self.function.scope.function.__globals__

    def location(self) -> Location:
        code, names = self.function.code, self.namespace
        return Location(code.co_filename, self.instruction.line, code.co_name, names, self.caller)

    def push(self, variable: Variable) -> None:
        self.stack.append(variable)

    def pop(self) -> Variable:
        return self.stack.pop()

    def pop_many(self, count: int) -> list[Variable]:
        """Pop `count` variables, and return them in the order in which they were pushed."""
        start = len(self.stack) - count
        popped = self.stack[start:]
        del self.stack[start:]
        return popped
