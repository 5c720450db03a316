"""The strides of tensors, which metas leave out. They are worked out only when they are needed."""

import dataclasses
from typing import Any

from guardcache._executor.arrays.emit import current_meta
from guardcache._executor.arrays.tensor_inputs import assume_mode
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Tensor, Variable
from guardcache._support.quiet import quietly
from guardcache._support.signals import uninterrupted
from guardcache.core import AttributeExprNode, CallExprNode, ConstantExprNode, ExprNodeBase
from guardcache.core.tensors.guards import StridesMatchGuard
from guardcache.frameworks import describe_tensor
from guardcache.frameworks.capture import Call, Strides
from guardcache.frameworks.modes import Setting, applied
from guardcache.sir import Op, Symbol, SymbolicSize
from guardcache.sir.internal import map_symbols, meta_of

_TRIAL_STEPS = 40


@dataclasses.dataclass(frozen=True)
class Origin:
    """How a statement has made a tensor."""

    call: tuple[Op, tuple[Any, ...], dict[str, Any]]  # with provisional symbols
    operands: dict[str, Variable]  # by the names of those
    settings: dict[Setting, Any]
    index: int  # among the results
    aliases: tuple[Variable, ...]  # the operands that it may be, or be a view of
    attributes: dict[str, Variable] = dataclasses.field(default_factory=dict)  # set since


def ask_input(trace: Trace, op: Op, args: tuple[Variable, ...]) -> Variable | None:
    """Have a guard ask an input itself, so that its sizes can go on varying."""
    tensor = trace.examine(args[0])
    if tensor.source is None or not isinstance(tensor, Tensor):
        return None
    constants = [ConstantExprNode(trace.known(arg)) for arg in args[1:]]
    answer: ExprNodeBase = AttributeExprNode(tensor.source, op.name)
    if op.method:
        answer = CallExprNode(getattr(tensor.meta.python_type, op.name), tensor.source, *constants)
    try:
        return trace.read(answer)
    except (IndexError, TypeError, RuntimeError) as error:
        raise Unsupported(f"{type(error).__name__}: {error}") from None


def assume_strides(trace: Trace, tensor: Tensor) -> Strides | None:
    """The strides of an input of a fixed shape, or of a view of one. Others' are not known."""
    known = trace.strides
    if tensor not in known and tensor.source is not None:
        info = describe_tensor(tensor.source.eval(trace.frame))
        if (
            info is None
            or info.strides is None
            or info.shape != current_meta(trace, tensor.meta).shape
        ):
            return None
        # The guard on its class fixes an order, which says nothing of an axis without two items.
        if info.layout == "strided" or min(info.shape, default=2) < 2:
            trace.assume.also(tensor.source, StridesMatchGuard(info.strides))
        known[tensor] = info.strides
    return known.get(tensor)


def derive_strides(trace: Trace, tensor: Tensor) -> Strides:
    """Follow the statements from the inputs to a tensor. Their sizes become constants."""
    for mode in tensor.capture.layout_modes:
        assume_mode(trace, mode)
    known, pending = trace.strides, [tensor]
    while pending:  # the chain can be too long for recursion
        origin = trace.origins.get(pending[-1]) if pending[-1] not in known else None
        operands = origin.operands.values() if origin else ()
        if missing := [each for each in operands if isinstance(each, Tensor) and each not in known]:
            pending += missing
            continue
        last = pending.pop()
        for size in last.meta.shape:
            if isinstance(size, SymbolicSize) and size.is_data_dependent:
                raise Unsupported("the strides of a tensor depend on the contents of another")
            trace.examine(trace.numbers.of_size(size))
        strides = _run(trace, last, origin) if origin else assume_strides(trace, last)
        if strides is None:
            raise Unsupported("the strides of a tensor cannot be worked out")
        known[last] = strides
    return known[tensor]


def _run(trace: Trace, tensor: Tensor, origin: Origin) -> Strides | None:
    def settled(symbol: Symbol) -> Any:
        if symbol.name not in strides:
            return trace.known(origin.operands[symbol.name])
        return Symbol(symbol.name, current_meta(trace, meta_of(symbol)))

    def run() -> tuple[Strides | None, ...]:
        with applied(origin.settings):
            return tensor.capture.strides_of_results(call)

    trace.budget.spend(_TRIAL_STEPS)
    strides = {
        name: trace.strides[x] for name, x in origin.operands.items() if isinstance(x, Tensor)
    }
    op, args, kwargs = origin.call
    args, kwargs = map_symbols((args, kwargs), settled)
    call = Call(tensor.capture, op, args, kwargs, strides)
    found = quietly(uninterrupted, run)
    return found[origin.index] if found else None
