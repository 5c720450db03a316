"""What the statement of a custom operator runs: the body, held to what the meta rule said.

Later statements and folded sizes rely on the metas, so a wrong one must not go unnoticed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from guardcache._errors import CustomOpError
from guardcache._ops.custom.definition import CustomOp, Function
from guardcache.sir import MetaInfo, Size, Statement, ValueKind

_SAYS_SCALAR = (
    "its meta rule says a NumPy scalar: return `result[()]`, or give the rule's `MetaInfo`"
    " `tensor_type=np.ndarray`"
)


class SizeSource(NamedTuple):
    """Where a call has a varying size: an argument, an item of it, and an axis of that."""

    argument: int | str
    item: int | None
    axis: int | None

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
        value = kwargs[self.argument] if isinstance(self.argument, str) else args[self.argument]
        if self.item is not None:
            value = value[self.item]
        return int(value if self.axis is None else value.shape[self.axis])


@dataclass(frozen=True, eq=False, slots=True)
class CustomCall:
    """`expected` has a meta for each result, over the variables of `sources`.

    It has None for a result that is a mutated argument, which is no output of the statement.
    """

    operator: CustomOp
    expected: tuple[MetaInfo | None, ...]
    sources: Mapping[str, SizeSource]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        returned = self.operator.body(*args, **kwargs)
        if type(returned) is np.ndarray and len(self.expected) == 1 and not self.sources:
            meta = self.expected[0]  # the common case: one array of a fixed shape
            is_like = meta and returned.dtype is meta.dtype and returned.shape == meta.shape
            if is_like and returned.ndim:
                return returned
        outputs = self.results_in(returned, "body")
        if not all(self.expected):
            results, outputs = outputs, []
            for index, result in enumerate(results):
                if self.expected[index]:
                    outputs.append(result)
                else:
                    self._check_is_argument(index, result, args, kwargs)
        return self.checked_outputs(outputs, args, kwargs, "body")

    def results_in(self, returned: Any, by: str, updated: Sequence[str] = ()) -> Sequence[Any]:
        """The parts of what was returned: the results, then a new value for each of `updated`."""
        count = len(self.expected) + len(updated)
        if count == 0 and returned is None:
            return ()
        if isinstance(returned, tuple):
            if len(returned) == count and (count != 1 or updated):
                return returned
        elif count == 1 and returned is not None:
            return (returned,)
        elif count == 1 and not updated and not self.expected[0]:
            return (None,)  # an optional argument that was left out
        wanted = {0: "no result", 1: "one result"}.get(len(self.expected))
        wanted = f"its schema has {wanted or f'a tuple of {len(self.expected)} results'}"
        if updated:
            lists = {each.name for each in self.operator.schema.arguments if each.type.is_list}
            names = [f"{name} (as one list)" if name in lists else name for name in updated]
            wanted += f", after which it must return the new value of {' and '.join(names)}"
        name = self.operator.schema.name
        raise CustomOpError(f"the {by} of {name} returned {_describe(returned)}, but {wanted}")

    def checked_outputs(
        self, outputs: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any], by: str
    ) -> Any:
        """Check a value for each output, and give them as the statement has to."""
        sizes = {name: source.read(args, kwargs) for name, source in self.sources.items()}
        remaining = iter(outputs)
        for index, meta in enumerate(self.expected):
            if meta is not None:
                self._check(index, next(remaining), meta, sizes, by)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _check(
        self, index: int, result: Any, meta: MetaInfo, sizes: dict[str, int], by: str
    ) -> None:
        if meta.kind is ValueKind.SCALAR:
            if type(result) is np.ndarray and not result.ndim:
                self._fail(index, result, by, _SAYS_SCALAR)
            is_like = isinstance(result, np.generic)
        else:
            is_like = isinstance(result, meta.python_type)
            is_like = is_like and (meta.kind is ValueKind.TENSOR or type(result) is np.ndarray)
        is_like = is_like and result.dtype == meta.dtype and result.ndim == meta.ndim
        if is_like and not sizes and result.shape == meta.shape:
            return
        shape = [_evaluate(size, sizes) for size in meta.shape]
        if not (is_like and all(n in (None, m) for n, m in zip(shape, result.shape, strict=True))):
            said = f"{meta.python_type.__name__} of shape {tuple(shape)} and dtype {meta.dtype}"
            self._fail(index, result, by, f"its meta rule says {said}")

    def _check_is_argument(
        self, index: int, result: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        schema = self.operator.schema
        name = schema.results[index].source
        assert name is not None
        if result is not schema.bind(args, kwargs)[name]:
            self._fail(index, result, "body", f"its schema says that this is `{name}` itself")

    def _fail(self, index: int, result: Any, by: str, contradiction: str) -> NoReturn:
        schema = self.operator.schema
        raise CustomOpError(
            f"the {by} of {schema.name} returned {_describe(result)} as"
            f" {schema.describe_result(index)}, but {contradiction}"
        )


def _evaluate(size: Size, sizes: Mapping[str, int]) -> int | None:
    if isinstance(size, int):
        return size
    return None if size.is_data_dependent else size.evaluate(sizes)


def _describe(value: Any) -> str:
    name = type(value).__name__
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{name} of shape {tuple(value.shape)} and dtype {value.dtype}"
    if isinstance(value, tuple | list):
        return f"a {name} of {len(value)}"
    return "None" if value is None else f"a value of type {name}"


def custom_call(statement: Statement) -> CustomCall | None:
    function = statement.op.function
    return function if type(function) is CustomCall else None


def custom_operator(statement: Statement) -> CustomOp | None:
    function = statement.op.function
    operator = function.operator if type(function) is CustomCall else function
    return operator if type(operator) is CustomOp else None


def converter_of(statement: Statement, backend: str) -> Function | None:
    """The user's converter, which takes the statement's arguments as the backend's tensors.

    One for JAX returns the results and then the new value of each mutated argument, in one flat
    tuple, or bare if that is a single value. The others return what the body does.
    """
    operator = custom_operator(statement)
    if operator is None:
        return None
    converters = operator.converters
    return converters.get(backend) or (converters.get("torch") if backend == "inductor" else None)
