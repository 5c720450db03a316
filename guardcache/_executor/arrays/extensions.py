"""Calls through which a framework runs a program's own code, such as `Function.apply`.

Such a call is one statement, which makes the real call. Interpreting a model of it guards all that
it reads, and tells what it returns, writes and aliases. The model's statements are then taken out
of the graph again.
"""

import contextlib
import dataclasses
import functools
import itertools
import types
from typing import Any

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.graph_builder import GraphBuilder
from guardcache._executor.state.rules import ATTRIBUTES, CALLS, Arguments, Keywords
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import (
    NONE,
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    Mapping,
    Method,
    Number,
    Sequence,
    Tensor,
    TensorFunction,
    Variable,
)
from guardcache._inspect.lookup import ABSENT, find_in_mro, is_one_of, mro_of
from guardcache.backends.eager import compile_function
from guardcache.core import ExternVarExprNode, StoredAttributeExprNode
from guardcache.frameworks.capture import capture_of
from guardcache.frameworks.extensions import (
    CompiledForm,
    Extensions,
    Model,
    Path,
    RealCall,
    extensions_of,
)
from guardcache.frameworks.real_calls import Body
from guardcache.sir import MetaInfo, Op, Symbol
from guardcache.sir.internal import meta_of, symbols_in

_EXCEPT_CLAUSES = {("CHECK_EXC_MATCH", "JUMP_IF_FALSE"), ("PUSH_EXC_INFO", "POP_TOP")}


def _extensions_for(value: object) -> Extensions | None:
    capture = capture_of(value)
    return extensions_of(capture) if capture else None


def _model_of(function: object, owner: object) -> Model | None:
    extensions = _extensions_for(owner)
    return extensions.model_of(function) if extensions else None


def _apply_in_c(cls: Any) -> Any:
    entry = find_in_mro(cls, "apply") if issubclass(type(cls), type) and mro_of(cls) else None
    is_in_c = type(entry) is types.ClassMethodDescriptorType
    return entry if is_in_c and _model_of(entry, cls) else None


