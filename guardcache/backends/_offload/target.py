"""What a framework has to provide, and the conversion of values to and from it."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Function: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Target:
    """A framework, as the lowerings see it.

    `functions` go by NumPy's names, never write to an operand, and get operands of one dtype. A
    missing one, or one that raises for a dtype, leaves the statement to NumPy. `compile` gets a
    straight line of their calls, and whether its sizes vary. Everything runs in `scope()`.

    `infer(function, args, examples)` gives the shape and dtype of a call without running it, from
    an example of each symbol in `args`. With it, `compile` must put every result in new memory.

    `why_unavailable(calls)` says why the framework must not run just now, or is empty. It gets
    the name and the dtype of each function that would be called, where those are known.

    `compile` also gets the statements on tensors of `compiled_tensor_type`, except on those of
    `uncompiled_dtypes`. `memory(operand)` gives the addresses that such a tensor or a layer holds.
    """

    name: str
    dtypes: Mapping[np.dtype[Any], Any]
    functions: Mapping[str, Function]
    from_array: Callable[[Array], Any]
    to_array: Callable[[Any], Array]
    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    compile: Callable[[Function, bool], Function] = lambda function, is_dynamic: function
    infer: Function | None = None
    why_unavailable: Callable[[Collection[tuple[str, np.dtype[Any]]]], str] = lambda calls: ""
    compiled_tensor_type: type | None = None
    uncompiled_dtypes: Collection[str] = ()
    memory: Callable[[Any], Iterable[range]] = lambda operand: ()

    def to_tensor(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """A tensor of an array or a number. It shares the array's memory if the layout allows."""
        array = np.asarray(value, dtype)
        return self.from_array(array if _can_share(array) else array.copy(order="K"))


def _can_share(array: Array) -> bool:
    """Tensors have no read-only flag, and count their strides forwards in whole items."""
    flags, itemsize = array.flags, array.itemsize
    if not (flags.writeable and flags.aligned):
        return False
    return all(stride >= 0 and not stride % itemsize for stride in array.strides)
