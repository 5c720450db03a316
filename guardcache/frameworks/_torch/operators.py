"""The operators of `torch.ops`, torch's own and those that a program or a library registers."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._library import custom_ops, simple_registry
from torch.utils._pytree import tree_leaves

from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ExternVarExprNode,
    StoredAttributeExprNode,
)
from guardcache.frameworks._torch.thread_state import records_gradients
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference
from guardcache.sir import Op
from guardcache.sir.internal import symbols_in

_Packet = torch._ops.OpOverloadPacket
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key


def name_of(value: object) -> str | None:
    """How to print an overload or a packet of overloads. None for anything else."""
    is_operator = type(value) is _Packet or type(value) is torch._ops.OpOverload
    return f"torch.ops.{value}" if is_operator else None


def fake_rules(operator: Any) -> Iterator[ExprNodeBase]:
    """Expressions for the rules that give the operator's metas, which can be registered anew."""
    if name_of(operator):
        is_packet = type(operator) is _Packet
        overloads = (
            [getattr(operator, n) for n in operator.overloads()] if is_packet else [operator]
        )
        yield from (_fake_rule(each) for each in overloads if not _is_torchs(each))


def _is_torchs(overload: Any) -> bool:
    return overload.namespace in ("aten", "prims")


def _fake_rule(overload: Any) -> ExprNodeBase:
    name = overload.name()
    if definition := custom_ops.OPDEFS.get(name):
        return StoredAttributeExprNode(ExternVarExprNode(str(overload), definition), "_abstract_fn")
    holder = simple_registry.singleton.find(name).fake_impl
    if holder.kernel is not None:
        kernel = AttributeExprNode(ExternVarExprNode(str(overload), holder), "kernel")
        return CallExprNode(getattr, kernel, ConstantExprNode("func"), ConstantExprNode(None))
    return CallExprNode(_has_meta_kernel, ConstantExprNode(name))


def _has_meta_kernel(name: str) -> bool:
    return bool(torch._C._dispatch_has_kernel(name) and _has_kernel(name, "Meta"))


def _has_fake_rule(overload: Any) -> bool:
    if definition := custom_ops.OPDEFS.get(overload.name()):
        is_trivial = torch._library.utils.can_generate_trivial_fake_impl(overload)
        return is_trivial or definition._abstract_fn is not None
    return _has_meta_kernel(overload.name())


def infer(call: Call, on_fakes: Callable[[Call], Inference]) -> Inference:
    """The metas come from fake tensors, and what is written and aliased from the schema."""
    operator: Any = call.op.function
    packet = operator if type(operator) is _Packet else operator.overloadpacket
    chosen = []

    def run(*args: Any, **kwargs: Any) -> Any:
        overload = operator
        if operator is packet:
            name = torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs)
            overload = getattr(packet, name)
        chosen.append(overload)
        return (operator if _is_torchs(overload) else _FakeRule(overload))(*args, **kwargs)

    # Inference knows some of torch's operators by their names, which others may have too.
    name = packet._qualified_op_name
    name = f"torch.{packet.__name__}" if name.startswith("aten::") else f"{name}()"
    inference = on_fakes(dataclasses.replace(call, op=Op(name, run)))
    if inference.is_query:
        return inference
    mutates, aliases = (
        [each.name for each in symbols_in(_marked(chosen[-1], call.args, call.kwargs, is_write))]
        for is_write in (True, False)
    )
    may_record = any(meta.requires_grad for meta in call.tensors.values())
    return dataclasses.replace(
        inference,
        mutates=tuple(dict.fromkeys([*inference.mutates, *mutates])),
        aliases=tuple(dict.fromkeys([*inference.aliases, *aliases])),
        has_certain_flags=inference.has_certain_flags
        and (_is_torchs(chosen[-1]) or not may_record),
    )


def _marked(overload: Any, args: Any, kwargs: Any, is_write: bool) -> list[Any]:
    """The arguments that the schema marks as written to, or else as viewed by a result."""
    parameters = overload._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    marked = [each for each in parameters if each.alias_info is not None]
    return [given.get(each.name) for each in marked if each.alias_info.is_write == is_write]


@dataclasses.dataclass
class _FakeRule:
    """Runs nothing of a custom operator but its fake: no kernel, and no `setup_context`."""

    overload: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _has_fake_rule(self.overload):
            name = self.overload.name()
            raise CannotCaptureError(f"{name} has no fake: give it one with `register_fake`")
        operands = _tensors_in((args, kwargs))
        records = records_gradients() and any(each.requires_grad for each in operands)
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            result = self.overload(*args, **kwargs)
        for written in _tensors_in(_marked(self.overload, args, kwargs, is_write=True)):
            torch.autograd.graph.increment_version(written)
        for each in _tensors_in(result) if records else ():
            is_new = all(each is not operand for operand in operands)
            if is_new and (each.is_floating_point() or each.is_complex()):
                each.requires_grad = True
        return result


def _tensors_in(structure: Any) -> list[Any]:
    return [each for each in tree_leaves(structure) if isinstance(each, torch.Tensor)]
