"""The `"paddle_static"` backend: a run of Paddle statements as one static program.

A run becomes three parts. The arithmetic on sizes comes first, in Python, and then the program.
Views that leave the run are taken last, in dygraph mode, because a program would give copies.
"""

import functools
import operator
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from guardcache._ops.lowering import NotLoweredError
from guardcache._support.quiet import quietly
from guardcache.backends._offload.effects import why_not_pure
from guardcache.backends.eager import compile_function
from guardcache.frameworks.capture import CALL_LAYER
from guardcache.frameworks.loading import import_part
from guardcache.sir import Graph, MetaInfo, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import Control, all_statements, map_symbols, meta_of

_calls, _runtime = import_part("paddle", "calls"), import_part("paddle", "runtime")
_CAPTURE = import_part("paddle", "capture").CAPTURE
# Static mode takes a tensor in the place of each integer of these.
_TAKE_SIZES = "arange broadcast_to empty expand getitem ones rand randn reshape tile zeros"
_SCALINGS = (operator.add, operator.sub, operator.mul, operator.truediv)
_FULL = Op.of_function(paddle.full)
_UPDATES_STATISTICS = "pd_op.batch_norm_"
_FOLDER = os.path.dirname(paddle.__file__) + os.sep


def why_not_compiled(statements: Sequence[Statement]) -> dict[Statement, str]:
    """Try each statement by itself."""
    reasons = {}
    for each in statements:
        try:
            quietly(_try, each)
        except Exception as error:
            reasons[each] = _first_line(error)
    return reasons


def _try(statement: Statement) -> None:
    if statement.blocks and (reason := why_not_pure(statement)):
        raise NotLoweredError(reason)
    for op in (each.op for each in all_statements([statement]) if not each.blocks):
        if op is CALL_LAYER:
            raise NotLoweredError("the layer could not be opened")
        is_member = op.method or op.attribute
        if not (is_member or _calls.is_python_operator(op) or _CAPTURE.function_name(op.function)):
            raise NotLoweredError("it is no operator of Paddle")  # and may run the user's code
    with _runtime.building() as builder:
        _Writer(builder).write(statement)


def is_own_warning(statement: Statement) -> bool:
    """Each batch norm warns in training mode, which would cut a model into dozens of programs."""
    is_warning = any(each is warnings.warn for each in statement.args[:1])
    return is_warning and bool(statement.location and statement.location.file.startswith(_FOLDER))


def back_up(tensors: Sequence[Any]) -> Callable[[], None]:
    """Only running statistics are written to, and those record no gradients."""
    copies = [tensor.clone() for tensor in tensors]

    def undo() -> None:
        for tensor, saved in zip(tensors, copies, strict=True):
            paddle.assign(saved, tensor)

    return undo


def compile_program(graph: Graph, values: Sequence[Any]) -> Callable[..., Any]:
    numbers = [each for each in graph.statements if each.kind is StatementKind.SYMBOLIC]
    others = [each for each in graph.statements if each.kind is not StatementKind.SYMBOLIC]
    views = _views_among(others, graph.outputs)
    known = {*graph.inputs, *(s for each in (*numbers, *views) for s in each.outputs)}
    wanted = [*graph.outputs, *(symbol for each in views for symbol in each.inputs)]
    results = tuple(dict.fromkeys(symbol for symbol in wanted if symbol not in known))
    if not results:
        raise NotLoweredError("it computes no new tensor")

    def build() -> tuple[_Writer, Callable[..., Any]]:
        with _runtime.building() as builder:
            writer = _Writer(builder)
            for each in others:
                writer.write(each)
            return writer, builder.finish([writer.values[symbol] for symbol in results])

    try:
        writer, run = quietly(build)
    except Exception as error:
        raise NotLoweredError(_first_line(error)) from None
    flags, process = [not meta_of(symbol).requires_grad for symbol in writer.fed], os.getpid()

    def run_checked(tensors: list[Any]) -> Any:
        if [tensor.stop_gradient for tensor in tensors] != flags:
            raise NotLoweredError("`stop_gradient` of an input was changed in place")
        if os.getpid() != process:
            raise NotLoweredError("a forked process lacks the threads of Paddle's executor")
        return run(tensors)

    op, kind = Op("program", run_checked), StatementKind.PYTHON
    call = Statement(op, (writer.fed,), {}, results, kind=kind, unpacks=True)
    return compile_function(graph.inputs, [*numbers, *writer.feeds, call, *views], graph.outputs)


