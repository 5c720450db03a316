"""Calls a backend of `torch.compile` as Dynamo would, and guards what it may then rely on."""

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._dynamo.backends import registry
from torch._dynamo.convert_frame import compile_lock
from torch._guards import TracingContext, tracing

from guardcache._support.settings import run_isolated
from guardcache.frameworks._torch import inference
from guardcache.frameworks._torch.capture import CAPTURE
from guardcache.frameworks._torch.fx_graph import GraphWriter, has_plain_constants
from guardcache.frameworks._torch.fx_inputs import Inputs, Placeholder, assume_modes
from guardcache.frameworks.capture import CALL_LAYER, CannotCaptureError
from guardcache.frameworks.extensions import RealCall
from guardcache.frameworks.modes import Modes, Setting, applied
from guardcache.sir import Graph, Op, Statement, Symbol, ValueKind
from guardcache.sir.internal import BUILD, current_compilation, is_unknown

Function = Callable[..., Any]

# They read or change what autograd knows of a tensor object, which a compiled graph does not keep.
_ON_OBJECTS = ("setattr", "requires_grad_", "detach_", "retain_grad", "grad", "share_memory_")
# On a float tensor, these take a tensor without axes exactly as they take a Python float.
_COMMUTATIVE = ("add", "mul")
_ARITHMETIC = (*_COMMUTATIVE, "sub", "truediv", "div", "iadd", "imul", "isub", "itruediv")


def look_up(name: str) -> Function:
    try:
        compiler: Function = registry.lookup_backend(name)
    except torch._dynamo.exc.InvalidBackend:
        known = ", ".join(map(repr, ["eager", "aot_eager", *registry.list_backends()]))
        raise ValueError(f"compiler must be {known} or a callable, not {name!r}") from None
    return compiler


def why_not_in_graph(statement: Statement) -> str | None:
    if statement.op is CALL_LAYER:
        return "it is a layer that could not be opened"
    if _short_name(statement) in _ON_OBJECTS:
        return "it concerns a tensor object, and not its contents"
    if any(s.meta and any(map(is_unknown, s.meta.shape)) for s in statement.outputs):
        return "the size of its result depends on data"
    if any(s.meta and s.meta.kind is ValueKind.NUMBER for s in statement.outputs):
        return "it reads a number out of a tensor"
    call = statement.op.function
    if isinstance(call, RealCall) and call.compiles_as is None:
        return "it runs Python code that was not translated"
    if isinstance(call, RealCall) and any(each.blocks for each in call.body.statements):
        return "its code holds a loop or a branch"
    if isinstance(call, RealCall) and call.compiles_as == "checkpoint":
        return next(filter(None, map(why_not_in_graph, call.body.statements)), None)
    if isinstance(call, RealCall) and _returns_tracked_view(statement, call.body):
        return "it returns a view, whose `backward` a compiler may drop"
    takes_objects = statement.op is not BUILD and not all(s.meta for s in statement.inputs)
    if takes_objects or not has_plain_constants(statement):
        return "it takes an object that FX cannot hold"
    return None


def _returns_tracked_view(statement: Statement, body: Graph) -> bool:
    """`aot_autograd` takes a view that leaves its graph anew from the base, past the `Function`."""
    owners = {symbol: {symbol} for symbol in body.inputs}
    for each in body.statements:
        viewed = [owners[symbol] for symbol in each.aliases]
        owners |= {symbol: {symbol}.union(*viewed) for symbol in each.outputs}
    memories = [owners[symbol] for symbol in (*body.inputs, *body.outputs)]
    is_shared = sum(map(len, memories)) > len(set().union(*memories))
    return is_shared and any(each.meta and each.meta.requires_grad for each in statement.outputs)


def calls_python(statement: Statement) -> bool:
    """An `autograd.Function` does, whose `forward` is run as it is."""
    call = statement.op.function
    return isinstance(call, RealCall) and call.compiles_as == "call"


def compile_graph(compiler: Function, graph: Graph, written: Collection[Symbol]) -> Function:
    """For the inputs of the compilation that is under way. `written` are those that may change.

    Raises `CannotCaptureError` if the statements do not run on fakes of those inputs.
    """
    with compile_lock:
        return run_isolated(_compile, compiler, graph, written)


