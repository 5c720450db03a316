"""A loop or a branch that writes to nothing, as one computation with the control flow of `lax`.

Where plain code could raise, or a Python number would not fit its tensor, the computation *gives
up*. It then leaves all of its loops, and the statement runs again in Python.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from guardcache._ops import SIZE_OF
from guardcache._ops.generated import RAISE, SCATTER
from guardcache._ops.lowering import NotLoweredError, native
from guardcache.backends._offload.builder import Lowered, lower
from guardcache.backends._offload.fusion import expand
from guardcache.backends._offload.placement import split_store
from guardcache.backends._offload.target import Function, Target
from guardcache.sir import Graph, MetaInfo, Statement, Symbol, Update, ValueKind
from guardcache.sir.internal import (
    CONSTANT,
    Control,
    index_parts,
    is_array,
    is_static,
    is_unknown,
    map_symbols,
    meta_of,
)

_EXACT = 2**53  # a float64 holds each int below this, so it can vouch for arithmetic in int64
_UNSET, _VIEW = -1, -2  # tags
_ON_NUMBERS: dict[Any, Function] = {
    **{getattr(operator, n): getattr(operator, n) for n in ("lt", "le", "eq", "ne", "gt", "ge")},
    **{
        getattr(operator, prefix + name): getattr(operator, name)
        for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")
        for prefix in ("", "i")
    },
    **dict.fromkeys((operator.truth, bool), lambda a: a != 0),
    **dict.fromkeys((int, float, operator.index, operator.pos), lambda a: a),
    operator.not_: lambda a: a == 0,
    operator.neg: operator.neg,
    abs: abs,
    **{getattr(math, n): getattr(jnp, n) for n in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
}


class _Value(NamedTuple):
    """The `tag` of a scalar says which of its alternatives it is. That of an array is its `id`."""

    tensor: Any
    tag: Any = None


@dataclass
class _Path:
    """What a block knows while it is traced. Only `is_sound` and `last_tag` pass between blocks."""

    values: dict[Symbol, _Value]
    is_sound: Any
    last_tag: Any

    def require(self, condition: Any) -> None:
        self.is_sound = self.is_sound & condition

    def tensor(self, operand: Any, dtype: Any = None) -> Any:
        value = self.values[operand].tensor if type(operand) is Symbol else operand
        if type(value) is int and abs(value) >= _EXACT:
            raise NotLoweredError("a constant is too large")
        tensor = jnp.asarray(value)
        cast = tensor.astype(tensor.dtype if dtype is None else dtype)
        if cast.dtype != tensor.dtype and cast.dtype.kind in "iu":
            self.require(cast == tensor)
        return cast

    def truth(self, operand: Any) -> Any:
        return self.tensor(operand).reshape(()) != 0

    def passed(self, operands: Sequence[Any], receivers: Sequence[Symbol]) -> list[_Value]:
        """The operands in the one form that their receivers have on every path."""
        return [self._pass(a, meta_of(b)) for a, b in zip(operands, receivers, strict=True)]

    def _pass(self, operand: Any, meta: MetaInfo) -> _Value:
        value = self.values[operand] if type(operand) is Symbol else _Value(operand)
        if value.tensor is None:  # nothing will read it
            return _Value(jnp.zeros(meta.shape, native(meta.dtype)), jnp.int64(_UNSET))
        if meta.kind is ValueKind.ARRAY:
            if value.tag is None:
                self.last_tag += 1
                value = self.values[operand] = _Value(value.tensor, self.last_tag)
            return value
        own = self.tensor(operand)
        tensor = own.astype(native(meta.dtype))
        if own.dtype != tensor.dtype:
            self.require(tensor.real.astype(own.dtype) == own)
        types, given = (
            _types(meta),
            _types(meta_of(operand)) if type(operand) is Symbol else [type(operand)],
        )
        # A loop's output may be known not to have the type that was carried into it.
        tags = jnp.array([types.index(each) if each in types else 0 for each in given], jnp.int64)
        return _Value(tensor, tags[0 if value.tag is None else value.tag])


_Step = Callable[[_Path], None]


def compile_control(graph: Graph, target: Target) -> Function:
    """`graph` is one such statement. Both this and the result raise `NotLoweredError`."""
    (statement,) = graph.statements
    planner, inputs, outputs = _Planner(target), graph.inputs, statement.outputs
    step = planner.step(statement)
    metas = [meta_of(symbol) for symbol in inputs]

    def function(*operands: Any) -> list[Any]:
        pairs = zip(inputs, operands[::2], operands[1::2], strict=True)
        values = {symbol: _Value(tensor, tag) for symbol, tensor, tag in pairs}
        path = _Path(values, jnp.bool(True), jnp.int64(len(inputs)))
        step(path)
        return [path.is_sound, *(part for symbol in outputs for part in values[symbol])]

    compiled = target.compile(function, True, 1 + 2 * len(outputs))
    failure = ""

    def operands_of(value: Any, at: int) -> tuple[Any, Any]:
        meta = metas[at]
        if not np.size(value):
            raise NotLoweredError("an array is empty")
        if meta.kind is ValueKind.ARRAY:
            return target.to_tensor(value, native(meta.dtype)), np.int64(at)
        if type(value) is int and abs(value) >= _EXACT:
            raise NotLoweredError("an int is too large")
        tag = np.int64(_types(meta).index(type(value)))
        if planner.takes_sizes and meta.value is not None:
            return value, tag
        tensor = np.asarray(value).astype(native(meta.dtype))
        if meta.alternatives and tensor.item() != value:
            raise NotLoweredError("a number does not fit its dtype")
        return tensor, tag

    def call(*values: Any) -> list[Any]:
        nonlocal failure
        if failure:
            raise NotLoweredError(failure)
        operands = [part for at, value in enumerate(values) for part in operands_of(value, at)]
        try:
            with target.scope():
                is_sound, *parts = map(target.to_array, compiled(*operands))
        except NotLoweredError:
            raise
        except Exception as error:  # perhaps in an arm that plain code never takes
            first_line = str(error).strip().partition("\n")[0]
            failure = f"jax raised {type(error).__name__}: {first_line}"
            raise NotLoweredError(failure) from None
        if not is_sound:
            raise NotLoweredError("it raised, or a Python number left its range")
        arrays = dict(enumerate(values))
        results: list[Any] = []
        for symbol, array, tag in zip(outputs, parts[::2], parts[1::2], strict=True):
            meta = meta_of(symbol)
            if tag == _VIEW and symbol in graph.outputs:
                failure = "it returns a view, which only NumPy can make"
                raise NotLoweredError(failure)
            if tag == _UNSET:
                results.append(None)
            elif meta.kind is ValueKind.ARRAY:
                new = array.view(meta.dtype)
                results.append(new if tag == _VIEW else arrays.setdefault(int(tag), new))
            else:
                choice = _choices(meta)[int(tag)]
                number = (array if choice.dtype.kind == "c" else array.real).item()
                results.append(choice.python_type(number))
        return results

    return call


def _types(meta: MetaInfo) -> list[type]:
    return [each.python_type for each in _choices(meta)]


def _choices(meta: MetaInfo) -> Sequence[MetaInfo]:
    return meta.alternatives or [meta]


class _Planner:
    """Turns each statement into a step that traces it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.takes_sizes = False  # if so, the sizes among the inputs are constants
        self._stored_twice: set[Symbol] = set()  # arrays whose next value is stored to again

    def step(self, statement: Statement) -> _Step:
        if statement.op is RAISE.op:
            return lambda path: path.require(False)
        for meta in (symbol.meta for symbol in (*statement.inputs, *statement.outputs)):
            is_numpy = meta and meta.kind is not ValueKind.TENSOR and meta.dtype.kind in "biufc"
            if not (meta and is_numpy and native(meta.dtype) in self._target.dtypes):
                raise NotLoweredError(f"no tensor stands for a value of `{statement.op}`")
        if any(is_unknown(size) for s in statement.outputs for size in meta_of(s).shape):
            raise NotLoweredError(f"a size from `{statement.op}` is known only as it runs")
        if isinstance(control := statement.op.function, Control):
            return self._control(statement, control)
        if statement.op.function in (min, max):
            return _extreme(statement)
        if any(meta_of(symbol).alternatives for symbol in statement.outputs):
            raise NotLoweredError(f"the type from `{statement.op}` depends on the path")
        try:
            kinds = [meta_of(symbol).kind for symbol in statement.outputs]
            if statement.op is CONSTANT or kinds == [ValueKind.NUMBER]:
                return _on_numbers(statement)
            steps = [self._on_arrays(split_store(each)[0]) for each in expand(statement)]
        except NotLoweredError as reason:
            raise NotLoweredError(f"`{statement.op}` runs in NumPy: {reason}") from None

        def step(path: _Path) -> None:
            for each in steps:
                each(path)

        return step

    def _block(self, block: Graph) -> Callable[[Sequence[_Value], Any], _Path]:
        updates = [each for each in block.statements if isinstance(each.op.function, Update)]
        stores = [each for each in updates if each.args and is_array(each.args[0])]
        stored = {each.args[0] for each in stores}
        self._stored_twice.update(each.args[0] for each in stores if each.outputs[-1] in stored)
        steps = list(map(self.step, block.statements))

        def trace(inputs: Sequence[_Value], state: Any) -> _Path:
            path = _Path(dict(zip(block.inputs, inputs, strict=True)), *state)
            for step in steps:
                step(path)
            return path

        return trace

    def _control(self, statement: Statement, control: Control) -> _Step:
        head, initial, captured = control.split(statement.args)
        blocks, outputs = control.blocks, statement.outputs
        traces = list(map(self._block, blocks))

        def inputs_for(path: _Path) -> list[_Value]:
            """A size stays the int that it is."""
            receivers = blocks[0].inputs[len(blocks[0].inputs) - len(captured) :]
            pairs = zip(captured, path.passed(captured, receivers), strict=True)
            return [v if meta_of(s).value is None else path.values[s] for s, v in pairs]

        def branch(path: _Path) -> None:
            inputs = inputs_for(path)

            def arm(at: int) -> Any:
                inner = traces[at](inputs, (path.is_sound, path.last_tag))
                results = inner.passed(blocks[at].outputs, outputs)
                return (inner.is_sound, inner.last_tag), results

            state, results = lax.cond(path.truth(head[0]), lambda: arm(0), lambda: arm(1))
            path.is_sound, path.last_tag = state
            path.values.update(zip(outputs, results, strict=True))

        def loop(path: _Path) -> None:
            receivers = blocks[0].inputs[bool(head) :][: control.carried]
            inputs, carried = inputs_for(path), path.passed(initial, receivers)
            start, stop, stride = (path.tensor(each, np.int64) for each in head or (0, 1, 1))
            path.require(stride != 0)

            def goes_on(loop: Any) -> Any:
                (is_sound, _), _, test, index = loop
                return is_sound & test & jnp.where(stride > 0, index < stop, index > stop)

            def body(loop: Any) -> Any:
                state, carried, test, index = loop
                inner = traces[0]([*[_Value(index)] * bool(head), *carried, *inputs], state)
                test = inner.truth(blocks[0].outputs[0]) if control.has_test else test
                results = inner.passed(blocks[0].outputs[control.has_test :], receivers)
                return (inner.is_sound, inner.last_tag), results, test, index + stride * bool(head)

            first = (path.is_sound, path.last_tag), carried, jnp.bool(True), start
            (path.is_sound, path.last_tag), carried, *_ = lax.while_loop(goes_on, body, first)
            path.values.update(zip(receivers, carried, strict=True))
            path.values.update(zip(outputs, path.passed(receivers, outputs), strict=True))

        return branch if control.name == "if" else loop

    def _on_arrays(self, statement: Statement) -> _Step:
        # A scalar is held in its widest type, and the meta of the result holds for all of them.
        widest = {s: Symbol(s.name, replace(meta_of(s), alternatives=())) for s in statement.inputs}
        sources = {new: old for old, new in widest.items()}
        is_indexing = statement.op is SCATTER.op or statement.op.function is operator.getitem
        args = statement.args
        places = _varying_places(*args[:2]) if is_indexing and is_array(args[0]) else {}
        if places:  # the statement is lowered for the part of the array that they select
            array = widest[args[0]]
            shape = [1 if axis in places else n for axis, n in enumerate(meta_of(array).shape)]
            part = Symbol("part", replace(meta_of(array), shape=tuple(shape)))
            index = tuple(0 if type(each) is Symbol else each for each in index_parts(args[1]))
            args, widest[part], sources[part] = (part, index, *args[2:]), part, part
        args, kwargs = map_symbols((args, dict(statement.kwargs)), widest.__getitem__)
        is_update = bool(places) and statement.op is SCATTER.op
        outputs = (part,) if is_update else statement.outputs
        lowered = lower(replace(statement, args=args, kwargs=kwargs, outputs=outputs), self._target)
        self.takes_sizes |= any(each.dtype is None for each in lowered.kernel_inputs.values())
        is_ordered = statement.args[0] in self._stored_twice if places else False
        is_view = bool(statement.aliases) and is_array(statement.outputs[0])
        # NumPy refuses to store a scalar that does not fit an array of integers.
        is_checked = (
            statement.op is SCATTER.op and type(args[2]) is Symbol and not is_array(args[2])
        )

        def step(path: _Path) -> None:
            if places:
                whole = path.tensor(statement.args[0])
                starts = [_start(path, places.get(at), n) for at, n in enumerate(whole.shape)]
                sizes = [1 if at in places else n for at, n in enumerate(whole.shape)]
                if is_ordered and is_update:
                    starts = [jnp.where(path.is_sound, each, 0) for each in starts]
                read = _read_now if is_ordered and not is_update else _read
                path.values[part] = _Value(read(path, whole, starts, sizes))
            result = _trace(lowered, path, sources)
            if is_update:
                result = lax.dynamic_update_slice(whole, result, starts)
            if is_checked:
                path.tensor(statement.args[2], result.dtype)
            path.values[statement.outputs[0]] = _Value(
                result, jnp.int64(_VIEW) if is_view else None
            )

        return step