def _views_among(statements: list[Statement], outputs: Sequence[Symbol]) -> list[Statement]:
    """Those that lead to an output and may give a view of an operand, or that very tensor."""
    wanted, views = set(outputs), []
    for each in reversed(statements):
        if each.aliases and not each.blocks and wanted.intersection(each.outputs):
            wanted.update(each.inputs)
            views.append(each)
    return views[::-1]


class _Writer:
    """Appends statements to a program, which gets an input for whatever they need from outside."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        self.values: dict[Any, Any] = {}
        self.fed: list[Symbol] = []  # the tensors for the program's inputs
        self.feeds: list[Statement] = []  # which make tensors of numbers

    def write(self, statement: Statement) -> None:
        if not statement.outputs:
            raise NotLoweredError("it gives no new tensor")
        args, kwargs = map_symbols(
            (statement.args, dict(statement.kwargs)), lambda symbol: self._read(symbol, statement)
        )
        count = self._builder.count(_UPDATES_STATISTICS) if statement.mutates else None
        if isinstance(control := statement.op.function, Control):
            result = self._control(control, args)
        else:
            result = statement.op(*args, **kwargs)
        if count is not None and count == self._builder.count(_UPDATES_STATISTICS):
            raise NotLoweredError("it writes to a tensor")
        results = result if statement.unpacks else [result]
        for symbol, value in zip(statement.outputs, results, strict=True):
            if symbol.meta is None:
                raise NotLoweredError("it gives something other than tensors")
            self._builder.conform(value, symbol.meta)
            self.values[symbol] = value

    def _control(self, control: Control, args: Sequence[Any]) -> Any:
        head, carried, captured = control.split(args)

        def write(block: Graph, *inputs: Any) -> list[Any]:
            self.values.update(zip(block.inputs, (*inputs, *captured), strict=True))
            for each in block.statements:
                self.write(each)
            self._builder.refuse_draws()
            return [self.values[symbol] for symbol in block.outputs]

        def iterate(_: Any, *inputs: Any) -> list[Any]:
            results = write(control.blocks[0], *inputs)
            tests = [_truth(results.pop(0))] if control.has_test else []
            if steps:
                results.insert(0, inputs[0] + steps.step)
                tests.append(inputs[0] != steps[-1])
            return [functools.reduce(paddle.logical_and, tests), *results]

        if control.name == "if":
            arms = [functools.partial(write, block) for block in control.blocks]
            results = paddle.static.nn.cond(_truth(head[0]), *arms)
            return results if isinstance(results, list | tuple) else [results]
        # Paddle tests before each iteration, so the test is carried too, and is true at first.
        own = [paddle.full([], True, paddle.bool)]
        if steps := range(*head) if head else None:
            own.append(paddle.full([], steps.start, paddle.int64))
        results = paddle.static.nn.while_loop(lambda test, *_: test, iterate, [*own, *carried])
        return results[len(own) :]

    def _read(self, symbol: Symbol, statement: Statement) -> Any:
        if symbol not in self.values:  # the index of a loop in the program is there
            if symbol.meta is not None and symbol.meta.kind is ValueKind.NUMBER:
                return self._number(symbol, statement)
            self.values[symbol] = self._input(symbol)
        return self.values[symbol]

    def _input(self, symbol: Symbol) -> Any:
        if symbol.meta is None or symbol.meta.kind is not ValueKind.TENSOR:
            raise NotLoweredError("it takes something other than tensors and numbers")
        self.fed.append(symbol)
        return self._builder.input(symbol.meta)

    def _number(self, symbol: Symbol, statement: Statement) -> Any:
        result = meta_of(statement.outputs[0])
        if statement.op.function in _SCALINGS and result.dtype in (paddle.float32, paddle.float64):
            dtype = result.dtype
        elif meta_of(symbol).value is not None and _takes_sizes(statement):
            dtype = paddle.int64
        else:
            raise NotLoweredError("it takes a number that varies")
        if (symbol, dtype) not in self.values:
            meta = MetaInfo((), dtype, paddle.get_device(), kind=ValueKind.TENSOR)
            tensor = Symbol("number", meta)
            args: tuple[Any, ...] = ([], symbol, dtype)
            self.feeds.append(Statement(_FULL, args, {}, (tensor,), kind=StatementKind.PYTHON))
            self.values[symbol, dtype] = self._input(tensor)
        return self.values[symbol, dtype]


def _truth(value: Any) -> Any:
    if value.dtype != paddle.bool:  # dygraph mode takes a negative number for false
        raise NotLoweredError("it tests a tensor that is not boolean")
    return value.reshape([]) if value.ndim else value


def _takes_sizes(statement: Statement) -> bool:
    return statement.op.name.rpartition(".")[2] in _TAKE_SIZES.split()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
