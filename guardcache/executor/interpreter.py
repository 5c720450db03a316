"""The loop that runs instructions on variables."""

import collections.abc
import inspect

from guardcache.core import FunctionExprNode, LocalVarExprNode
from guardcache.executor import calls
from guardcache.executor.errors import Unsupported
from guardcache.executor.frames import SymbolicFrame
from guardcache.executor.opcodes import HANDLERS
from guardcache.executor.trace import Trace
from guardcache.executor.variables import NONE, Function, Iterator, Variable

MAX_CALL_DEPTH = 48

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_CONSTRUCTS = {
    "BEFORE_WITH": "a with block",
    "BUILD_SET": "a new set",
    "IMPORT_NAME": "an import",
    "LOAD_BUILD_CLASS": "a class definition",
    "GET_YIELD_FROM_ITER": "yield from",
}


class Interpreter(Trace):
    """Interprets one call of the decorated function.

    When it gives up, `frames` stays as it was: each frame is at its failed instruction, with the
    stack that it had before that instruction.
    """

    def run(self) -> object:
        """Return the function's result as an argument of a statement."""
        code = self.code
        if code.co_flags & (inspect.CO_GENERATOR | _ASYNCHRONOUS):
            raise Unsupported("the function is a generator or a coroutine")
        arguments: dict[str, Variable] = {
            name: self.external(LocalVarExprNode(name), value)
            for name, value in zip(code.co_varnames, self.frame.arguments, strict=False)
        }
        root = SymbolicFrame(self.function_at(FunctionExprNode(), self.function), arguments)
        result = self._resume(root)
        self.frames.append(root)  # what is built for the result belongs to the return statement
        return self.graph.argument(result)

    def call(self, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        return calls.call(self, callee, args, kwargs)

    def inline(self, function: Function, arguments: dict[str, Variable]) -> Variable:
        if function.code.co_flags & _ASYNCHRONOUS:
            raise Unsupported("a coroutine is called")
        frame = SymbolicFrame(function, arguments)
        if function.code.co_flags & inspect.CO_GENERATOR:
            return Iterator(self._generate(frame))
        return self._resume(frame)

    def _generate(self, frame: SymbolicFrame) -> collections.abc.Iterator[Variable]:
        while True:
            value = self._resume(frame)
            if frame.instruction.op == "RETURN_VALUE":
                return
            yield value
            frame.push(NONE)
            frame.position += 1

    def _resume(self, frame: SymbolicFrame) -> Variable:
        """Run a frame until it returns or yields, and return that value."""
        if len(self.frames) >= MAX_CALL_DEPTH:
            raise Unsupported("calls are nested too deeply to inline")
        frame.caller = self.graph.location()
        self.frames.append(frame)
        while True:
            op, arg, _, is_protected = frame.instructions[frame.position]
            if op == "RETURN_VALUE" or (op == "YIELD_VALUE" and not is_protected):
                self.frames.pop()
                return frame.pop()
            handler = HANDLERS.get(op)
            if handler is None:
                raise Unsupported(f"there is no rule for {_CONSTRUCTS.get(op, op)}")
            self.spend(1)
            stack = frame.stack.copy()
            try:
                target = handler(self, frame, arg)
            except Unsupported:
                frame.stack = stack
                raise
            frame.position = frame.position + 1 if target is None else target
