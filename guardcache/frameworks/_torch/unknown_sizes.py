"""Infer a call on tensors with sizes that depend on contents, such as the result of `x[mask]`.

No guard can fix such a size, so what is inferred has to hold for each of its values. A variable
stands for all values from 2 on, and 0 and 1 are tried one by one. A size of the result on which
these trials disagree is a new unknown.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference, Shape
from guardcache.sir import MetaInfo, Size, Symbol, SymbolicSize
from guardcache.sir.internal import evaluate, from_atom, is_unknown, leaves_of, map_symbols

_EXAMPLE = 37  # any will do


def infer(call: Call, infer_known: Callable[[Call], Inference]) -> Inference:
    sizes = [size for meta in call.metas.values() for size in (*meta.shape, meta.value or 0)]
    leaves = {str(leaf): from_atom(leaf) for size in sizes for leaf in leaves_of(size)}
    unknowns = {name: leaf for name, leaf in leaves.items() if is_unknown(leaf)}
    if not unknowns:
        return infer_known(call)
    names = set(unknowns)
    general = infer_known(_with(call, {n: SymbolicSize.variable(n, _EXAMPLE) for n in names}))
    guardable = [each for each in general.conditions if not names & _names_in(each)]
    doubts = [
        each
        for each in general.conditions
        if each not in guardable and (str(each[0]) not in names or each[1:] != (">=", 2))
    ]
    # Two unknowns that broadcast decide no other size. Any other assumption may decide all.
    is_lost = any(each[1] != "==" or not {str(each[0]), str(each[2])} <= names for each in doubts)
    has_one_form = isinstance(general.result, MetaInfo) and "squeeze" not in call.op.name
    if general.changed or (doubts and not has_one_form and not general.mutates):
        raise _needs_contents(call)
    trials = []
    for value in (0, 1):
        with contextlib.suppress(NotSupportedTensorArgumentError):  # then the real call raises
            trial = infer_known(_with(call, dict.fromkeys(unknowns, value)))
            trials.append((dict.fromkeys(unknowns, value), trial.result))
            guardable += trial.conditions

    def merge(result: Any, others: list[Any]) -> Any:
        if any(_form(each) != _form(result) for each in others):
            raise _needs_contents(call)
        if isinstance(result, MetaInfo):
            shape = merge(result.shape, [each.shape for each in others])
            return dataclasses.replace(result, shape=shape)
        if isinstance(result, Shape):
            return Shape(result.cls, merge(result.sizes, [each.sizes for each in others]))
        if isinstance(result, tuple | list):
            return type(result)([merge(x, rest) for x, *rest in zip(result, *others, strict=True)])
        if type(result) not in (int, SymbolicSize) or is_unknown(result):
            return result
        size = _replaced(result, unknowns)
        expected = [_replaced(result, values) for values, _ in trials]
        is_sure = expected == others and not is_lost and not (doubts and size != result)
        return size if is_sure else SymbolicSize.unknown()

    result = merge(general.result, [each for _, each in trials])
    return dataclasses.replace(general, result=result, conditions=tuple(guardable))


def _needs_contents(call: Call) -> CannotCaptureError:
    return CannotCaptureError(f"`{call.op}` needs a size that depends on the contents of a tensor")


def _names_in(condition: Any) -> set[str]:
    return {str(leaf) for side in condition[::2] for leaf in leaves_of(side)}


def _form(result: Any) -> Any:
    """All of a result but its sizes and its parts."""
    if isinstance(result, MetaInfo):
        return dataclasses.replace(result, shape=())
    if isinstance(result, tuple | list):
        return len(result)
    return None if isinstance(result, Shape) or type(result) in (int, SymbolicSize) else result


def _replaced(size: Size, values: dict[Any, Any]) -> Size:
    unchanged: dict[str, Any] = {str(leaf): from_atom(leaf) for leaf in leaves_of(size)}
    return evaluate(size, unchanged | values)


def _with(call: Call, values: dict[Any, Any]) -> Call:
    def replace(symbol: Symbol) -> Any:
        meta = call.metas[symbol.name]
        value = meta.value and _replaced(meta.value, values)
        shape = tuple(_replaced(size, values) for size in meta.shape)
        meta = dataclasses.replace(meta, shape=shape, value=value)
        return value if type(value) is int else Symbol(symbol.name, meta)

    args, kwargs = map_symbols((call.args, call.kwargs), replace)
    return dataclasses.replace(call, args=args, kwargs=kwargs)
