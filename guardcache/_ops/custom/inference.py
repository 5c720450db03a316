"""Applies a user's meta rule to a call on symbols."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._errors import CustomOpError
from guardcache._ops.custom.call import CustomCall, SizeSource
from guardcache._ops.custom.definition import CustomOp
from guardcache._ops.custom.schema import Argument
from guardcache._ops.custom.stand_ins import GuardedSize, UnknownNumber, forms_of
from guardcache.sir import MetaInfo, Size, Symbol, SymbolicSize, ValueKind
from guardcache.sir.internal import SizeOracle, is_unknown, meta_of


class MetaRuleError(CustomOpError):
    """A meta rule returned something that fits no call."""


def infer_custom(
    operator: CustomOp, bound: Mapping[str, Any], oracle: SizeOracle, like: MetaInfo | None
) -> tuple[CustomCall, list[MetaInfo]]:
    """The function of the statement and the metas of its outputs. What the rule raises passes.

    `like` is a new tensor of the arguments' framework, or None if they are arrays.
    """
    schema = operator.schema
    if operator.meta_rule is None:
        return CustomCall(operator, (None,) * len(schema.results), {}), []
    stand_ins = _StandIns(oracle)
    args, kwargs = schema.split(
        {
            each.name: stand_ins.of(
                each, each.name if each.is_keyword_only else at, bound[each.name]
            )
            for at, each in enumerate(schema.arguments)
        }
    )
    returned = operator.meta_rule(*args, **kwargs)
    answers = (
        returned if isinstance(returned, tuple | list) else [returned] * (returned is not None)
    )
    if len(answers) != len(schema.results):
        raise MetaRuleError(
            f"the meta rule of {schema.name} returned {len(answers)} results,"
            f" but its schema has {len(schema.results)}"
        )
    metas: list[MetaInfo] = []
    expected: list[MetaInfo | None] = []
    for index, answer in enumerate(answers):
        if schema.results[index].type.is_mutated:
            expected.append(None)
            continue
        whose = f"{schema.describe_result(index)} of the meta rule of {schema.name}"
        meta = _completed(answer, like, whose)
        forms = [_checked_forms(size, oracle, whose) for size in meta.shape]
        metas.append(replace(meta, shape=tuple(size for size, _ in forms)))
        expected.append(replace(meta, shape=tuple(local for _, local in forms)))
    return CustomCall(operator, tuple(expected), stand_ins.sources), metas


class _StandIns:
    """Makes the rule's arguments, and notes where a real call has each varying size."""

    def __init__(self, oracle: SizeOracle) -> None:
        self._oracle = oracle
        self.sources: dict[str, SizeSource] = {}

    def of(self, argument: Argument, key: int | str, value: Any, item: int | None = None) -> Any:
        if type(value) in (tuple, list):
            return type(value)(self.of(argument, key, each, at) for at, each in enumerate(value))
        if type(value) is not Symbol:
            return value
        meta = meta_of(value)
        if argument.type.base == "Tensor":
            shape = [
                self._size(n, SizeSource(key, item, axis)) for axis, n in enumerate(meta.shape)
            ]
            return replace(meta, shape=tuple(shape))
        if meta.value is None:
            return UnknownNumber(argument.name)
        return self._size(meta.value, SizeSource(key, item, None))

    def _size(self, size: Size, source: SizeSource) -> Size:
        if isinstance(size, int):
            return size
        name = f"n{len(self.sources)}"
        self.sources[name] = source
        return GuardedSize(size, SymbolicSize.variable(name), self._oracle)


def _completed(answer: Any, like: MetaInfo | None, whose: str) -> MetaInfo:
    """A rule need only give the shape and the dtype. The rest follows from the arguments."""
    if not isinstance(answer, MetaInfo):
        raise MetaRuleError(f"{whose} must be a MetaInfo, not {type(answer).__name__}")
    if like is not None:
        if type(answer.dtype) is not type(like.dtype):
            raise MetaRuleError(
                f"{whose} must have a dtype like {like.dtype}, not {answer.dtype!r}"
            )
        return replace(like, shape=answer.shape, dtype=answer.dtype)
    try:
        dtype = np.dtype(answer.dtype)
    except TypeError:
        raise MetaRuleError(f"{whose} must have a NumPy dtype, not {answer.dtype!r}") from None
    is_array = bool(answer.shape) or answer.tensor_type is np.ndarray
    return MetaInfo(answer.shape, dtype, kind=ValueKind.ARRAY if is_array else ValueKind.SCALAR)


def _checked_forms(size: Any, oracle: SizeOracle, whose: str) -> tuple[Size, Size]:
    if not isinstance(size, SymbolicSize) and not hasattr(size, "__index__"):
        raise MetaRuleError(f"{whose} has the size {size!r}, which is no integer")
    real, local = forms_of(size)
    if not is_unknown(real) and not oracle.at_least(real, 0):
        raise ValueError(f"a size is negative ({real}); `SymbolicSize.unknown()` stands for any")
    return real, local