@ATTRIBUTES.register
def _attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Read `PyLayer.apply`, which is written in C, or a part of `torch.ops.namespace.name`."""
    if owner.source is None or not isinstance(owner, Class | Instance | TensorFunction):
        return None
    if isinstance(owner, Class):
        entry = _apply_in_c(owner.value) if name == "apply" else None
        if entry is None or trace.heap.was_stored(name):
            return None
        trace.assume.identical(StoredAttributeExprNode(owner.source, name), entry)
        return trace.field(owner, name)
    cls = type(owner.value)
    may_be_lazy = isinstance(owner, TensorFunction) or issubclass(cls, types.ModuleType)
    extensions = _extensions_for(owner.value) if may_be_lazy else None
    if not (extensions and is_one_of(cls, extensions.lazy_namespaces)):
        return None
    if find_in_mro(cls, name) is not ABSENT or trace.heap.was_stored(name):
        return None
    with contextlib.suppress(AttributeError):
        getattr(owner.value, name)  # the framework looks it up, and keeps it
    if found := trace.fetch(StoredAttributeExprNode(owner.source, name)):
        return found
    raise Unsupported(f"{trace.describe(owner)} has no operator `{name}`")


@CALLS.register
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    source = callee.source
    if source is None or source not in trace.externals:
        return None
    real = trace.externals[source].value
    if isinstance(callee, Function) and (model := _model_of(real, real)):
        trace.assume.identical(source, real)
    elif type(real) is types.BuiltinMethodType and real.__name__ == "apply":
        method, real = real, _apply_in_c(real.__self__)
        model = real and _model_of(real, method.__self__)
        if not model or real.__get__(None, method.__self__) != method:
            return None
        trace.known(trace.field(callee, "__name__"))
        args = trace.field(callee, "__self__"), *args
    else:
        return None
    if refused := kwargs.keys() & model.refused_keywords:
        raise Unsupported(f"`{real.__name__}` is given `{min(refused)}`")
    return _call_for_real(trace, real, model, args, kwargs)


def _call_for_real(
    trace: Trace, function: Any, model: Model, args: Arguments, kwargs: Keywords
) -> Variable:
    def lower(argument: Variable) -> Any:
        known: Any = getattr(argument, "examined", None) or argument
        is_scalar = type(known) is Constant and type(known.value) in SCALAR_TYPES
        return known.value if is_scalar else graph.argument(argument)

    graph, name, passed = trace.graph, function.__name__, args
    if args and name == "apply" and isinstance(cls := trace.examine(args[0]), Class):
        name, passed = f"{cls.value.__name__}.apply", args[1:]
        function = functools.partial(function, cls.value)
    # Building these first also builds every object of the function's that the body can reach.
    graph.arguments([*passed, *kwargs.values()])
    is_compiled = trace.needs.is_torch_compiler
    with_backward = model.with_backward if is_compiled else None
    start = len(graph.statements)
    result, record = _interpret(trace, with_backward or model.function, args, kwargs)
    body = Body(graph.statements[start:])
    graph.statements[start:] = body.kept
    if body.leaks or (with_backward and body.has_effects):
        raise Unsupported(f"`{name}` stores a value where the caller can see it")

    given = tuple(map(lower, passed)), {key: lower(value) for key, value in kwargs.items()}
    outputs = _Outputs(trace, body, record)
    result = outputs.replace(result, ())
    form: CompiledForm | None = "call" if with_backward and body.depends_only_on(given) else None
    inner = body.as_graph(name, [graph.argument(each) for each in outputs.inner])
    paths = tuple(outputs.paths)
    if is_compiled and model.recompute and record is None and body.is_on_tensors:
        run = compile_function(inner.inputs, inner.statements, tuple(inner.outputs))
        function, form = functools.partial(model.recompute, run), "checkpoint"
        given, paths = (tuple(inner.inputs), {}), tuple((at,) for at in range(len(paths)))
    statement = body.as_statement(Op(name, RealCall(function, paths, inner, form)), given)
    statement.outputs, statement.location = tuple(outputs.symbols), graph.location()
    statement.mutates = tuple(dict.fromkeys([*statement.mutates, *outputs.updated]))
    graph.dropped |= body.defined
    graph.emit(statement)
    return result


def _interpret(
    trace: Trace, model: Any, args: Arguments, kwargs: Keywords
) -> tuple[Variable, list[list[Variable]] | None]:
    def items(sequence: Variable) -> list[Variable]:
        assert isinstance(sequence, Sequence)
        return trace.items_of(sequence)

    graph, doubts = trace.graph, len(trace.flag_changes)
    saved = trace.needs, graph.find_recovery, graph.recovery_notes
    graph.find_recovery = functools.partial(_refuse_handlers, len(trace.frames))
    trace.needs = dataclasses.replace(trace.needs, is_torch_compiler=False)  # as at run time
    try:
        callee = trace.read(ExternVarExprNode(model.__name__, model))
        result, record = items(trace.call(callee, *args, **kwargs))
    except WouldRaise as error:  # only the real call can raise it
        raise Unsupported(str(error)) from None
    finally:
        trace.needs, graph.find_recovery, graph.recovery_notes = saved
    if not isinstance(record, Sequence):
        return result, None
    if all(each is NONE for each in trace.flag_changes[doubts:]):
        del trace.flag_changes[doubts:]  # they are about values inside: the record sets the rest
    return result, [list(map(trace.symbolic, items(part))) for part in items(record)]


def _refuse_handlers(depth: int, graph: GraphBuilder) -> None:
    """A handler inside could catch an error at run time, and go on to another result."""
    for frame in [each for each in graph.frames[depth:] if each.instruction.is_protected]:
        pairs = {(one.op, other.op) for one, other in itertools.pairwise(frame.instructions)}
        methods = [getattr(m.function, "value", None) for m in frame.stack if type(m) is Method]
        exits = [f for f in methods if type(f) is types.FunctionType and f.__name__ == "__exit__"]
        if not pairs.isdisjoint(_EXCEPT_CLAUSES) or not all(map(capture_of, exits)):
            raise Unsupported("an error could be caught inside a framework's own call")


class _Outputs:
    """The arrays and tensors in a model's result, and the variables that take their places."""

    def __init__(self, trace: Trace, body: Body, record: list[list[Variable]] | None) -> None:
        self._trace, self._body, self._record = trace, body, record
        self.inner: list[Variable] = []
        self.symbols: list[Symbol] = []
        self.paths: list[Path] = []
        self.updated: list[Symbol] = []
        self._containers: dict[Variable, Variable] = {}  # one that occurs twice stays one object

    def replace(self, value: Variable, path: Path) -> Variable:
        if isinstance(value, External) and value.examined:
            value = value.examined
        is_outer = value.exists_at_run_time and value.symbol not in self._body.defined
        if isinstance(value, Tensor) and self._record is not None:
            return self._recorded(value, path, is_outer, *self._record)
        if is_outer or isinstance(value, Constant | Number):
            return value
        if isinstance(value, Tensor | GraphValue):
            return self._output(value, value.meta, path)
        if value not in self._containers:
            self._containers[value] = self._container(value, path)
        return self._containers[value]

    def _container(self, value: Variable, path: Path) -> Variable:
        trace = self._trace
        match value:
            case Sequence(items=list(items)):
                with trace.nesting.walk(value):
                    items = [self.replace(item, (*path, at)) for at, item in enumerate(items)]
                return type(value)(value.cls, items)
            case Mapping(entries=dict(entries)) if type(value) is Mapping:
                with trace.nesting.walk(value):
                    return Mapping({k: self.replace(v, (*path, k)) for k, v in entries.items()})
        raise Unsupported(f"{trace.describe(value)} is returned through a framework's own call")

    def _recorded(self, tensor: Tensor, path: Path, is_outer: bool, *record: Any) -> Variable:
        """An output of a node of the backward graph, which sets its gradient flag."""
        inputs, outputs, exceptions, updated = record
        has_grad = any(isinstance(each, Tensor) and each.meta.requires_grad for each in inputs)
        flag = has_grad and tensor in outputs and tensor not in exceptions
        meta = dataclasses.replace(tensor.meta, requires_grad=flag)
        changes, drops_flag = self._trace.flag_changes, tensor.meta.requires_grad and not flag
        if is_outer and tensor in updated:
            if drops_flag:
                raise Unsupported("a tensor that needs a gradient is updated without recording it")
            changes += [tensor] * (meta != tensor.meta)
            tensor.meta = meta
            self.updated += symbols_in(tensor.symbol)
            return tensor
        owners = self._body.owners_of(tensor.symbol)
        may_be_updated = meta != tensor.meta and any(each.symbol in owners for each in updated)
        drops_flag |= not flag and any(meta_of(each).requires_grad for each in owners)
        if drops_flag or may_be_updated or (is_outer and tensor not in inputs):
            changes.append(NONE)  # it may be one of the caller's tensors, or share its flag
        plain = dataclasses.replace(meta, tensor_type=tensor.capture.tensor_types[0])
        return self._output(tensor, plain, path)

    def _output(self, value: Tensor | GraphValue, meta: MetaInfo, path: Path) -> Variable:
        symbol = self._trace.graph.new_symbol(meta)
        self.inner.append(value)
        self.symbols.append(symbol)
        self.paths.append(path)
        if isinstance(value, Tensor):
            return Tensor(value.capture, meta, symbol=symbol)
        return GraphValue(value.oracle, symbol=symbol)