def _compile(compiler: Function, graph: Graph, written: Collection[Symbol]) -> Function:
    compilation = current_compilation()
    inputs = Inputs(compilation, written, _floats_as_tensors(graph))
    before, after = _modes_around(graph.statements)
    assume_modes(compilation, [setting.value for setting in before])
    placeholders = inputs.sizes + [
        each for each in map(inputs.operands.get, graph.inputs) if type(each) is Placeholder
    ]
    try:
        with applied(before), inference.isolated(), inputs.mode:
            module = _write(graph, inputs, {setting: before[setting] for setting in after})
    except Exception as error:
        inputs.assume_sizes()
        first_line = str(error).strip().partition("\n")[0]
        raise CannotCaptureError(f"on fake tensors, {type(error).__name__}: {first_line}") from None
    with applied(before), tracing(TracingContext(inputs.mode)), _blaming(compiler, graph):
        compiled = compiler(module, [each.example for each in placeholders])
        if not callable(compiled):
            raise TypeError(f"compiler must return a callable, not {type(compiled).__name__}")
    inputs.assume_sizes()
    is_direct = not inputs.sizes and all(
        type(each) is Placeholder and type(each.read) is operator.itemgetter
        for each in inputs.operands.values()
    )
    if is_direct and not before:
        return compiled  # type: ignore[no-any-return]
    reads = None if is_direct else [each.read for each in placeholders]
    return functools.partial(_run, compiled, reads, before, after)


def _write(graph: Graph, inputs: Inputs, restored: dict[Setting, Any]) -> Any:
    writer = GraphWriter()
    for size in inputs.sizes:
        writer.placeholder(size.name, size.fake)
    for symbol in graph.inputs:
        each = inputs.operands[symbol]
        is_passed = type(each) is Placeholder
        writer.nodes[symbol] = writer.placeholder(each.name, each.fake) if is_passed else each
    for statement in graph.statements:
        function = statement.op.function
        if isinstance(function, RealCall) and function.compiles_as == "checkpoint":
            writer.define(statement, writer.checkpoint(function.body, statement.args[2:]))
        else:
            writer.add(statement)
    # Compilers run a graph several times, so it has to leave the modes as it finds them.
    for setting, value in restored.items():
        assert setting.write is not None
        writer.call(Op.of_function(setting.write), (*setting.where, value), {})
    return writer.module([writer.nodes[symbol] for symbol in graph.outputs])


def _run(
    compiled: Function,
    reads: Sequence[Function] | None,
    before: dict[Setting, Any],
    after: dict[Setting, Any],
    *values: Any,
) -> Any:
    try:
        outputs = compiled(*(values if reads is None else [read(values) for read in reads]))
    except BaseException:
        _set(before)
        raise
    if after:
        _set(after)
    return outputs


def _set(settings: dict[Setting, Any]) -> None:
    for setting, value in settings.items():
        assert setting.write is not None
        setting.write(*setting.where, value)
    if settings:
        torch.clear_autocast_cache()  # in case a block has ended


def _modes_around(statements: Sequence[Statement]) -> tuple[dict[Setting, Any], dict[Setting, Any]]:
    """The present value of each setting that they touch, and the last of each that they change."""
    modes = Modes({})
    before: dict[Setting, Any] = {}
    for each in statements:
        if not each.outputs and not each.inputs and each.op.function in CAPTURE.mode_functions:
            CAPTURE.mode_functions[each.op.function](modes, *each.args, **each.kwargs)
            before |= {setting: setting.value() for setting in modes.changes}
    return before, modes.changes


@contextlib.contextmanager
def _blaming(compiler: Function, graph: Graph) -> Any:
    try:
        yield
    except Exception as error:
        error.add_note(f"The compiler {name_of(compiler)} failed on the graph of `{graph.name}`.")
        raise


def name_of(compiler: Any) -> str:
    return str(getattr(compiler, "__name__", type(compiler).__name__))


def _floats_as_tensors(graph: Graph) -> set[Symbol]:
    """The floats among the inputs that need not be constants, since they only meet tensors."""
    floats = {each for each in graph.inputs if each.meta and each.meta.python_type is float}
    for statement in graph.statements if floats else ():
        name, args = _short_name(statement).rstrip("_"), statement.args
        if name in _ARITHMETIC and len(args) == 2 and not statement.kwargs:
            is_operator = statement.op.function in (operator.add, operator.mul)
            if _is_float_tensor(args[0]) or (is_operator and _is_float_tensor(args[1])):
                continue
        floats.difference_update(statement.inputs)
    return floats


def _is_float_tensor(operand: Any) -> bool:
    meta = operand.meta if type(operand) is Symbol else None
    if meta is None or meta.kind is not ValueKind.TENSOR or not meta.ndim:
        return False
    return meta.dtype in (torch.float32, torch.float64)


def _short_name(statement: Statement) -> str:
    return statement.op.name.rpartition(".")[2]
