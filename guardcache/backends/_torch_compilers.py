"""The compilers of `torch.compile`, for statements on tensors and for kernels on arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from guardcache._ops.custom import converter_of, custom_call
from guardcache._ops.lowering import NotLoweredError
from guardcache._support.settings import run_isolated
from guardcache._support.signals import uninterrupted
from guardcache.backends._offload.effects import overlapping_stores, why_not_pure, written_by
from guardcache.backends._offload.target import Function, TensorCompiler
from guardcache.backends._offload.variants import Variants
from guardcache.backends.timing import current_timer
from guardcache.frameworks.capture import CannotCaptureError
from guardcache.frameworks.loading import import_part
from guardcache.sir import Graph, MetaInfo, Op, Statement, Symbol, SymbolicSize, ValueKind

UNROUNDED = () if import_part("torch", "runtime").KEEPS_CASTS else (torch.float16, torch.bfloat16)


@functools.cache
def _part(name: str) -> Any:
    """These import torch's compiler, which takes seconds and changes settings."""
    return run_isolated(uninterrupted, import_part, "torch", name)


def tensor_compiler(compiler: str | Function) -> TensorCompiler:
    is_inductor = isinstance(compiler, str) and compiler == "inductor"
    if isinstance(compiler, str) and not is_inductor:
        compiler = run_isolated(_part("fx").look_up, compiler)
    converter_name = "inductor" if is_inductor else "torch"

    def compile_run(graph: Graph, values: Sequence[Any]) -> Function:
        statements = [_converted(each, converter_name) for each in graph.statements]
        function = _inductor(checks_integers=True) if is_inductor else compiler
        return _compile(function, replace(graph, statements=statements))

    def why_not_compiled(statements: Sequence[Statement]) -> dict[Statement, str]:
        reasons = _why_not_by_inductor(statements) if is_inductor else {}
        for each in statements:
            if each.blocks:
                inner = [s for block in each.blocks for s in block.statements]
                if reason := why_not_pure(each) or next(iter(why_not_compiled(inner).values()), ""):
                    reasons[each] = reason
            elif custom_call(each) and not converter_of(each, converter_name):
                reasons[each] = "it has no torch converter"
            elif reason := _part("fx").why_not_in_graph(each):
                reasons[each] = reason
        return reasons

    def calls_python(statement: Statement) -> bool:
        return bool(_part("fx").calls_python(statement))

    return TensorCompiler(
        torch.Tensor, compile_run, why_not_compiled, _memory, calls_python, _back_up
    )


def compile_kernel(function: Function, is_dynamic: bool, count: int) -> Function:
    """Compile with inductor a function from tensors and numbers to `count` tensors."""
    timer = current_timer()
    variants: Variants | None = None

    def compile_variant(graph: Graph, values: Sequence[Any]) -> Function:
        return _compile(_inductor(checks_integers=False), graph)

    def call(*values: Any) -> Any:
        nonlocal variants
        if variants is None:
            inputs = [_symbol(f"x{at}", value, is_dynamic) for at, value in enumerate(values)]
            outputs = tuple(Symbol(f"y{at}") for at in range(count))
            statement = Statement(Op("kernel", function), tuple(inputs), {}, outputs, unpacks=True)
            with timer.counting():
                variants = Variants(Graph(inputs, outputs, [statement]), compile_variant)
        return variants.select(values)(*values)

    return call


def _symbol(name: str, value: Any, is_dynamic: bool) -> Symbol:
    if not isinstance(value, torch.Tensor):
        return Symbol(name)
    sizes = [SymbolicSize.variable(f"{name}_{axis}") for axis in range(value.ndim)]
    shape = sizes if is_dynamic else value.shape
    meta = MetaInfo(tuple(shape), value.dtype, kind=ValueKind.TENSOR, tensor_type=torch.Tensor)
    return Symbol(name, meta)


def _compile(compiler: Any, graph: Graph) -> Function:
    try:
        compiled: Function = _part("fx").compile_graph(
            compiler, graph, written_by(graph.statements)
        )
    except CannotCaptureError as error:
        raise NotLoweredError(str(error)) from None
    return compiled


def _inductor(checks_integers: bool) -> Function:
    compile_with, counting = _part("inductor").compile_with_inductor, current_timer().counting

    def inductor(module: Any, examples: list[Any]) -> Any:
        return compile_with(counting, checks_integers, module, examples)

    return inductor


def _why_not_by_inductor(statements: Sequence[Statement]) -> dict[Statement, str]:
    """Inductor drops a copy, and fuses the store that it was made for.

    In `x[1:] = x[:-1].clone()`, its loop would then read what it has just written.
    """
    reasons = dict.fromkeys(overlapping_stores(statements), "it may read what it writes")
    for each in statements if UNROUNDED else ():
        if any(s.meta and s.meta.dtype in UNROUNDED for s in (*each.inputs, *each.outputs)):
            reasons[each] = "this version would not round to half precision"
    return reasons


def _converted(statement: Statement, converter_name: str) -> Statement:
    """A custom operator as its converter, which the compiler traces through."""
    call, converter = custom_call(statement), converter_of(statement, converter_name)
    if call is None or converter is None:
        return statement

    def converted(*args: Any, **kwargs: Any) -> Any:
        results = call.results_in(converter(*args, **kwargs), f"{converter_name} converter")
        return [result for result, meta in zip(results, call.expected, strict=True) if meta]

    return replace(statement, op=Op(statement.op.name, converted), unpacks=True)


def _memory(tensor: Any) -> range:
    """Its own span and not its storage's, since buffers are often views of one allocation."""
    start, items = tensor.data_ptr(), tensor.numel()
    if items and not tensor.is_contiguous():
        items = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    return range(start, start + items * tensor.element_size())


def _back_up(tensors: Sequence[Any]) -> Callable[[], None]:
    copies = [each.detach().clone() for each in tensors]

    def undo() -> None:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.data.copy_(copy)

    return undo
