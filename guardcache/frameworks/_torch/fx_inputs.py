"""The inputs of an FX graph: a fake for each real value, and guards on all that the fakes show."""

import operator
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv

from guardcache.core import Frame, GuardNode, GuardTree, ValueMatchGuard
from guardcache.core.operators import CallExprNode
from guardcache.core.tensors.guards import StridesMatchGuard, TensorClassGuard
from guardcache.core.tensors.offsets import StorageOffsetGuard
from guardcache.frameworks._torch import thread_state
from guardcache.frameworks._torch.fields import locate_fields
from guardcache.sir import Symbol
from guardcache.sir.internal import Compilation, meta_of

_FIELDS = dict.fromkeys((torch.Tensor, torch.nn.Parameter), locate_fields(torch))
_MIN_SIZE = 2  # torch takes it for granted of a size that is symbolic
_ALIGNMENT = 16  # bytes, which kernels for GPUs count on
# Compilers choose kernels by these, and write the number of threads into their loops.
_SWITCHES = (
    torch.get_num_threads,
    torch._C._get_deterministic_algorithms,
    torch._C._get_mkldnn_enabled,
    torch._C._get_cudnn_enabled,
    torch._C._get_flash_sdp_enabled,
    torch._C._get_mem_efficient_sdp_enabled,
    torch._C._get_math_sdp_enabled,
    torch._C._get_cudnn_sdp_enabled,
)

_Read = Callable[[Sequence[Any]], Any]  # gets a value from the inputs of a call


class Placeholder(NamedTuple):
    name: str
    fake: Any
    example: Any  # for the compiler
    read: _Read


