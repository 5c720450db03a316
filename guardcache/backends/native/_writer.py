"""Writes a graph as one C function, statement by statement."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from guardcache._ops.lowering import NotLoweredError, apply_lowering
from guardcache.backends.native import _arrays, _elementwise, _reductions  # noqa: F401
from guardcache.backends.native._code import Int, Term, bounds, range_length
from guardcache.backends.native._exits import Rest, RestOfControl, single
from guardcache.backends.native._kernel import RESULT, Kernel, classes_of, fits_c
from guardcache.backends.native._memory import in_memory
from guardcache.backends.native._scalars import as_int, as_scalar, as_value, narrowed, truth
from guardcache.backends.native._slots import Findings, Slots, known
from guardcache.backends.native._values import (
    Either,
    Opaque,
    Scalar,
    Selection,
    Value,
    formula_of,
    is_pending,
    scalar_of,
)
from guardcache.core import kernel_runtime as runtime
from guardcache.sir import Graph, MetaInfo, Statement, Symbol, ValueKind
from guardcache.sir.internal import Control, last_reads, map_symbols, meta_of

_STRETCH = 2**16  # iterations of a loop over scalars, between looks at the fuel
# Of the operators that NumPy runs, those whose results are mostly in C order.
_IN_C_ORDER = ("matmul", "dot", "eye", "identity", "pad", "tile", "repeat", "indices", "cov")
_INT = MetaInfo.from_number_type(int)
_MAX_BOUND = 2**62 - 1  # of a range, so that its length fits 64 bits


def where_is(statement: Statement) -> str:
    at = statement.location
    return f"{statement.op}" + (f" at {os.path.basename(at.file)}:{at.line}" if at else "")


def write_kernel(graph: Graph, layouts: Sequence[int], findings: Findings) -> Kernel:
    """`layouts` has that of each input, and then whether inputs may overlap."""
    while True:
        changes, k = findings.changes, Kernel(len(graph.inputs))
        inputs = {symbol: Opaque(1 + at) for at, symbol in enumerate(graph.inputs)}
        block = _Block(k, findings, graph, inputs, None)
        for (symbol, value), layout in zip(inputs.items(), layouts, strict=False):
            if symbol in block.values:
                block.values[symbol] = k.read(value.place, symbol.meta, layout, not layouts[-1])
        outputs = block.write()
        k.code.line(
            k.call(k.new_place(runtime.pack), outputs, range(RESULT, RESULT + 1), is_last=True)
        )
        k.code.line("return 1;")
        if changes == findings.changes:
            return k


def _way_out(k: Kernel, write: Callable[[], str]) -> Callable[[], str]:
    """Reserve this spot for code that a later check can jump to. It is written on first use."""
    line = k.code.gap()

    def jump() -> str:
        if not k.code.lines[line]:
            k.code.lines[line] = f"if (0) {{ out{line}: {write()} }}"
        return f"goto out{line}"

    return jump


class _Block:
    """`after` is where the kernel goes once Python has finished this block. The graph has none."""

    def __init__(
        self,
        k: Kernel,
        findings: Findings,
        graph: Graph,
        inputs: dict[Symbol, Any],
        after: Callable[[], str] | None,
    ) -> None:
        self._k, self._findings, self._graph, self._after = k, findings, graph, after
        self._last_read = last_reads(graph.statements, graph.outputs)
        self._needed_in_c = set(last_reads(graph.statements, graph.outputs if after else ()))
        self.values: dict[Symbol, Value] = {s: v for s, v in inputs.items() if s in self._last_read}
        self._checkpoint(0)

    def write(self) -> list[Value]:
        k = self._k
        for position, statement in enumerate(self._graph.statements):
            inputs = {symbol: self.values[symbol] for symbol in statement.inputs}
            for symbol in inputs:
                if self._last_read[symbol] == position:
                    del self.values[symbol]
            k.statement, k.needed = statement, [*filter(is_pending, self.values.values())]
            held = len(k.held)
            if statement.mutates or statement.blocks:
                self._settle()
            if isinstance(control := statement.op.function, Control) and _fits_c(statement):
                self._write_control(position, statement, control, inputs)
            elif not self._lower(statement, inputs):
                self._call_numpy(position, statement, inputs)
            may_free = self._after is None and len(k.held) > held
            if statement.mutates or (may_free and not any(map(is_pending, self.values.values()))):
                self._checkpoint(position + 1)
        self._settle()
        return [self.values[symbol] for symbol in self._graph.outputs]

    def _settle(self) -> None:
        """Compute all that is pending, as memory is about to change or Python may need it."""
        self._k.needed = [*filter(is_pending, self.values.values())]
        for symbol, value in self.values.items():
            self.values[symbol] = in_memory(self._k, value)

    def _define(self, symbols: Sequence[Symbol], values: Sequence[Value]) -> None:
        pairs = zip(symbols, values, strict=True)
        self.values.update((symbol, value) for symbol, value in pairs if symbol in self._last_read)

    # Ways out

    def _checkpoint(self, position: int, doubted: Sequence[Symbol] = ()) -> None:
        """From here on, a failed check lets Python go on from this position."""
        k = self._k
        self._settle()
        if self._after is None:
            used = {getattr(value, "place", None) for value in self.values.values()}
            for place in sorted(k.held - used):
                k.code.line(f"gc_move(frame, {place}, -1);")
            k.held &= used
        k.way_out = _way_out(k, functools.partial(self._rest, position, dict(self.values), doubted))

    def _rest(
        self, position: int, live: dict[Symbol, Value], doubted: Sequence[Symbol] | None
    ) -> str:
        """`doubted` is None if an inner block has already reported the exit."""
        k, statements = self._k, self._graph.statements
        report: Callable[[], None] = lambda: None  # noqa: E731
        if doubted is not None:
            where = where_is((statements[: position + 1] or [k.statement])[-1])
            report = functools.partial(self._findings.count_exit, where, doubted)
        rest = k.new_place(Rest(self._graph, position, list(live), report))
        call = k.call(rest, list(live.values()), range(RESULT, RESULT + 1), is_last=True)
        return f"{call} {self._after() if self._after else 'return 1'};"

    # Plain statements

    def _lower(self, statement: Statement, inputs: dict[Symbol, Any]) -> bool:
        try:
            if isinstance(statement.op.function, Control):
                raise NotLoweredError("C has no type for a value that it tests or carries")
            if statement.blocks or "native" not in statement.primitive.lowerings:
                raise NotLoweredError("it has no lowering")
            metas = [each.meta for each in (*inputs, *statement.outputs)]
            if statement.primitive.name != "constant" and not all(map(fits_c, metas)):
                raise NotLoweredError("C has no type for one of its values")
            if not (statement.outputs or statement.mutates) or None in inputs.values():
                raise NotLoweredError("nothing reads its result")
            operands = map_symbols(statement.operands, inputs.__getitem__)
            value = apply_lowering("native", self._k, statement, operands)
            results = zip(statement.outputs, value if statement.unpacks else [value], strict=False)
            self._define(statement.outputs, [self._as(s.meta, each) for s, each in results])
        except NotLoweredError as reason:
            self._findings.in_numpy[statement] = str(reason)
            return False
        return True

    def _as(self, meta: MetaInfo | None, value: Any) -> Value:
        """The value as a scalar or as an array, whichever NumPy gives."""
        if value is None or meta is None:
            return None
        if meta.kind is not ValueKind.ARRAY:
            value = as_scalar(self._k, value)
            is_right = {each.cls for each in value.choices} <= set(classes_of(meta))
        else:
            value = formula_of(value, ()) if isinstance(value, Scalar) else value
            ndim = 1 if isinstance(value, Selection) else len(value.shape)
            is_right = not isinstance(value, Either) and value.dtype == meta.dtype
            is_right &= ndim == meta.ndim
        if not is_right:
            raise NotLoweredError("NumPy gives it another type")
        return value  # type: ignore[no-any-return]

    def _call_numpy(self, position: int, statement: Statement, inputs: dict[Symbol, Any]) -> None:
        k, outputs = self._k, statement.outputs
        self._settle()
        values = [in_memory(k, value) for value in inputs.values()]
        places = _new_places(k, len(outputs))
        k.code.line(k.call(k.new_place(single(statement, list(inputs))), values, places))
        k.code.line("fuel -= 1024;")
        k.pauses_due += 1
        self._define(outputs, [*map(Opaque, places)])
        primitive = statement.primitive
        is_new = primitive.rule is not None and len(outputs) == 1 and not statement.aliases
        arrays = [each for each in outputs if each.meta and each.meta.shape]
        for symbol in arrays:
            if not (is_new and (meta_of(symbol).ndim == 1 or primitive.name in _IN_C_ORDER)):
                self._findings.layouts[symbol] = frozenset({runtime.STRIDED})
        k.held.update(places)
        self._checkpoint(position + 1, arrays)
        for symbol, place in zip(outputs, places, strict=True):
            if symbol in self._needed_in_c:
                layout = self._findings.layout_of(symbol)
                self.values[symbol] = k.read(place, symbol.meta, layout, is_new)
        self._checkpoint(position + 1)

    # Loops and branches

    def _write_control(
        self, position: int, statement: Statement, control: Control, inputs: dict[Symbol, Any]
    ) -> None:
        k = self._k
        args = [
            in_memory(k, inputs[x]) if type(x) is Symbol else _constant(x) for x in statement.args
        ]
        head, initial, captured = control.split(args)
        symbols = statement.blocks[0].inputs
        receivers = symbols[len(symbols) - len(captured) :]
        captured = [known(k, x, s.meta) for x, s in zip(captured, receivers, strict=True)]
        if control.name != "if":  # check this once, and not in the loop
            for symbol in statement.mutates:
                k.require(getattr(in_memory(k, inputs[symbol]), "writable", "1"))
        live, before = dict(self.values), k.way_out

        def write_block(block: Graph, own: Sequence[Value], state: Sequence[Value]) -> list[Value]:
            """`state` is what Python needs to know of the loop."""

            def leave() -> str:
                places = _new_places(k, len(statement.outputs))
                finish = k.new_place(RestOfControl(statement, control))
                call = k.call(finish, [Opaque(RESULT), *state], places, is_last=True)
                results = dict(zip(statement.outputs, map(Opaque, places), strict=True))
                return f"{call} {self._rest(position + 1, live | results, None)}"

            values = dict(zip(block.inputs, [*own, *captured], strict=True))
            return _Block(k, self._findings, block, values, _way_out(k, leave)).write()

        if control.name == "if":
            condition = truth(k, head[0])
            slots = Slots(k, self._findings, statement.outputs)
            for header, block in zip([f"if ({condition})", "else"], control.blocks, strict=True):
                with k.code.block(header):
                    slots.assign(write_block(block, [], []))
        else:
            (block,), first = control.blocks, int(control.name == "for")
            slots = Slots(k, self._findings, block.inputs[first : first + control.carried])
            slots.assign(initial)

            def iteration(*range_: Scalar) -> str | None:
                outputs = write_block(block, [*range_[:1], *slots.read()], [*range_, *captured])
                test = k.code.variable("int", truth(k, outputs[0])) if control.has_test else None
                slots.assign(outputs[control.has_test :])
                return test

            _write_loop(k, [as_int(k, known(k, each, _INT)) for each in head], iteration)
        k.way_out = before
        pairs = zip(slots.read(), statement.outputs, strict=True)
        self._define(statement.outputs, [narrowed(k, x, classes_of(meta_of(s))) for x, s in pairs])
        if not statement.mutates:  # or Python would repeat the whole loop
            self._checkpoint(position + 1)


def _write_loop(k: Kernel, head: Sequence[Int], iteration: Callable[..., str | None]) -> None:
    """A light body runs in stretches without a call, so that it can keep all in registers."""
    code, count = k.code, None
    if head:
        start, stop, step = head
        for each in head:
            k.require_between(each, -_MAX_BOUND, _MAX_BOUND)
        k.require(f"{step} != 0")
        count = code.named(range_length(start, stop, step or 1))
    is_short = count is not None and bounds(count)[1] <= _STRETCH
    done, end = code.variable("i64"), f"end{code.gap()}"
    with code.block("" if is_short else "for (;;)"):
        stretch = f"{done} + {_STRETCH}"
        stretch = stretch if count is None else f"least({stretch}, {count})"
        limit = code.variable("i64", count if is_short else stretch)
        with code.block(f"for (; {done} < {limit}; {done}++)"):
            due, range_ = k.pauses_due, []
            if head:
                index = code.variable("i64", start + Term(done) * step)
                range_ = [scalar_of(x) for x in (Term(index, *_bounds_of_index(*head)), stop, step)]
            test = iteration(*range_)
            if k.pauses_due > due:
                k.pause_if_due()
            if test:
                code.line(f"if (!{test}) goto {end};")
        if not is_short:
            code.line("" if count is None else f"if ({done} >= {count}) break;")
            code.line(f"fuel -= {_STRETCH};")
            k.pause_if_due()
    code.line(f"{end}: fuel -= 1 + ({done} & {_STRETCH - 1 if not is_short else -1});")
    k.pauses_due += 1
    k.has_work = True


def _bounds_of_index(start: Int, stop: Int, step: Int) -> tuple[int, int]:
    low, high = bounds(start)
    if bounds(step)[0] > 0:
        high = bounds(stop)[1] - 1
    else:
        low = min(low, bounds(stop)[0] + 1)
        high = high if bounds(step)[1] < 0 else max(high, bounds(stop)[1])
    low = max(low, -_MAX_BOUND)
    return low, max(low, min(high, _MAX_BOUND))


def _constant(value: Any) -> Value:
    return None if value is None else as_value(value)


def _new_places(k: Kernel, count: int) -> range:
    places = range(len(k.frame), len(k.frame) + count)
    k.frame += [None] * count
    return places


def _fits_c(statement: Statement) -> bool:
    """Whether C can hold all that a loop or a branch tests, carries and gives."""
    control = statement.op.function
    assert isinstance(control, Control)
    head, initial, _ = control.split(statement.args)
    given = [each for block in control.blocks for each in block.outputs]
    try:
        for each in (*head, *initial, *given, *statement.outputs):
            if type(each) is not Symbol:
                _constant(each)
            elif each.meta is not None and not fits_c(each.meta):
                return False
    except NotLoweredError:
        return False
    tests = [*head[: control.name == "if"], *given[: control.has_test]]
    return all(each.meta for each in (*tests, *statement.outputs) if type(each) is Symbol)
