"""The loop that runs instructions on variables."""

import collections.abc
import functools
import inspect
import operator

from guardcache._executor.arrays import tensor_inputs
from guardcache._executor.errors import CannotRebuild, TooLong, Unsupported, WouldRaise
from guardcache._executor.python import accumulation, calls  # noqa: F401 (it has rules)
from guardcache._executor.python.blocks import site_of
from guardcache._executor.python.branches import capture_test
from guardcache._executor.python.exceptions import enter_handler
from guardcache._executor.python.generators import Generator
from guardcache._executor.python.loops import capture_loop
from guardcache._executor.python.opcodes import HANDLERS
from guardcache._executor.python.operators import truth
from guardcache._executor.python.real_frames import LeftByBreak, refuse_breakpoints
from guardcache._executor.python.recovery import find_recovery
from guardcache._executor.python.resume import Point
from guardcache._executor.state.budget import Budget, Loop, will_end
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.graph_builder import MAX_STATEMENTS
from guardcache._executor.state.nesting import require_stack
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NULL,
    External,
    Function,
    GraphValue,
    Iterator,
    OuterCell,
    Tensor,
    Variable,
)
from guardcache._inspect.lookup import ABSENT, find_in_mro, is_one_of
from guardcache.backends.needs import Needs
from guardcache.core import (
    ExprNodeBase,
    Frame,
    FunctionExprNode,
    LocalVarExprNode,
    StoredAttributeExprNode,
)

MAX_CALL_DEPTH = 48
LOOP_STATEMENTS = 1_000  # what a loop over a range may emit, unless it has to be captured
MAX_ITERATIONS = 7_500

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_PLAIN: list[collections.abc.Iterable[object]] = [range(0), (), [], {}, {}.items(), {}.values()]
_PLAIN += [collections.OrderedDict(), reversed([]), "", "\u0100"]
_INERT_ITERATORS = [type(iter(each)) for each in _PLAIN]
_TESTS = ("JUMP_IF_TRUE", "JUMP_IF_FALSE", "NOT")
_CONSTRUCTS = {
    "LOAD_BUILD_CLASS": "a class definition",
    "CHECK_EG_MATCH": "except*",
}


class Stopped(Exception):
    """The interpreter has come to where it was asked to stop."""