def _trace(lowered: Lowered, path: _Path, sources: dict[Symbol, Symbol]) -> Any:
    known = {
        symbol: path.values[sources[source]].tensor
        if dtype is None
        else path.tensor(sources[source], dtype)
        for symbol, (source, dtype) in lowered.kernel_inputs.items()
    }
    for each in lowered.steps:
        known[each.outputs[0]] = each.op(*map_symbols(each.args, known.__getitem__))
    return known[lowered.result]


def _read(path: _Path, array: Any, starts: list[Any], sizes: list[int]) -> Any:
    return lax.dynamic_slice(array, starts, sizes)


def _read_now(path: _Path, array: Any, starts: list[Any], sizes: list[int]) -> Any:
    """XLA would put off a read until its use, and copy the whole array for a store in between.

    A `cond` keeps it in its place, and a store that depends on `is_sound` then waits for it.
    """
    part, path.is_sound = lax.cond(
        path.is_sound,
        lambda: (_read(path, array, starts, sizes), True),
        lambda: (jnp.zeros(sizes, array.dtype), False),
    )
    return part


def _varying_places(array: Symbol, index: Any) -> dict[int, Symbol]:
    """The ints of a basic index that are no constants, by the axis that each selects from."""
    parts = [part for part in index_parts(index) if part is not None]
    places = {at: part for at, part in enumerate(parts) if type(part) is Symbol}
    kinds = {meta.dtype.kind for each in places.values() for meta in _choices(meta_of(each))}
    if any(map(is_array, places.values())) or not kinds <= {"i", "u"}:
        return {}
    gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    skipped = meta_of(array).ndim - len(parts)
    return {at + skipped * (at > gap): part for at, part in places.items()}


