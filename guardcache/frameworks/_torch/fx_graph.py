"""Writes statements as the nodes of an FX graph, in the form that Dynamo gives its backends."""

import functools
import operator
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._guards import active_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from guardcache.frameworks.capture import CannotCaptureError
from guardcache.sir import Graph, Op, Statement, Symbol, ValueKind
from guardcache.sir.internal import BUILD, IN_PLACE, Control, map_symbols, meta_of

# FX writes a constant as its `repr`.
_CONSTANTS = (bool, int, float, complex, str, range, types.NoneType, types.EllipsisType)
_CONSTANTS += (torch.dtype, torch.device, torch.layout, torch.memory_format)  # type: ignore[assignment]
_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_SELECT, _INDEX_SELECT, _RESHAPE = map(Op.of_method, ("select", "index_select", "reshape"))
_CLONE, _DETACH, _FULL = Op.of_method("clone"), Op.of_method("detach"), Op.of_function(torch.full)
_ADD, _AND, _DIFFERS = map(Op.of_function, (operator.add, operator.and_, operator.ne))
_GETITEM = Op.of_function(operator.getitem)
_COND, _WHILE_LOOP = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop
_TAG_CHECKPOINT = torch.ops.higher_order.tag_activation_checkpoint


class GraphWriter:
    """Each node is run on fakes as it is added, so use this under their mode."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.nodes: dict[Symbol, Any] = {}  # a node, or a constant
        self._root = torch.nn.Module()

    def placeholder(self, name: str, fake: Any) -> fx.Node:
        name = f"arg{len(self.graph.nodes)}_{re.sub(r'[^0-9A-Za-z]', '_', name)}"
        return _with_fake(self.graph.placeholder(name), fake)

    def module(self, outputs: Sequence[Any]) -> fx.GraphModule:
        self.graph.output(tuple(outputs))
        return fx.GraphModule(self._root, self.graph)

    def add(self, statement: Statement) -> None:
        if isinstance(statement.op.function, Control):
            self.define(statement, self._control(statement, statement.op.function))
            return
        parts = statement.args, dict(statement.kwargs)
        args, kwargs = map_symbols(_constants(parts), self.nodes.__getitem__)
        if statement.op.function in (operator.getitem, operator.setitem):
            args = *self._selected(*args[:2]), *args[2:]
        node = args[0] if statement.op is BUILD else self.call(statement.op, args, kwargs)
        if at := statement.location:
            node.meta.setdefault(
                "stack_trace", f'  File "{at.file}", line {at.line}, in {at.function}\n'
            )
        self.define(statement, node)

    def define(self, statement: Statement, node: fx.Node) -> None:
        results = self.items(node) if statement.unpacks else [node]
        if statement.unpacks and len(results) != len(statement.outputs):
            raise CannotCaptureError(f"`{statement.op}` gives {len(results)} results")
        for symbol, result in zip(statement.outputs, results, strict=False):
            _require_like(symbol, fake_of(result), statement.op)
            self.nodes[symbol] = result

    def items(self, node: fx.Node) -> list[fx.Node]:
        return [
            _with_fake(self.graph.call_function(operator.getitem, (node, index)), fake)
            for index, fake in enumerate(fake_of(node))
        ]

    def call(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> fx.Node:
        fake_args, fake_kwargs = fx.node.map_arg((tuple(args), kwargs), fake_of)
        fake = op(*_thawed(fake_args), **_thawed(fake_kwargs))
        function, method = op.function, op.method
        if any(function is each for each in IN_PLACE) and not isinstance(
            fake_of(args[0]), torch.Tensor
        ):
            function = getattr(operator, f"__{function.__name__[1:]}__")  # FX would write `0 += x`
        if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
            method = function.__name__
        elif function is operator.pow and not isinstance(args[0], fx.Node):
            method, args = "__rpow__", args[::-1]  # FX would write `-2 ** x`
        if method:
            node = self.graph.call_method(method, tuple(args), kwargs)
        elif op.attribute:
            node = self.graph.call_function(getattr, (args[0], op.attribute))
        else:
            node = self.graph.call_function(_nameable(function), tuple(args), kwargs)
        return _with_fake(node, fake)

    def _selected(self, tensor: Any, index: Any) -> tuple[Any, Any]:
        """Apply the symbolic ints of an index by `select`, since indexing fixes their values."""
        parts = index if type(index) is tuple else (index,)
        fakes = list(map(fake_of, parts))
        at = next((at for at, each in enumerate(fakes) if type(each) is torch.SymInt), None)
        if at is None or not isinstance(fake_of(tensor), torch.Tensor):
            return tensor, index
        is_from_end = any(each is ... for each in fakes[:at])
        passed = sum(map(_axes_taken, fakes[at + 1 :] if is_from_end else fakes[:at]))
        args = tensor, -1 - passed if is_from_end else passed, parts[at]
        return self._selected(self.call(_SELECT, args, {}), (*parts[:at], *parts[at + 1 :]))

    def _control(self, statement: Statement, control: Control) -> fx.Node:
        """For a loop or a branch that only makes new tensors of fixed sizes."""
        head, carried, captured = control.split(map_symbols(statement.args, self.nodes.__getitem__))
        operands = self._apart([self._detached(each) for each in (*carried, *captured)])
        if control.name != "if":
            return self._loop(control, range(*head) if head else None, operands)
        arms, results = [], []
        for block in control.blocks:
            inner, inputs = _writer_for(operands)
            outputs = inner._block(block, inputs)
            arms.append(self._attach(inner.module(outputs)))
            results.append(tuple(map(fake_of, outputs)))
        _require_same_layouts(*results)
        args = self._truth(head[0]), *arms, tuple(operands)
        return _with_fake(self.graph.call_function(_COND, args), results[0])

    def _loop(self, control: Control, steps: range | None, operands: list[fx.Node]) -> fx.Node:
        """Torch tests before each iteration, so the test is carried too, and is true at first."""
        (block,) = control.blocks
        device = meta_of(block.outputs[0]).device
        own = [True, steps.start] if steps else [True]
        operands = [*(self.call(_FULL, ((), each), {"device": device}) for each in own), *operands]
        test, (flag, *_) = _writer_for(operands)
        test.graph.output(test.call(_CLONE, (flag,), {}))

        body, (_, *inputs) = _writer_for(operands)
        results = body._block(block, inputs)
        tests = [body._truth(results.pop(0))] if control.has_test else []
        if steps:
            results.insert(0, body.call(_ADD, (inputs[0], steps.step), {}))
            tests.append(body.call(_DIFFERS, (inputs[0], steps[-1]), {}))
        results.insert(0, body.call(_AND, tests, {}) if len(tests) > 1 else tests[0])

        fakes, count = tuple(map(fake_of, results)), len(results)
        _require_same_layouts(fakes, list(map(fake_of, operands[:count])))
        modules = fx.GraphModule(test._root, test.graph), body.module(results)
        args = *map(self._attach, modules), tuple(operands[:count]), tuple(operands[count:])
        loop = _with_fake(self.graph.call_function(_WHILE_LOOP, args), fakes)
        return self.call(_GETITEM, (loop, slice(len(own), None)), {})

    def _block(self, block: Graph, inputs: Sequence[fx.Node]) -> list[fx.Node]:
        self.nodes.update(zip(block.inputs, inputs, strict=True))
        for statement in block.statements:
            if any(meta_of(each).kind is ValueKind.NUMBER for each in statement.inputs):
                self.define(statement, self._row(*map(self.nodes.__getitem__, statement.args)))
            else:
                self.add(statement)
        return [self.nodes[symbol] for symbol in block.outputs]

    def _row(self, tensor: fx.Node, index: fx.Node) -> fx.Node:
        """`tensor[index]` would read a loop's index out of its tensor, which fakes cannot do."""
        rows = self.call(_INDEX_SELECT, (tensor, 0, self.call(_RESHAPE, (index, 1), {})), {})
        return self.call(_SELECT, (rows, 0, 0), {})

    def _attach(self, module: fx.GraphModule) -> fx.Node:
        name = f"block_{len(self.graph.nodes)}"
        self._root.add_module(name, module)
        return self.graph.create_node("get_attr", name)

    def _truth(self, node: fx.Node) -> fx.Node:
        if fake_of(node).ndim:
            node = self.call(_RESHAPE, (node, ()), {})
        is_bool = fake_of(node).dtype is torch.bool
        return node if is_bool else self.call(Op.of_method("bool"), (node,), {})

    def _detached(self, node: fx.Node) -> fx.Node:
        """No result records gradients, but torch would record them for a weight that is read."""
        return self.call(_DETACH, (node,), {}) if fake_of(node).requires_grad else node

    def _apart(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        """With a copy of each that shares memory with an earlier one, which torch would refuse."""
        memories = [fake_of(node).untyped_storage()._cdata for node in nodes]
        return [
            self.call(_CLONE, (node,), {}) if memories[at] in memories[:at] else node
            for at, node in enumerate(nodes)
        ]

    def checkpoint(self, body: Any, operands: Sequence[Any]) -> fx.Node:
        """A call of the graph `body`, whose values are computed again for the gradients."""
        inner, nodes = GraphWriter(), map_symbols(tuple(operands), self.nodes.__getitem__)
        for symbol, node in zip(body.inputs, nodes, strict=True):
            is_passed = isinstance(node, fx.Node)
            inner.nodes[symbol] = (
                inner.placeholder(symbol.name, fake_of(node)) if is_passed else node
            )
        with _DrawWatcher() as watcher:
            for statement in body.statements:
                inner.add(statement)
        outputs = [inner.nodes[symbol] for symbol in body.outputs]
        name = f"checkpointed_{len(self.graph.nodes)}"
        self._root.add_module(name, inner.module(outputs))
        args = self.graph.create_node("get_attr", name), *(n for n in nodes if type(n) is fx.Node)
        call = checkpoint_with_draws if watcher.has_drawn else _TAG_CHECKPOINT
        node = self.graph.call_function(call, args, {"use_reentrant": False})
        return _with_fake(node, tuple(map(fake_of, outputs)))


class _DrawWatcher(TorchDispatchMode):  # type: ignore[misc]
    has_drawn = False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_drawn |= torch.Tag.nondeterministic_seeded in op.tags
        return op(*args, **(kwargs or {}))


def checkpoint_with_draws(body: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """Unless a compiler traces it, torch's tag draws other random numbers when it recomputes."""
    is_traced = active_fake_mode() or get_proxy_mode()
    return (_TAG_CHECKPOINT if is_traced else checkpoint)(body, *args, **options)


def _writer_for(operands: Sequence[fx.Node]) -> tuple[GraphWriter, list[fx.Node]]:
    """The writer of a block, and its placeholders."""
    writer = GraphWriter()
    return writer, [writer.placeholder("input", fake_of(each)) for each in operands]


def _require_same_layouts(fakes: Sequence[Any], others: Sequence[Any]) -> None:
    if any(a.stride() != b.stride() for a, b in zip(fakes, others, strict=True)):
        raise CannotCaptureError("the layout of a tensor depends on the path")


def fake_of(node: Any) -> Any:
    return node.meta["example_value"] if isinstance(node, fx.Node) else node


def has_plain_constants(statement: Statement) -> bool:
    try:
        _constants((statement.args, dict(statement.kwargs)))
    except CannotCaptureError:
        return False
    return True


def _with_fake(node: fx.Node, fake: Any) -> fx.Node:
    node.meta["example_value"] = node.meta["val"] = fake  # Dynamo's name for it, and the later one
    return node


def _axes_taken(part: Any) -> int:
    """By one part of an index."""
    if type(part) in (bool, list, tuple):
        part = torch.tensor(part)
    is_mask = isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8)
    return part.ndim if is_mask else int(part is not None)


def _constants(value: Any) -> Any:
    kind = type(value)
    if kind is Symbol or kind in _CONSTANTS:
        return value
    if kind is list or kind is tuple or kind is torch.Size:
        return (list if kind is list else tuple)(map(_constants, value))
    if kind is dict:
        return {key: _constants(item) for key, item in value.items()}
    if kind is slice:
        return slice(*_constants((value.start, value.stop, value.step)))
    if kind is type and value in _DTYPES:
        return _DTYPES[value]
    if isinstance(value, np.number | np.bool):
        return value.item()
    raise CannotCaptureError(f"FX cannot hold a {kind.__name__}")


def _thawed(value: Any) -> Any:
    """FX's own lists and dicts are immutable, which not every operator takes."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_thawed, value))
    return {key: _thawed(item) for key, item in value.items()} if isinstance(value, dict) else value


def _nameable(function: Any) -> Callable[..., Any]:
    """FX calls a function of torch by its name, which for some stands for another function."""
    if isinstance(function, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return function  # type: ignore[no-any-return]
    if type(function) in (types.FunctionType, types.BuiltinFunctionType):
        package, *path = fx.node._get_qualified_name(function).split(".")
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), path, torch)
        if package != "torch" or found is function:
            return function  # type: ignore[no-any-return]

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = re.sub(r"\W", "_", getattr(function, "__name__", "call"))
    return call


def _require_like(symbol: Symbol, fake: Any, op: Op) -> None:
    """Later statements and folded sizes rely on the meta."""
    meta = symbol.meta
    if meta is None or meta.kind is not ValueKind.TENSOR:
        return
    is_like = isinstance(fake, torch.Tensor) and (fake.dtype, fake.ndim) == (meta.dtype, meta.ndim)
    sizes = zip(meta.shape, fake.shape, strict=True) if is_like else ()
    if not is_like or any(type(a) is type(b) is int and a != b for a, b in sizes):
        raise CannotCaptureError(f"`{op}` does not give the {meta} that was inferred")
