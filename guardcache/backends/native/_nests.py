"""Nests of loops, which compute a formula into an array."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from guardcache.backends.native._code import (
    Code,
    Int,
    Term,
    bounds,
    guess,
    least,
    listed,
    product,
    words,
)
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._values import (
    Array,
    Formula,
    Operand,
    Scalar,
    Shape,
    arrays_in,
    c_type,
    memory_order,
    parts_of,
)

_BLOCK = 512  # items that go to one of NumPy's loops at a time, so that they stay in the L1 cache
_VECTOR = 64  # bytes
SHORT = 7  # items of a loop that is unrolled
_INLINED = 64  # items of a nest that gets no function of its own
_WORK_PER_THREAD = 2**16  # in items of a simple formula
_COST_OF_LOOP = 8  # of an item of one of NumPy's loops, in that unit


class Reduction(NamedTuple):
    how: str  # a C expression of the total and an item
    identity: str
    ufunc: str = ""


class _Axis(NamedTuple):
    size: Int
    strides: tuple[Int, ...]  # in each array, of which the target is the first


def load(array: Array, offset: object) -> str:
    if not array.data:
        return f"({offset})"
    item = f"{array.data}[{offset}]"
    return f"({item} != 0)" if array.dtype.kind == "b" else item


def run_loop(
    loop: str, addresses: Sequence[str], sizes: Sequence[Int], steps: Sequence[Int]
) -> str:
    operands = f"(void *[]){{{listed(addresses)}}}"
    return f"{loop}.run({operands}, {words(sizes)}, {words(steps)}, {loop}.data);"


def write_loops(
    k: Kernel,
    target: Array,
    value: Operand,
    reduction: Reduction | None = None,
    in_place: bool = False,
) -> None:
    """`in_place` says that `value` may read the very item that it replaces."""
    size = product(target.shape)
    while isinstance(value, Formula) and (value.stored or value.how == "{}"):
        if (inner := value.stored or value.operands[0]).dtype != value.dtype:
            break
        value = inner
    k.require_countable(target.shape)
    if isinstance(value, Array) and value.data and not reduction and bounds(size)[1] > _INLINED:
        k.code.line(copy_call(target, value))
    else:
        nest = _Nest(target, value, reduction, in_place)
        if reduction and not nest.is_by_rows:
            pairs = zip(target.shape, target.strides, strict=True)
            totals = target.view([1 if step == 0 else size for size, step in pairs], target.strides)
            write_loops(k, totals, Scalar(target.dtype.type, reduction.identity))
        nest.add_to(k)
    k.spend(size)


def copy_call(target: Array, source: Array) -> str:
    axes = _axes([target, source], target.shape, [target])
    layout = words(word for axis in axes for word in (axis.size, *axis.strides))
    return f"gc_copy({target.data}, {source.data}, {target.dtype.itemsize}, {len(axes)}, {layout});"


def _axes(arrays: Sequence[Array], shape: Shape, voters: Sequence[Array]) -> list[_Axis]:
    """The loops from the outermost. Neighbours that every array steps through evenly are one."""
    strides = [each.strides_in(len(shape)) for each in arrays]
    axes: list[_Axis] = []
    for at in reversed(memory_order(voters, len(shape))):
        axis = _Axis(shape[at], tuple(each[at] for each in strides))
        if axes and axis.strides == tuple(step * axes[0].size for step in axes[0].strides):
            axes[0] = _Axis(axes[0].size * axis.size, axes[0].strides)
        elif axis.size != 1:
            axes.insert(0, axis)
    return axes or [_Axis(1, (0,) * len(arrays))]


def _is_short(size: Int) -> bool:
    return isinstance(size, int) and size <= SHORT


class _Nest:
    def __init__(
        self, target: Array, value: Operand, reduction: Reduction | None, in_place: bool
    ) -> None:
        self._code, self._in_place = Code("n"), in_place
        self._target, self._value, self._reduction = target, value, reduction
        self._arrays = [target, *arrays_in(value)]
        voters = [each for each in self._arrays if each.data]
        self._axes = axes = _axes(self._arrays, target.shape, voters)
        formulas = [each for each in parts_of(value) if isinstance(each, Formula)]
        self._stages = [each for each in formulas if each.is_loop and not each.stored]
        if self._stages and _is_short(axes[-1].size):  # a call is worth it only for many items
            axes.append(axes.pop(max(range(len(axes)), key=lambda at: guess(axes[at].size))))
        # Whether each total of a reduction is complete after one pass of the innermost loop.
        self.is_by_rows = axes[-1].strides[0] == 0 and all(x.strides[0] != 0 for x in axes[:-1])
        self._indices: list[str] = []  # of the loops that are open
        self._buffers: dict[Formula, str] = {}  # the results of the stages

    def add_to(self, k: Kernel) -> None:
        size, outer = product(axis.size for axis in self._axes), self._axes[0]
        if bounds(size)[1] <= _INLINED:
            with self._code.block():
                self._write(0, outer.size)
            k.code.lines += self._code.lines
            return None
        work = size * (1 + _COST_OF_LOOP * len(self._stages))
        is_large = bounds(work)[1] >= 2 * _WORK_PER_THREAD
        if is_divisible := is_large and outer.strides[0] != 0:
            self._write(Term("start"), Term("stop"))
        else:
            self._write(0, outer.size)
        function, arguments = self._define(k)
        alone = f"{function}({arguments}, 0, {outer.size});"
        if not is_large:
            return k.code.line(alone)
        parts = f"{work} / {_WORK_PER_THREAD}" if is_divisible else 1
        shared = f"gc_share({function}, {arguments}, {outer.size}, {parts});"
        return k.code.line(f"if ({work} < {2 * _WORK_PER_THREAD}) {alone} else {shared}")

    def _define(self, k: Kernel) -> tuple[str, str]:
        """Make the nest a function of the kernel's variables in it. Equal nests share one."""
        names: dict[str, str] = {}
        body = re.sub(
            r"\bv\d+\b", lambda m: names.setdefault(m[0], f"a{len(names)}"), str(self._code)
        )
        fields = [f"{k.code.types[old]} {new}" for old, new in names.items()]
        # Only on a parameter does the compiler heed `restrict`.
        parameters = listed(fields).replace("*", "*" if self._in_place else "*restrict")
        passed = listed(f"in->{name}" for name in names.values())
        text = (
            f"INLINE void @_loops({parameters}, i64 start, i64 stop) {{\n{body}\n}}\n"
            f"struct @ {{ {'; '.join(fields)}; }};\n"
            "static __attribute__((noinline)) void @(void *arguments, i64 start, i64 stop) {\n"
            f"  struct @ *in = arguments;\n  @_loops({passed}, start, stop);\n}}"
        )
        name = k.definitions.setdefault(text, f"nest{len(k.definitions)}")
        return name, f"&(struct {name}){{{listed(names)}}}"

    def _write(self, start: Int, stop: Int, depth: int = 0) -> None:
        axis = self._axes[depth]
        if depth + 1 < len(self._axes):
            is_unrolled = depth + 2 == len(self._axes) and _is_short(self._axes[-1].size)
            with self._loop(start, stop, "INDEPENDENT" * (is_unrolled and axis.strides[0] != 0)):
                self._write(0, self._axes[depth + 1].size, depth + 1)
        elif self._reduction and axis.strides[0] == 0:
            self._write_total(start, stop, self._reduction)
        elif width := self._width_of_whole_vectors(stop - start):
            code, first = self._code, self._code.new_name("i64")
            with code.block(f"for (i64 {first} = 0; {first} < {stop}; {first} += {width})"):
                start = Term(code.variable("i64", least(Term(first), stop - width)))
                self._write_items(start, start + width)
        else:
            with self._blocks(start, stop, False) as block:
                if not self._write_stages(*block):
                    self._write_items(*block)

    def _width_of_whole_vectors(self, length: Int) -> int:
        """A short row is done sooner if its last vector overlaps the one before, than if its last
        items are done one by one. This is 0 if that is wrong or useless."""
        parts = [each for each in parts_of(self._value) if each.shape]
        width = _VECTOR // min(each.dtype.itemsize for each in [self._target, *parts])
        is_plain = not (self._stages or self._reduction or self._in_place)
        is_dense = all(step in (0, 1) for step in self._axes[-1].strides)
        is_short = isinstance(length, int) and width < length <= _BLOCK and length % width
        return width if is_plain and is_dense and is_short else 0

    @contextlib.contextmanager
    def _blocks(self, start: Int, stop: Int, is_wanted: bool) -> Iterator[tuple[Int, Int]]:
        """Cut the innermost axis into stretches, if it needs buffers or partial sums."""
        if not (self._stages or is_wanted) or bounds(self._axes[-1].size)[1] <= _BLOCK:
            yield start, stop
            return
        code, first = self._code, self._code.new_name("i64")
        with code.block(f"for (i64 {first} = {start}; {first} < {stop}; {first} += {_BLOCK})"):
            yield Term(first), Term(code.variable("i64", f"least({first} + {_BLOCK}, {stop})"))

    def _write_stages(self, start: Int, stop: Int) -> bool:
        """Run NumPy's loops into buffers. Returns whether the last one wrote to the target."""
        # For other outputs, NumPy's loops take slower paths that round differently.
        is_plain_target = not (self._reduction or self._in_place) and self._axes[-1].strides[0] == 1
        for stage in self._stages:
            rows = [self._row(each, start, stop) for each in stage.operands]
            if is_last := stage is self._value and is_plain_target:
                rows.append(self._row(self._target, start, stop))
            else:
                self._buffers[stage] = self._buffer(stage)
                rows.append((self._buffers[stage], stage.dtype.itemsize))
            addresses, steps = zip(*rows, strict=True)
            self._code.line(run_loop(stage.how, addresses, [stop - start], steps))
            if is_last:
                return True
        return False

    def _write_items(self, start: Int, stop: Int) -> None:
        code, target = self._code, self._target
        with self._loop(start, stop, "INDEPENDENT") as index:
            item, place = self._item(self._value, index, start, {}), self._offset(target)
            if self._reduction:
                total = code.variable(c_type(target.dtype), load(target, place))
                item = self._reduction.how.format(total, item)
            code.line(f"{target.data}[{place}] = {item};")

    def _write_total(self, start: Int, stop: Int, reduction: Reduction) -> None:
        """Reduce the innermost axis. Compilers vectorise that for integers, but not for floats."""
        code, target, place = self._code, self._target, self._offset(self._target)
        ctype, how = c_type(target.dtype), reduction.how
        first = reduction.identity if self.is_by_rows else load(target, place)
        is_hard = target.dtype.kind in "fc" and not _is_short(self._axes[-1].size)
        is_sum = is_hard and reduction.ufunc == "add"
        if is_ranked := is_hard and reduction.ufunc in ("maximum", "minimum"):
            is_max = int(reduction.ufunc == "maximum")
            rank = f"rank_of_{ctype}({{}}, {is_max})"
            total = code.variable(ctype.replace("f", "i"), rank.format(first))
            how = f"{{0}} {'<>'[is_max]} {{1}} ? {{0}} : {{1}}"
        else:
            wide = np.result_type(target.dtype, float) if is_sum else target.dtype
            total = code.variable(c_type(wide), first)
        with self._blocks(start, stop, is_sum) as block:
            self._write_stages(*block)
            part = code.variable(ctype) if is_sum else total
            pragma = f'_Pragma("omp simd reduction(+:{part})")' if is_sum else " "
            with self._loop(*block, pragma) as index:
                item = self._item(self._value, index, block[0], {})
                item = code.variable(code.types[total], rank.format(item)) if is_ranked else item
                code.line(f"{part} = {how.format(part, item)};")
            if is_sum:
                code.line(f"{total} += {part};")
        result = f"{ctype}_of_rank({total})" if is_ranked else total
        code.line(f"{target.data}[{place}] = {result};")

    def _buffer(self, value: Operand) -> str:
        """The spare items keep NumPy from taking neighbouring buffers for overlapping ones."""
        size = min(bounds(self._axes[-1].size)[1], _BLOCK)
        return self._code.buffer(c_type(value.dtype), max(size, 0) + 16)

    @contextlib.contextmanager
    def _loop(self, start: Int, stop: Int, pragma: str = "") -> Iterator[str]:
        code, index = self._code, self._code.new_name("i64")
        if pragma and _is_short(stop - start):
            pragma = f'_Pragma("GCC unroll {SHORT}")'
        code.line(pragma)
        self._indices.append(index)
        with code.block(f"for (i64 {index} = {start}; {index} < {stop}; {index}++)"):
            yield index
        self._indices.pop()

    def _strides(self, array: Array) -> list[Int]:
        at = next(at for at, each in enumerate(self._arrays) if each is array)
        return [axis.strides[at] for axis in self._axes]

    def _offset(self, array: Array) -> Int:
        pairs = zip(self._indices, self._strides(array), strict=False)
        return sum(Term(index) * step for index, step in pairs)

    def _row(self, value: Operand, start: Int, stop: Int) -> tuple[str, Int]:
        """The address and the stride in bytes of a value's items in the current block."""
        code, item = self._code, value.dtype.itemsize
        if isinstance(value, Formula) and value.stored:
            value = value.stored
        if isinstance(value, Scalar):
            return f"&({c_type(value.dtype)}){{{value.text}}}", 0
        if isinstance(value, Array) and value.data:
            step = self._strides(value)[-1]
            return f"{value.data} + {self._offset(value) + start * step}", step * item
        if isinstance(value, Formula) and value in self._buffers:
            return self._buffers[value], item
        buffer = self._buffer(value)
        with self._loop(start, stop, "INDEPENDENT") as index:
            code.line(f"{buffer}[{index} - {start}] = {self._item(value, index, start, {})};")
        return buffer, item

    def _item(self, value: Operand, index: str, start: Int, done: dict[int, str]) -> str:
        if isinstance(value, Scalar):
            return value.text
        if id(value) not in done:
            if isinstance(value, Array):
                text = load(value, self._offset(value))
            elif value.stored:
                text = self._item(value.stored, index, start, done)
            elif value.is_loop:
                text = f"{self._buffers[value]}[{index} - {start}]"
            else:
                text = value.how.format(
                    *(self._item(x, index, start, done) for x in value.operands)
                )
            done[id(value)] = self._code.variable(c_type(value.dtype), text)
        return done[id(value)]