def _start(path: _Path, position: Symbol | None, size: int) -> Any:
    at = path.tensor(position or 0, np.int64)
    path.require((-size <= at) & (at < size))
    return jnp.where(at < 0, at + size, at)


def _extreme(statement: Statement) -> _Step:
    """Python's `min` or `max`, which gives one of its arguments, of whatever type."""
    (output,), args = statement.outputs, statement.args
    dtypes = {each.dtype for each in _choices(meta_of(output))}
    are_scalars = all(type(a) in (int, float, Symbol) and not is_array(a) for a in args)
    is_exact = dtypes <= {np.dtype(np.int64), np.dtype(np.float64)}
    is_ordered = is_exact or (len(dtypes) == 1 and meta_of(output).dtype.kind != "c")
    if len(args) < 2 or statement.kwargs or not (are_scalars and is_ordered):
        raise NotLoweredError(f"`{statement.op}` runs in NumPy: it has no lowering")
    beats = operator.lt if statement.op.function is min else operator.gt

    def step(path: _Path) -> None:
        best, *others = path.passed(args, [output] * len(args))
        for each in others:
            wins = beats(each.tensor, best.tensor)
            best = _Value(*(jnp.where(wins, *pair) for pair in zip(each, best, strict=True)))
        path.values[output] = best

    return step


