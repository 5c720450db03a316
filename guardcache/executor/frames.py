"""The state of one function that is being interpreted."""

from guardcache.executor.bytecode import Instruction, decode
from guardcache.executor.variables import Function, Variable
from guardcache.sir import Location


class SymbolicFrame:
    def __init__(self, function: Function, arguments: dict[str, Variable]) -> None:
        self.function = function
        self.instructions = decode(function.code)
        self.locals = arguments | dict(
            zip(function.code.co_freevars, function.closure, strict=True)
        )
        self.stack: list[Variable] = []
        self.position = 0  # of the instruction that is running
        self.caller: Location | None = None

    @property
    def instruction(self) -> Instruction:
        return self.instructions[self.position]

    def location(self) -> Location:
        code, namespace = self.function.code, self.function.home.function.__globals__
        return Location(
            code.co_filename, self.instruction.line, code.co_name, namespace, self.caller
        )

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
