"""Inductor as a compiler for `fx`, with the options and the checks that keep eager's behaviour.

Inductor tests an index inside its loops, where an error ends the process if the loop is parallel.
So each index and each integer divisor first passes through an operator that raises in its place.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx
from torch._inductor import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from guardcache._support.settings import run_isolated
from guardcache.frameworks._torch.runtime import KEEPS_CASTS

# One of the patterns takes a cast to a narrower float and back for no cast at all.
_OPTIONS = {"emulate_precision_casts": True} if KEEPS_CASTS else {"pattern_matcher": False}
# These take `x * 0` for 0, and compute on `arange` and constants as if no dtype had limits.
_OPTIONS |= {"joint_graph_constant_folding": False, "constant_and_index_propagation": False}

_BY_AXIS = ("gather", "scatter", "scatter_add", "scatter_reduce")  # (tensor, axis, index, ...)
_BY_TUPLE = ("index", "index_put", "_unsafe_index_put")  # (tensor, indices, ...)
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")


def _in_range(index: Any, size: int, wraps: bool) -> Any:
    if index.numel():
        low, high = torch.aminmax(index)
        if int(low) < (-size if wraps else 0) or int(high) >= size:
            raise IndexError(f"an index is out of range for an axis of size {size}")
    return index.clone(memory_format=torch.contiguous_format)


def _not_zero(divisor: Any) -> Any:
    if not divisor.all():
        raise RuntimeError("ZeroDivisionError")  # as eager torch words it
    return divisor.clone(memory_format=torch.contiguous_format)


_library = torch.library.Library("guardcache", "FRAGMENT")
for _schema, _check in (
    ("in_range(Tensor index, SymInt size, bool wraps) -> Tensor", _in_range),
    ("not_zero(Tensor divisor) -> Tensor", _not_zero),
):
    _name = _library.define(_schema, tags=(torch.Tag.flexible_layout,))
    _library.impl(_name, _check, "CPU")
    _library.impl(_name, lambda tensor, *_: tensor.new_empty(tensor.shape), "Meta")


def compile_with_inductor(
    counting: Callable[[], contextlib.AbstractContextManager[None]],
    checks_integers: bool,
    module: fx.GraphModule,
    examples: list[Any],
) -> Any:
    """A backward pass is compiled as it first runs, within `counting()`."""

    def compile_pass(*args: Any, **kwargs: Any) -> Any:
        with counting():
            return run_isolated(lambda: compile_fx.compile_fx_inner(*args, **kwargs))

    options: dict[str, Any] = dict(_OPTIONS)
    if checks_integers:
        _check_what_is_decomposed(module)
        options["post_grad_custom_pre_pass"] = _Checks(
            torch._inductor.config.post_grad_custom_pre_pass
        )
    return compile_fx.compile_fx(module, examples, compile_pass, options)


class _Checks(CustomGraphPass):  # type: ignore[misc]
    """Runs when all indexing has come down to a few operators. `first` is the user's own pass."""

    def __init__(self, first: Any) -> None:
        self._first = first

    def uuid(self) -> Any:
        own = get_hash_for_files((__file__,))
        if self._first is None:
            return own
        theirs = self._first.uuid() if isinstance(self._first, CustomGraphPass) else None
        return theirs and (own, theirs)

    def __call__(self, graph: fx.Graph) -> None:
        if self._first is not None:
            self._first(graph)
        for node in list(graph.nodes):
            if getattr(node.target, "namespace", None) not in ("aten", "prims"):
                continue
            name, args = node.target.overloadpacket.__name__.rstrip("_"), node.args
            if name == "embedding":
                _check_index(node, 1, args[0], 0)
            elif name in _BY_AXIS:
                _check_index(node, 2, args[0], args[1])
            elif name in _BY_TUPLE:
                node.update_arg(1, list(_checked_indices(node)))
            elif name in _DIVISIONS and _is_integer(node) and _is_integer(args[1]):
                node.update_arg(1, _insert(node, torch.ops.guardcache.not_zero.default, args[1]))


def _check_what_is_decomposed(module: fx.GraphModule) -> None:
    """The parts that these come down to take indices which they refuse themselves."""
    for node in list(module.graph.nodes):
        name, args = getattr(node.target, "__name__", node.target), node.args
        if name == "one_hot" and node.op != "placeholder" and args and _is_integer(args[0]):
            _check_index(node, 0, node, -1)
        elif name in ("index_select", "index_add", "index_copy") and node.op != "placeholder":
            # By position, these operands mean the same.
            for keyword in ("input", "dim", "index")[len(args) :]:
                if keyword not in node.kwargs:
                    break
                node.args += (node.kwargs[keyword],)
                node.kwargs = {key: each for key, each in node.kwargs.items() if key != keyword}
            else:
                _check_index(node, 2, *node.args[:2])
    module.recompile()


def _check_index(node: fx.Node, position: int, tensor: fx.Node, axis: Any) -> None:
    if _is_integer(node.args[position]) and type(axis) is int:
        size = _size(node, tensor, axis)
        check = torch.ops.guardcache.in_range.default
        if size is not None:
            node.update_arg(position, _insert(node, check, node.args[position], size, False))


def _checked_indices(node: fx.Node) -> Iterator[Any]:
    tensor, indices = node.args[:2]
    axis, check = 0, torch.ops.guardcache.in_range.default
    for index in indices:
        is_mask = index is not None and index.meta["val"].dtype in (torch.bool, torch.uint8)
        if _is_integer(index) and not is_mask:
            yield _insert(node, check, index, _size(node, tensor, axis), True)
        else:
            yield index
        axis += index.meta["val"].ndim if is_mask else 1


def _size(before: fx.Node, tensor: fx.Node, axis: int) -> Any:
    """None if it varies, and `tensor` is made too late to ask."""
    fake = tensor.meta["val"]
    size = fake.shape[axis] if fake.ndim else 1
    if type(size) is int:
        return size
    return None if tensor is before else _insert(before, torch.ops.aten.sym_size.int, tensor, axis)


def _insert(before: fx.Node, function: Any, *args: Any) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, args)
    fakes = fx.node.map_arg(args, lambda each: each.meta["val"])
    with fakes[0].fake_mode:
        node.meta["example_value"] = node.meta["val"] = function(*fakes)
    return node


def _is_integer(node: Any) -> bool:
    """On other devices, eager torch cannot raise for a bad index either."""
    fake = node.meta.get("val") if isinstance(node, fx.Node) else None
    if not isinstance(fake, torch.Tensor) or fake.device.type != "cpu":
        return False
    return not (fake.is_floating_point() or fake.is_complex() or fake.dtype is torch.bool)