def _on_numbers(statement: Statement) -> _Step:
    """A constant, or a statement that gives a Python number."""
    (output,), op, args = statement.outputs, statement.op, statement.args
    meta, function = meta_of(output), _ON_NUMBERS.get(op.function)
    if op is CONSTANT and not is_static(output):
        raise NotLoweredError("it stands for an array whose size varies")
    if op is not CONSTANT and op is not SIZE_OF.op:
        kinds = {np.dtype(meta_of(a).dtype if type(a) is Symbol else type(a)).kind for a in args}
        rounds = function in (operator.floordiv, operator.mod) and "f" in kinds
        has_option = bool(statement.kwargs) or (function is jnp.log and len(args) > 1)
        if function is None or has_option or rounds or not kinds <= set("biuf"):
            raise NotLoweredError("it has no lowering")

    def step(path: _Path) -> None:
        values = map_symbols(args, lambda symbol: path.values[symbol].tensor)
        is_size = meta.value is not None and all(type(each) is int for each in values)
        if is_size or op is CONSTANT or op is SIZE_OF.op:
            path.values[output] = _Value(op(*values))
            return
        assert function is not None
        tensors = [path.tensor(each).reshape(()) for each in args]
        result = function(*(each.astype(np.float64) for each in tensors))
        if meta.python_type is not bool:  # a division by zero fails this too
            path.require(abs(result) < (_EXACT if meta.python_type is int else np.inf))
        if meta.python_type is int:
            result = function(*(each.astype(np.int64) for each in tensors))
        path.values[output] = _Value(result.astype(meta.dtype))

    return step
