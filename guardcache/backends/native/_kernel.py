"""One kernel as it is being written: its code, its frame, and the ways out of C."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends.native._code import MAX_SIZE, Code, Int, Term, bounds, product, words
from guardcache.backends.native._values import (
    NUMBERS,
    Array,
    DType,
    Either,
    Opaque,
    Scalar,
    Shape,
    c_type,
    dense_strides,
    has_c_type,
    strides_for,
)
from guardcache.core import kernel_runtime as runtime
from guardcache.sir import MetaInfo, Statement, ValueKind
from guardcache.sir.internal import meta_of

RESULT = 0  # the place in the frame of the tuple of outputs. The inputs follow it.
_ON_STACK = 64  # items
_FUEL = 2**20  # items or iterations between pauses


def fits_c(meta: MetaInfo | None) -> bool:
    if meta is None or meta.kind is ValueKind.TENSOR:
        return False
    return all(has_c_type(each.dtype) for each in meta.alternatives or [meta])


def classes_of(meta: MetaInfo) -> list[type]:
    return [each.python_type for each in meta.alternatives or [meta]]


def _type_words(cls: type) -> tuple[int, int]:
    return int(runtime.NUMBER if cls in NUMBERS else runtime.SCALAR), np.dtype(cls).num


def _let_python_run() -> None:
    """Entering a Python function runs signal handlers, and gives other threads their turn."""


class _Allocation(NamedTuple):
    line: int
    declaration: str
    call: str
    array: Array


class Kernel:
    """The writer keeps the attributes below up to date, for the statement that is being lowered."""

    statement: Statement
    way_out: Callable[[], str]  # the C statement for a failed check. Python then does the rest.
    needed: list[Any]  # the values that will be read later

    def __init__(self, input_count: int) -> None:
        self.code = Code("v")
        self.frame: list[Any] = [None] * (1 + input_count)
        self.definitions: dict[str, str] = {}  # C that precedes the kernel, and the name it defines
        self.loops: dict[str, tuple[int, int]] = {}  # NumPy's, by their names in C
        self.held: set[int] = set()  # the places that may keep large arrays alive
        self.has_work = False  # that C does faster than NumPy
        self.pauses_due = 0  # grows with each piece of work whose time is not negligible
        self._pause, self._none = self.new_place(_let_python_run), self.new_place()
        self._allocations: list[_Allocation] = []
        self._shared: set[int] = set()  # the places whose arrays may outlive an iteration
        self._passed: set[int] = set()  # those that Python may see

    @property
    def result(self) -> MetaInfo:
        return meta_of(self.statement.outputs[0])

    def source(self) -> str:
        kept = [self._write_allocation(*each) for each in self._allocations]
        definitions = [text.replace("@", name) for text, name in self.definitions.items()]
        head = f"int kernel(void *frame) {{\n  i64 fuel = {_FUEL};{''.join(kept)}"
        return "\n".join([*definitions, head, str(self.code), "}\n"])

    def _write_allocation(self, line: int, declaration: str, call: str, array: Array) -> str:
        """An array that dies with its iteration is allocated once, or lies on the stack."""
        size, name, kept = product(array.shape), array.data, ""
        if isinstance(size, int) and size <= _ON_STACK and array.place not in self._passed:
            self.code.lines[line] = f"{c_type(array.dtype)} {name}[{max(size, 1)}];"
            return ""
        if isinstance(size, int) and array.place not in self._shared:
            kept = f" void *kept_{name} = 0;"
            call = f"kept_{name} = kept_{name} ? kept_{name} : {call}"
        self.code.lines[line] = f"{declaration} = {call}; if (RARELY(!{name})) return 0;"
        return kept

    def new_place(self, content: object = None) -> int:
        self.frame.append(content)
        return len(self.frame) - 1

    def require(self, condition: str) -> None:
        """Go on in C only if this holds. It may not read memory."""
        if condition != "1" and self.code.is_new(condition):
            self.leave_if(f"!({condition})")

    def leave_if(self, condition: str) -> None:
        self.code.line(f"if (RARELY({condition})) {self.way_out()};")

    def require_between(self, value: Int, low: Int, high: Int) -> None:
        if bounds(value)[0] < bounds(low)[1]:
            self.require(f"{value} >= {low}")
        if bounds(value)[1] > bounds(high)[0]:
            self.require(f"{value} <= {high}")

    def same_size(self, a: Int, b: Int) -> Int:
        if a != b:
            self.require(f"{a} == {b}")
        return b if isinstance(b, int) else a

    def spend(self, work: Int) -> None:
        """Count work towards the next pause, in which Ctrl-C is seen."""
        self.has_work = True
        if bounds(work)[1] > _ON_STACK:
            self.code.line(f"fuel -= {work};")
            self.pauses_due += 1

    def pause_if_due(self) -> None:
        with self.code.block("if (RARELY(fuel < 0))"):
            self.code.line(f"fuel = {_FUEL};")
            self.code.line(self.call(self._pause, []))

    def inner_loop(self, ufunc: np.ufunc, dtypes: Sequence[DType]) -> str:
        name = "_".join(["gc_loop", ufunc.__name__, *(each.name for each in dtypes)])
        addresses = runtime.inner_loop(ufunc, tuple(each.num for each in dtypes))
        if addresses is None or not all(map(has_c_type, dtypes)):
            raise NotLoweredError("C cannot call NumPy's loop for these dtypes")
        self.loops[name], self.definitions[f"Loop {name};"] = addresses, name
        return name

    def allocate(
        self, dtype: DType, shape: Shape, order: Sequence[int] | None = None, zeroed: bool = False
    ) -> Array:
        strides, place, _ = dense_strides(shape, order), self.new_place(), self.new_place()
        self.require_countable(shape)
        layout = f"{dtype.num}, {len(shape)}, {words([*shape, *strides])}, {int(zeroed)}"
        ctype = f"{c_type(dtype)} *"
        array = Array(dtype, shape, strides, self.code.new_name(ctype), place, is_owner="1")
        call = f"gc_allocate(frame, {place}, {layout})"
        self._allocations.append(_Allocation(self.code.gap(), ctype + array.data, call, array))
        if zeroed:  # on every iteration
            self._shared.add(place)
            self._passed.add(place)
        if bounds(product(shape))[1] > _ON_STACK:
            self.held |= {place, place + 1}
        return array

    def scratch(
        self, dtype: DType, shape: Shape, order: Sequence[int] | None = None, on_heap: bool = False
    ) -> Array:
        """An array that never reaches Python. A small one lasts until its C block ends."""
        strides, size, place = dense_strides(shape, order), product(shape), -1
        if bounds(size)[1] <= _ON_STACK and not on_heap:
            data = self.code.buffer(c_type(dtype), max(bounds(size)[1], 1))
        else:
            place = self.new_place()
            self.require_countable(shape)
            reserved = f"gc_reserve(frame, {place}, {size * dtype.itemsize})"
            data = self.code.variable(f"{c_type(dtype)} *", reserved)
            self.code.line(f"if (RARELY(!{data})) return 0;")
            self.held.add(place)
        return Array(dtype, shape, strides, data, place)

    def require_countable(self, shape: Shape) -> None:
        """No product of these sizes may overflow."""
        if bounds(product(shape))[1] > MAX_SIZE:
            self.require(" * ".join(["1.0", *map(str, shape)]) + f" <= {MAX_SIZE}")

    def move(self, target: int, source: int = -1) -> None:
        """Make a place refer to the object at another, or to nothing."""
        self._shared.add(source)
        self._passed.add(source)
        self.code.line(f"gc_move(frame, {target}, {source});")

    def call(
        self, function: int, values: Sequence[Any], results: range = range(0), is_last: bool = False
    ) -> str:
        """The C statement that calls the function at a place, and returns if that raises."""
        values = [Opaque(self._none) if each is None else each for each in values]
        places = {each.place for each in values if isinstance(each, Array)}
        self._passed |= places
        self._shared |= set() if is_last else places
        passed = words(word for value in values for word in _words_for(value))
        arguments = f"frame, {function}, {len(values)}, {passed}, {results.start}, {len(results)}"
        return f"if (gc_call({arguments})) return 0;"

    def read(
        self, place: int, meta: MetaInfo | None, layout: int, is_apart: bool
    ) -> Scalar | Either | Array | Opaque:
        """Take the object at a place into C variables."""
        if meta is None or not fits_c(meta):
            return Opaque(place)
        if meta.kind is ValueKind.ARRAY:
            return self._read_array(place, meta, layout, is_apart)
        code, classes = self.code, classes_of(meta)
        targets = [code.variable(c_type(np.dtype(cls))) for cls in classes]
        tests = [
            "gc_read_scalar(frame, {}, {}, {}, &{})".format(place, *_type_words(cls), target)
            for cls, target in zip(classes, targets, strict=True)
        ]
        tag = code.variable("int", "".join(f"{t} ? {i} : " for i, t in enumerate(tests)) + "-1")
        self.leave_if(f"{tag} < 0")
        # Copies, since a variable whose address was taken cannot stay in a register.
        copies = [code.variable(code.types[target], target) for target in targets]
        choices = tuple(map(Scalar, classes, copies))
        return Either(tag, choices) if len(choices) > 1 else choices[0]

    def _read_array(self, place: int, meta: MetaInfo, layout: int, is_apart: bool) -> Array:
        code, ndim = self.code, meta.ndim
        out = code.buffer("i64", 2 + 2 * ndim)
        wanted = f"{meta.dtype.num}, {ndim}, {int(layout)}"
        self.leave_if(f"!gc_read_array(frame, {place}, {wanted}, {out})")
        fields = (code.variable("i64", f"{out}[{at}]") for at in itertools.count())
        data = code.variable(f"{c_type(meta.dtype)} *", f"(void *){out}[0]")
        _, writable = next(fields), next(fields)
        sizes = [Term(next(fields), 0, MAX_SIZE) for _ in range(ndim)]
        shape = tuple(
            self.same_size(size, known) if isinstance(known, int) else size
            for size, known in zip(sizes, meta.shape, strict=True)
        )
        strides = strides_for(layout, shape, fields)
        return Array(meta.dtype, shape, strides, data, place, is_apart, writable, "1")


def _words_for(value: Any) -> list[object]:
    if isinstance(value, Opaque) or (isinstance(value, Array) and value.is_owner == "1"):
        return [value.place]
    if isinstance(value, Array):
        code = f"{value.is_owner} ? {int(runtime.OWNER)} : {int(runtime.VIEW)}"
        head = [code, value.dtype.num, value.place, f"(i64){value.data}", len(value.shape)]
        return [*head, *value.shape, *value.strides]
    if isinstance(value, Scalar):
        return [*_type_words(value.cls), f"(i64)&({c_type(value.dtype)}){{{value.text}}}"]
    return [
        "".join(f"{value.tag} == {i} ? {word} : " for i, word in enumerate(column[:-1]))
        + str(column[-1])
        for column in zip(*map(_words_for, value.choices), strict=True)
    ]