class Interpreter(Trace):
    """Interprets one call, from its start or from a point after a graph break.

    Time counts the real instructions of the frames that can be resumed. Giving up leaves the state
    half changed, so a graph break goes back to the start and stops at a time that this run noted.
    """

    def __init__(
        self,
        frame: Frame,
        dynamism: Dynamism,
        budget: Budget,
        needs: Needs,
        start: Point | None,
        fullgraph: bool,
    ) -> None:
        super().__init__(frame, dynamism, budget, needs)
        self.root = self._first_frame(start)
        self.root.is_resumable = True
        self.code = self.root.function.code
        self.time = 0
        self.instructions_run = 0
        self.time_outside_loops = self.time_in_root = 0  # the latest
        self.statements_outside_loops = 0  # at that time
        self.made_at: dict[Variable, int] = {}
        self.generators: dict[Generator, int] = {}  # with the time at which each was made
        self.intact_at = 0  # the time of an instruction that failed before it changed anything
        self._stop_time: int | None = None
        self._is_part = start is not None
        self._operands = frozenset(self.root.stack)  # that the break left
        closable = list(filter(self._may_clean_up, self.root.stack))
        self.graph.find_recovery = functools.partial(find_recovery, self.generators, closable)
        # By iterator: a comprehension may advance one that its caller made.
        self._loops: dict[Variable, Loop] = {}
        self._loop_statements = MAX_STATEMENTS if fullgraph else LOOP_STATEMENTS
        self._heeds_breakpoints = not fullgraph  # where giving up would be an error

    def _first_frame(self, start: Point | None) -> SymbolicFrame:
        function = self.function_at(FunctionExprNode(), self.function, self.code)
        arguments: dict[str, Variable] = {
            name: self.external(LocalVarExprNode(name), value)
            for name, value in zip(self.code.co_varnames, self.frame.arguments, strict=False)
        }
        if start is None:
            return SymbolicFrame(function, arguments)
        for name in start.cells:
            source = LocalVarExprNode(name)
            content = StoredAttributeExprNode(source, "cell_contents")
            arguments[name] = OuterCell(self.frame.locals[name], content, source=source)
        stack = [arguments.pop(name) for name in start.parameters[: len(start.stack)]]
        closure = [arguments[name] for name in start.code.co_freevars]
        frame = SymbolicFrame(Function(start.code, function.scope, closure), arguments)
        frame.stack = [NULL if null else v for v, null in zip(stack, start.stack, strict=True)]
        frame.position = start.position
        return frame

    def run(self) -> object:
        """Return the function's result as an argument of a statement."""
        if self.code.co_flags & (inspect.CO_GENERATOR | _ASYNCHRONOUS):
            raise Unsupported("the function is a generator or a coroutine")
        result = self._resume(self.root)
        self.frames.append(self.root)  # what is built for the result belongs to the return
        self.graph.is_handing_over = True
        argument = self.graph.argument(result)
        try:
            self.require_no_closing()
        except CannotRebuild as error:
            self.time = error.time
            raise
        return argument

    def run_until(self, time: int) -> None:
        self._stop_time = time
        try:
            self._resume(self.root)
        except Stopped:
            return
        raise AssertionError("the same call was interpreted in two ways")

    def require_no_closing(self) -> None:
        """Only a real generator runs its `finally` at the moment when it is dropped."""
        for generator, time in self.generators.items():
            if generator.needs_closing and not generator.exists_at_run_time:
                raise CannotRebuild(time, "a generator is left waiting inside a try or with block")

    def call(self, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        self.budget.spend(1)
        frame = self.frames[-1]
        frame.waiting_rules += 1
        try:
            return calls.call(self, callee, args, kwargs)
        finally:
            frame.waiting_rules -= 1

    def tail_call(self, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        self.budget.spend(1)
        return calls.call(self, callee, args, kwargs)

    def examine_for_framework(self, source: ExprNodeBase, value: object) -> Variable | None:
        return tensor_inputs.classify(self, source, value)

    def inline(self, function: Function, arguments: dict[str, Variable]) -> Variable:
        if function.code.co_flags & _ASYNCHRONOUS:
            raise Unsupported("a coroutine is called")
        frame, caller = SymbolicFrame(function, arguments), self.frames[-1]
        is_generator = function.code.co_flags & inspect.CO_GENERATOR
        frame.is_resumable = caller.is_resumable and caller.waits_for_call and not is_generator
        frame.called_at = self.time
        result = self._resume(frame)
        if is_generator:
            result = Generator(self, frame, self._resume)
            self.generators[result] = self.time
        return result

    def execute(self, frame: SymbolicFrame) -> None:
        """Run the frame's next instruction."""
        instruction = frame.instructions[frame.position]
        handler = HANDLERS.get(instruction.op)
        if handler is None:
            construct = _CONSTRUCTS.get(instruction.op, instruction.op)
            raise Unsupported(f"there is no rule for {construct}")
        self.budget.spend(1)
        self.instructions_run += 1
        target = handler(self, frame, instruction.arg)
        frame.position = frame.position + 1 if target is None else target

    def _resume(self, frame: SymbolicFrame) -> Variable:
        """Run a frame until it returns or yields, and return that value."""
        if len(self.frames) >= MAX_CALL_DEPTH:
            raise TooLong(f"calls are nested too deeply to inline: over {MAX_CALL_DEPTH}")
        require_stack()
        if self._heeds_breakpoints:
            refuse_breakpoints(frame.function.code)
        frame.caller = self.graph.location()
        self.frames.append(frame)
        while True:
            try:
                return self._run_instructions(frame)
            except WouldRaise as error:
                handler = frame.instruction.handler if self._is_part else None
                for dropped in (
                    frame.stack[handler.depth :] if handler and frame is self.root else ()
                ):
                    self._check_drop(dropped)
                if not enter_handler(self, frame, error):
                    raise

    def _run_instructions(self, frame: SymbolicFrame) -> Variable:
        is_called_in_loop = any(each.instruction.is_in_loop for each in self.frames[:-1])
        while True:
            instruction = frame.instructions[frame.position]
            if instruction.real is not None and frame.is_resumable and not self.graph.is_in_block:
                self._tick(frame, is_called_in_loop or instruction.is_in_loop)
            if instruction.op == "RETURN_VALUE" or instruction.op == "YIELD_VALUE":
                self.frames.pop()
                return frame.pop()
            self.step(frame)

    def step(self, frame: SymbolicFrame, may_begin_loop: bool = True) -> None:
        instruction = frame.instructions[frame.position]
        op, takes_blocks = instruction.op, self.needs.takes_blocks
        if instruction.is_in_loop and takes_blocks and may_begin_loop and capture_loop(self, frame):
            return
        if op == "FOR_ITER":
            self._count_iteration(frame)
        elif op in _TESTS and isinstance(frame.stack[-1], GraphValue | Tensor):
            if takes_blocks and capture_test(self, frame):
                return
            self._check_test(frame)
        elif self._is_part and frame is self.root:
            self._check_handed_over(frame)
        self.execute(frame)

    def _tick(self, frame: SymbolicFrame, is_in_loop: bool) -> None:
        for variable in frame.stack[-2:] if self._stop_time else ():
            self.made_at.setdefault(variable, self.time)
        self.time += 1
        if not is_in_loop:
            self.time_outside_loops = self.time
            self.statements_outside_loops = len(self.graph.statements)
        if frame is self.root:
            self.time_in_root = self.time
        if self.time == self._stop_time:
            raise Stopped

    def _check_handed_over(self, frame: SymbolicFrame) -> None:
        """Give up before an instruction that is better run for real on what a break left."""
        op, arg = frame.instruction[:2]
        if op == "POP_TOP":
            self._check_drop(frame.stack[-1])
        elif op in ("STORE_FAST", "DELETE_FAST"):
            self._check_drop(frame.locals.get(arg))
        elif op == "BUILD_STRING" and arg:
            self._check_join(frame.stack[-arg:])
        elif op == "FORMAT" or (op == "BINARY" and arg in (operator.add, operator.iadd)):
            self._check_join(frame.stack[-2:])

    def _check_join(self, operands: list[Variable]) -> None:
        """Text from a real instruction, such as a formatted loss, is likely new on every call."""
        for each in operands:
            if isinstance(each, External) and type(each.value) is str and each in self._operands:
                self.class_of(each)
                raise Unsupported("a string is joined from text that is made at run time")

    def _check_drop(self, variable: Variable | None) -> None:
        """Leave it to a real instruction to let go of an object that may clean up after itself.

        A part's arguments live until it ends, which is too late for a generator's `finally`.
        """
        if self._may_clean_up(variable):
            raise LeftByBreak("an object that may have a finalizer is dropped")

    def _may_clean_up(self, variable: Variable | None) -> bool:
        if not (isinstance(variable, External) and isinstance(variable.source, LocalVarExprNode)):
            return False
        cls = type(variable.value)
        if find_in_mro(cls, "__del__") is ABSENT and find_in_mro(cls, "__next__") is ABSENT:
            return False
        self.class_of(variable)
        return not is_one_of(cls, _INERT_ITERATORS)

    def _check_test(self, frame: SymbolicFrame) -> None:
        """Most breaks are at a branch on contents, and there the state is still whole."""
        if frame.instruction.real and frame.is_resumable and not self.graph.is_in_block:
            self.intact_at = self.time
        try:
            truth(self, frame.stack[-1])
        except Unsupported as error:
            if reason := self.budget.unrolled.get(site_of(frame)):
                raise Unsupported(f"{error}, and stays outside the graph: {reason}") from None
            raise

    def _spent(self) -> float:
        steps = self.budget.steps / self.budget.limit
        return max(len(self.graph.statements) / self._loop_statements, steps)

    def _start_loop(self, iterator: Iterator) -> None:
        """Note how long a loop over a range is, before it is unrolled."""
        if iterator.span and not iterator.span.item:
            bounds = iterator.span.bounds()
            if GraphValue in map(type, bounds):
                raise Unsupported(self._with_reason("a loop's length depends on contents"))
            values = range(*map(self.known, bounds))
            if values[MAX_ITERATIONS:]:
                raise TooLong(self._too_long(f"over {MAX_ITERATIONS} iterations"))
            if values:
                self._loops[iterator] = Loop(len(values), self._spent())

    def _too_long(self, limit: str) -> str:
        return self._with_reason(f"a loop is too long to unroll: {limit}")

    def _with_reason(self, problem: str) -> str:
        reasons = [
            self.budget.unrolled.get((frame.function.code, header))
            for frame in self.frames
            for header, loop in frame.flow.loops.items()
            if frame.position in loop.body
        ]
        why = next((f", and it stays outside the graph: {each}" for each in reasons if each), "")
        return problem + why

    def _count_iteration(self, frame: SymbolicFrame) -> None:
        if self._is_part and frame.iterator.source is not None:
            raise LeftByBreak("a loop goes on after a graph break")
        if isinstance(frame.iterator, Iterator) and not frame.iterator.taken:
            self._start_loop(frame.iterator)
        if loop := self._loops.get(frame.iterator):
            loop.started += 1
            stacks = (variable for each in self.frames for variable in each.stack)
            running = [self._loops[v] for v in dict.fromkeys(stacks) if v in self._loops]
            if not will_end(running, self._spent()):
                limits = f"{self._loop_statements} statements or {self.budget.limit} steps"
                raise TooLong(self._too_long(f"it would take over {limits}"))
