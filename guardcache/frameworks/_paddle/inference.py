"""Find out what a Paddle call does, without touching anything real.

Static mode alone will not do: for dozens of operators it gives another dtype or `stop_gradient`
than dygraph does. So a trial run on stand-ins gives the metas, and static mode, which has no
contents to look at, confirms that the shapes do not depend on them.
"""

import dataclasses
import inspect
import operator
import re
from collections.abc import Iterator
from typing import Any

import paddle

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.frameworks._paddle import calls, queries
from guardcache.frameworks._paddle.size_rules import apply_rule
from guardcache.frameworks._paddle.sizes import (
    MIN_SIZE,
    Formulas,
    Point,
    Shapes,
    generalize,
    value_at,
    variables_of,
)
from guardcache.frameworks._paddle.trial import run_trial
from guardcache.frameworks.capture import (
    SET_ATTRIBUTE,
    Call,
    CannotCaptureError,
    Inference,
    Same,
)
from guardcache.sir import MetaInfo, Size, Symbol, SymbolicSize
from guardcache.sir.internal import Condition, symbols_in

_RANDOM_FILLS = "bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_"
_RECURRENT = (paddle.nn.RNN, paddle.nn.BiRNN, paddle.nn.layer.rnn.RNNBase)
_TAKES_INTS = re.compile(r"\bint\b|ShapeLike")


def infer_call(call: Call) -> Inference:
    op = call.op
    if op is SET_ATTRIBUTE:
        return _infer_store(*call.args)
    if answer := queries.answer(call):
        return answer
    layer = call.layer and call.layer.layer
    if isinstance(layer, _RECURRENT) and not getattr(layer, "could_use_cudnn", False):
        raise CannotCaptureError("a recurrent layer loops over its steps in Python")
    if op.function in (operator.getitem, operator.setitem):
        call = _at_first_position(call)
    values = _present_values(call)
    _refuse_tensors_as_sizes(call)
    trial, shapes = run_trial(call, values)
    if not trial.mutates and not shapes:
        raise CannotCaptureError(f"`{op}` gives no tensor")
    if _only_writes(call, trial):
        return trial
    formulas, conditions = apply_rule(call, shapes) or _fit_shapes(call, values, shapes)
    for size in _sizes_of_tensors(call):
        if size.example >= MIN_SIZE:
            conditions.append(Condition(size, ">=", MIN_SIZE))
        else:
            conditions.append(Condition(size, "==", size.example))
    result = _with_shapes(trial.result, iter(formulas))
    return dataclasses.replace(trial, result=result, conditions=tuple(conditions))


def _infer_store(tensor: Symbol, name: str, flag: object) -> Inference:
    if name not in ("stop_gradient", "requires_grad") or type(flag) is not bool:
        raise CannotCaptureError(f"the attribute `{name}` of a tensor is set")
    assert tensor.meta is not None
    meta = dataclasses.replace(tensor.meta, requires_grad=flag == (name == "requires_grad"))
    return Inference(None, mutates=(tensor.name,), changed={tensor.name: meta})


def _at_first_position(call: Call) -> Call:
    """With 0 for each int of the index that only the run knows. No meta depends on those."""

    def known(part: Any) -> Any:
        meta = call.numbers.get(part.name) if type(part) is Symbol else None
        return 0 if meta and meta.python_type is int and meta.value is None else part

    tensor, index, *value = call.args
    args = tensor, tuple(map(known, index)) if type(index) is tuple else known(index), *value
    return dataclasses.replace(call, args=args)


def _present_values(call: Call) -> Point:
    for name, meta in call.numbers.items():
        if calls.is_arithmetic(call.op):
            call.numbers[name] = dataclasses.replace(meta, value=None)
        elif meta.value is None:
            raise NotSupportedTensorArgumentError("Paddle needs the number's value", name)
    sizes = calls.symbolic_sizes(call)
    if any(size.is_data_dependent for size in sizes):
        raise CannotCaptureError(f"`{call.op}` gets a size that depends on an array's contents")
    return {variable: variable.example for size in sizes for variable in variables_of(size)}


def _refuse_tensors_as_sizes(call: Call) -> None:
    """Static mode can abort the process when it gets a tensor for an axis or a shape."""
    method = call.op.method
    function = getattr(paddle.Tensor, method) if method else call.op.function
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        parameters = inspect.Signature().parameters
    given = dict(zip(parameters, call.args, strict=False)) | call.kwargs
    for name, value in given.items():
        annotation = str(parameters[name].annotation) if name in parameters else ""
        if name in ("axis", "dim") or _TAKES_INTS.search(annotation):
            metas = [call.tensors.get(symbol.name) for symbol in symbols_in(value)]
            if any(meta and "INT" in meta.dtype.name for meta in metas):
                raise CannotCaptureError(f"`{call.op}` gets a tensor for `{name}`")


def _only_writes(call: Call, trial: Inference) -> bool:
    """Whether it is a write that static mode lacks, such as `x[i] = v` or `x.zero_()`."""
    if call.op.function is operator.setitem:
        return True
    method = call.op.method
    if call.op.name.rpartition(".")[2] in _RANDOM_FILLS.split():
        return isinstance(trial.result, Same)
    if method is None or hasattr(paddle.pir.Value, method):
        return False
    return trial.result is None or isinstance(trial.result, Same)


def _confirm_shapes(call: Call, values: Point, shapes: Shapes) -> calls.StaticRun:
    try:
        run = calls.run_statically(call, values)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CannotCaptureError(f"Paddle cannot infer `{call.op}`: {reason}") from None
    inferred = run.shapes
    if inferred == shapes or (not run.reads_contents and len(inferred) == len(shapes)):
        return run
    if any(size < 0 for shape in inferred for size in shape):
        raise CannotCaptureError(f"the shape from `{call.op}` may depend on a tensor's contents")
    raise CannotCaptureError(f"Paddle infers {inferred} for `{call.op}`, which gives {shapes}")


def _fit_shapes(call: Call, values: Point, shapes: Shapes) -> tuple[Formulas, list[Condition]]:
    def shapes_at(point: Point) -> Shapes | None:
        if any(value_at(size, point) < min(size.example, MIN_SIZE) for size in sizes):
            return None
        try:
            run = calls.run_statically(call, point)
        except Exception:
            return None
        if run.operator_count != operator_count:  # Paddle's Python code loops or branches on it
            return None
        return None if any(n < 0 for shape in run.shapes for n in shape) else run.shapes

    sizes = _sizes_of_tensors(call)
    operator_count = _confirm_shapes(call, values, shapes).operator_count
    formulas, conditions, free = generalize(shapes_at, values, shapes)
    for name, meta in call.numbers.items():
        if isinstance(meta.value, SymbolicSize) and free.isdisjoint(variables_of(meta.value)):
            raise NotSupportedTensorArgumentError("Paddle needs the number's value", name)
    return formulas, conditions


def _sizes_of_tensors(call: Call) -> list[SymbolicSize]:
    sizes = [size for meta in call.tensors.values() for size in meta.shape]
    return [size for size in sizes if isinstance(size, SymbolicSize)]


def _with_shapes(result: Any, shapes: Iterator[tuple[Size, ...]]) -> Any:
    if calls.is_sequence(result):
        return calls.map_sequence(lambda part: _with_shapes(part, shapes), result)
    shape = () if result is None else next(shapes)
    return dataclasses.replace(result, shape=shape) if isinstance(result, MetaInfo) else result