class Inputs:
    """Fakes share no memory, so a compiler learns of no alias that a later call could lack.

    `written` are the inputs that the graph may write to. It takes those of `as_tensors`, which are
    floats, as tensors without axes. It holds any other float as a constant.
    """

    def __init__(
        self, compilation: Compilation, written: Collection[Symbol], as_tensors: Collection[Symbol]
    ) -> None:
        self._compilation, self._written = compilation, written
        self.env = ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, duck_shape=False
        )
        self.mode = FakeTensorMode(allow_fallback_kernels=False, shape_env=self.env)
        self.sizes: list[Placeholder] = []  # they come first, as they do from Dynamo
        self.operands: dict[Symbol, Placeholder | Any] = {}  # a constant if it is not passed
        self._by_size: dict[Hashable, Any] = {}
        self._varying: list[tuple[Any, _Read]] = []  # the fakes with symbols, and their sources
        self._seen: set[int] = set()
        self._kept: list[Any] = []  # the mode knows a real tensor's fake only while that lives
        # Tensors first, so that a number which is one of their sizes gets the same symbol.
        for at, symbol in enumerate(compilation.inputs):
            if isinstance(value := compilation.values[symbol], torch.Tensor):
                self.operands[symbol] = self._tensor(at, symbol, value)
        for at, symbol in enumerate(compilation.inputs):
            if symbol not in self.operands:
                self.operands[symbol] = self._number(at, symbol, symbol in as_tensors)

    def assume_sizes(self) -> None:
        """Guard what was asked of the symbolic sizes and strides, by us or by the compiler."""
        if not self._varying:
            return
        fakes, reads = zip(*self._varying, strict=True)
        # It holds only numbers, operators and reads of `L`.
        text = self.env.produce_guards_expression(list(fakes), ignore_static=False)
        holds = eval(f"lambda L: {text or True}", dict(SYMPY_INTERP))
        named = [(f"t{index}", read) for index, read in enumerate(reads)]
        self._compilation.tests.append(lambda values: holds({k: get(values) for k, get in named}))

    def _number(self, at: int, symbol: Symbol, as_tensor: bool) -> Any:
        value, read = self._compilation.values[symbol], operator.itemgetter(at)
        if type(value) is int:
            key = symbol.meta.value if symbol.meta else None
            fake = self._by_size[key] if key in self._by_size else self._symbol(value, False)
            self._varying.append((fake, read))
            return Placeholder(symbol.name, fake, fake, read)
        if as_tensor:
            example = _scalar(value)
            with self.mode:
                fake = torch.empty((), dtype=example.dtype, device=example.device)
            self._pair(example, fake)
            return Placeholder(symbol.name, fake, example, lambda values: _scalar(values[at]))
        self._compilation.guards.append((symbol, ValueMatchGuard(value)))
        return value

    def _tensor(self, at: int, symbol: Symbol, real: Any) -> Placeholder:
        shape = [self._size(at, symbol, axis, size) for axis, size in enumerate(real.shape)]
        ranges = [(n, n) if type(n) is int else (_MIN_SIZE, sys.maxsize) for n in shape]
        guards: list[Any] = [TensorClassGuard(real, ranges, _ALIGNMENT)]
        strides, offset = real.stride(), real.storage_offset()
        is_static = all(type(size) is int for size in shape)
        if not is_static:
            strides = self._strides(symbol, real, shape)
        # Successive batches are often slices of one tensor.
        is_batch = type(real) is torch.Tensor and not self._compilation.is_first
        if offset and (is_batch or not is_static):
            offset, is_static = self._symbol(offset, False), False
        if is_static:
            guards.append(StorageOffsetGuard(type(real), offset, _FIELDS.get(type(real))))
            # The class includes being contiguous, which fixes the stride of each longer axis.
            if not (real.is_contiguous() and all(size >= _MIN_SIZE for size in shape)):
                guards.append(StridesMatchGuard(strides))
            if _is_steady(symbol, real):
                self._compilation.steady.add(symbol)
        self._compilation.guards += [(symbol, guard) for guard in guards]

        is_written, is_leaf = symbol in self._written, real.is_leaf
        if is_written:  # a leaf refuses some writes
            self._compilation.tests.append(lambda values: values[at].is_leaf is is_leaf)
        layout = shape, strides, offset, is_leaf or not is_written
        fake = self._fake(real, *layout)
        if not is_static:
            self._varying.append((fake, operator.itemgetter(at)))
        # A compiler may try the graph out, and must not take two inputs for one.
        example = _copy(real) if is_written or id(real) in self._seen else real
        self._seen.add(id(real))
        # Running the graph on a fake can change its gradient flag.
        self._pair(example, self._fake(real, *layout) if is_written else fake)
        return Placeholder(symbol.name, fake, example, operator.itemgetter(at))

    def _pair(self, example: Any, fake: Any) -> None:
        self._kept.append(fake)
        self.mode.fake_tensor_converter.set_tensor_memo(example, fake)

    def _size(self, at: int, symbol: Symbol, axis: int, size: int) -> Any:
        key = meta_of(symbol).shape[axis]
        if type(key) is int or size < _MIN_SIZE:
            return size
        if key not in self._by_size:
            fake = self._by_size[key] = self._symbol(size, True)
            name = f"{symbol.name}_size_{axis}"
            self.sizes.append(Placeholder(name, fake, fake, lambda values: values[at].size(axis)))
        return self._by_size[key]

    def _strides(self, symbol: Symbol, real: Any, shape: list[Any]) -> list[Any]:
        """Each as the extent of another axis where it is one, and otherwise as a new symbol."""
        extents: dict[int, Any] = {0: 0, 1: 1}
        strides: list[Any] = list(real.stride())
        for axis in sorted(range(real.ndim), key=lambda axis: (real.stride(axis), -axis)):
            stride = real.stride(axis)
            if stride not in extents:
                fake = extents[stride] = self._symbol(stride, True)
                self._add_stride(symbol, axis, fake)
            strides[axis] = extents[stride]
            if stride * real.size(axis) > 1:
                extents[stride * real.size(axis)] = strides[axis] * shape[axis]
        return strides

    def _add_stride(self, symbol: Symbol, axis: int, fake: Any) -> None:
        at, name = list(self._compilation.inputs).index(symbol), f"{symbol.name}_stride_{axis}"
        self.sizes.append(Placeholder(name, fake, fake, lambda values: values[at].stride(axis)))

    def _symbol(self, value: int, is_size: bool) -> Any:
        create = self.env.create_symbol if is_size else self.env.create_unspecified_symbol
        source = LocalSource(f"s{len(self.env.var_to_range)}")
        symbol = create(value, source, DimDynamic.DYNAMIC)
        return self.env.create_symintnode(symbol, hint=value, source=source)

    def _fake(self, real: Any, shape: Any, strides: Any, offset: Any, is_leaf: bool) -> Any:
        with torch.inference_mode(False), torch.enable_grad(), self.env.suppress_guards():
            with self.mode:
                fake = torch.empty_strided(shape, strides, dtype=real.dtype, device=real.device)
                if real.storage_offset():
                    last = sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
                    memory = fake.new_empty(offset + (last + 1 if real.numel() else 0))
                    fake = memory.as_strided(shape, strides, offset).detach()
            torch._C._set_conj(fake, real.is_conj())
            torch._C._set_neg(fake, real.is_neg())
            fake.requires_grad = real.requires_grad
            fake._is_param = isinstance(real, torch.nn.Parameter)
            return fake if is_leaf else torch._C._functions.DelayedError("a fake", 1)(fake)


def assume_modes(compilation: Compilation, reads: Iterable[Callable[[], Any]]) -> None:
    """Guard the modes and switches of torch, and what these further functions give."""
    frame, state = Frame(), [*thread_state.modes(), *map(CallExprNode, (*_SWITCHES, *reads))]
    tree = GuardTree([[GuardNode(ValueMatchGuard(each.eval(frame)), [each]) for each in state]])
    compilation.tests.append(lambda values: tree.lookup(frame) is not None)


def _is_steady(symbol: Symbol, real: Any) -> bool:
    """A view is not, unless it is a parameter: the next call may well bring another."""
    is_whole = real.is_contiguous() and not real.storage_offset()
    is_fixed = all(type(size) is int for size in meta_of(symbol).shape)
    return is_fixed and (is_whole or isinstance(real, torch.nn.Parameter))


def _scalar(value: float) -> Any:
    return torch.scalar_tensor(value, dtype=torch.float64, device="cpu")


def _copy(real: Any) -> Any:
    with torch.no_grad():
        copy = real.clone()
        if copy.stride() != real.stride() or real.storage_offset():
            storage = real.untyped_storage().clone()
            copy.set_(storage, real.storage_offset(), real.shape, real.stride())
    if isinstance(real, torch.nn.Parameter):
        return torch.nn.Parameter(copy, real.requires_grad)
    return copy.requires_grad_(real.requires_grad) if real.is_leaf else _not_a_leaf(copy)


def _not_a_leaf(tensor: Any) -> Any:
    return torch._C._functions.DelayedError("an example", 1)(tensor.requires_grad_())
