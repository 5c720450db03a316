"""The state of one function that is being interpreted."""

from dataclasses import dataclass

from guardcache._executor.state.variables import NULL, Function, Variable
from guardcache._inspect.bytecode import ITERATOR_SLOTS, Instruction, decode
from guardcache.sir import Location


@dataclass(eq=False)
class Handling(Variable):
    """Lies on the stack while a handler runs, where CPython keeps the exception before this one."""

    exception: Variable


class SymbolicFrame:
    def __init__(self, function: Function, arguments: dict[str, Variable]) -> None:
        self.function = function
        self.instructions = decode(function.code)
        cells = zip(function.code.co_freevars, function.closure, strict=True)
        self.locals = arguments | dict(cells)
        self.stack: list[Variable] = []
        self.position = 0  # of the instruction that is running
        self.caller: Location | None = None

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
    def callee(self) -> Variable | None:
        """What the instruction is about to call, if it is a call."""
        op, arg = self.instruction[:2]
        if op == "PUSH_NULL" and self.instructions[self.position + 1].op == "CALL_UNPACKED":
            operands = 1
        elif op == "CALL_UNPACKED":
            operands = 2
        elif op == "CALL_KW":
            operands = arg + 1
        elif op == "CALL" and self.instructions[self.position + 1].real is not None:
            operands = arg[0]
        else:
            return None
        return next(each for each in self.stack[-operands - 2 :] if each is not NULL)

    def location(self) -> Location:
        code, names = self.function.code, self.function.scope.function.__globals__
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
