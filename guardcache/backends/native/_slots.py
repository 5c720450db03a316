"""The values that pass from one block to another, and what is known of their layouts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from guardcache.backends.native._code import MAX_SIZE, Term
from guardcache.backends.native._kernel import Kernel, classes_of
from guardcache.backends.native._scalars import assign, declare, snapshot
from guardcache.backends.native._values import (
    Array,
    Either,
    Opaque,
    Scalar,
    Value,
    c_type,
    layouts_of,
    strides_for,
)
from guardcache.core import kernel_runtime as runtime
from guardcache.sir import MetaInfo, Statement, Symbol, ValueKind
from guardcache.sir.internal import meta_of

_LAYOUTS = frozenset({runtime.C_ORDER, runtime.F_ORDER, runtime.DENSE_ROWS, runtime.STRIDED})


@dataclass
class Findings:
    """What writing and running a graph's kernels has shown."""

    # The layouts that a carried array or a result of NumPy's has had every time.
    layouts: dict[Symbol, frozenset[int]] = field(default_factory=dict)
    changes: int = 0  # to those, each of which calls for a new kernel
    in_numpy: dict[Statement, str] = field(default_factory=dict)
    exits: dict[str, int] = field(default_factory=dict)  # by where Python took over

    def layout_of(self, symbol: Symbol) -> int:
        return min(self.layouts.get(symbol, _LAYOUTS))

    def narrow(self, symbol: Symbol, layouts: set[int]) -> None:
        before = self.layout_of(symbol)
        self.layouts[symbol] = self.layouts.get(symbol, _LAYOUTS) & layouts
        self.changes += self.layout_of(symbol) != before

    def count_exit(self, where: str, doubted: Sequence[Symbol]) -> None:
        self.exits[where] = self.exits.get(where, 0) + 1
        for symbol in doubted:
            self.narrow(symbol, {runtime.STRIDED})


def known(k: Kernel, value: Any, meta: MetaInfo | None) -> Any:
    """An opaque object can be passed to a symbol that has a meta."""
    return (
        k.read(value.place, meta, runtime.STRIDED, is_apart=False)
        if isinstance(value, Opaque)
        else value
    )


class Slots:
    """The variables for the values that a loop carries, or that the arms of a branch give."""

    def __init__(self, k: Kernel, findings: Findings, symbols: Sequence[Symbol]) -> None:
        self._k, self._findings, self._symbols = k, findings, symbols
        self._slots = [self._declare(each) for each in symbols]

    def _declare(self, symbol: Symbol) -> Scalar | Either | Array:
        k, meta = self._k, meta_of(symbol)
        if meta.kind is not ValueKind.ARRAY:
            return declare(k, classes_of(meta))
        names = (k.code.variable("i64") for _ in range(2 * meta.ndim))
        shape = tuple(
            n if isinstance(n, int) else Term(next(names), 0, MAX_SIZE) for n in meta.shape
        )
        strides = tuple(Term(each) for each in names)[: meta.ndim]
        data = k.code.variable(f"{c_type(meta.dtype)} *")
        flags = k.code.variable("int"), k.code.variable("int")
        return Array(meta.dtype, shape, strides, data, k.new_place(), False, *flags)

    def assign(self, values: Sequence[Any]) -> None:
        """The values are copies, so only the places in the frame need care if they are swapped."""
        k, moves = self._k, {}
        values = [known(k, x, s.meta) for x, s in zip(values, self._symbols, strict=True)]
        triples = [
            x for x in zip(self._symbols, self._slots, values, strict=True) if x[2] is not None
        ]
        for _, slot, value in triples:
            for sizes in zip(slot.shape, value.shape, strict=True):
                if isinstance(sizes[0], int):
                    k.same_size(*sizes)
        for symbol, slot, value in triples:
            if not isinstance(slot, Array):
                assign(k, slot, value)
                continue
            self._findings.narrow(symbol, layouts_of(value))
            fields = ((x.data, x.writable, x.is_owner, *x.shape, *x.strides) for x in (slot, value))
            for variable, new in zip(*fields, strict=True):
                k.code.line("" if isinstance(variable, int) else f"{variable} = {new};")
            if slot.place != value.place:
                moves[slot.place] = value.place
        spares = {source: k.new_place() for source in moves.values() if source in moves}
        for source, spare in spares.items():
            k.move(spare, source)
        for target, source in moves.items():
            k.move(target, spares.get(source, source))
            k.held.add(target)
        for spare in spares.values():
            k.move(spare)

    def read(self) -> list[Value]:
        return [
            self._read_array(symbol, slot) if isinstance(slot, Array) else snapshot(self._k, slot)
            for symbol, slot in zip(self._symbols, self._slots, strict=True)
        ]

    def _read_array(self, symbol: Symbol, slot: Array) -> Array:
        code = self._k.code
        shape = tuple(
            n if isinstance(n, int) else Term(code.variable("i64", n), 0, MAX_SIZE)
            for n in slot.shape
        )
        steps = (code.variable("i64", each) for each in slot.strides)
        strides = strides_for(self._findings.layout_of(symbol), shape, steps)
        data = code.variable(code.types[slot.data], slot.data)
        flags = code.variable("int", slot.writable), code.variable("int", slot.is_owner)
        return Array(slot.dtype, shape, strides, data, slot.place, False, *flags)
