"""What a framework has to provide, and the conversion of values to and from it."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from guardcache.sir import Graph, Statement

Array: TypeAlias = np.ndarray[Any, Any]
Function: TypeAlias = Callable[..., Any]
Backend: TypeAlias = Callable[[Graph, Sequence[Any]], Function]


@dataclass(frozen=True, slots=True)
class TensorCompiler:
    """Compiles the statements that were written for a framework, on tensors of `tensor_type`.

    `compile` is a backend that gets the real inputs of a call, and must not write to them. It is
    called again when what it has assumed fails, and raises `NotLoweredError` to refuse a graph.
    Its callable may raise that too, before it writes.

    `why_not_compiled(statements)` gives a reason for each that has to run between two graphs.
    `calls_python(statement)` says whether it can see what the function stores to Python objects.
    `may_wait(statement)` says whether a Python statement that is no store may run after a graph.
    `memory(tensor)` gives the addresses that a tensor may use.
    """

    tensor_type: type
    compile: Backend
    why_not_compiled: Callable[[Sequence[Statement]], Mapping[Statement, str]] = lambda all: {}
    memory: Callable[[Any], range] = lambda tensor: range(0)
    calls_python: Callable[[Statement], bool] = lambda statement: False
    # Gives a function that undoes the writes to these tensors. Without it, none can be undone.
    back_up: Callable[[Sequence[Any]], Callable[[], None]] | None = None
    may_wait: Callable[[Statement], bool] = lambda statement: False


@dataclass(frozen=True, slots=True)
class Target:
    """A framework, as the lowerings see it.

    `functions` go by NumPy's names, never write to an operand, and get operands of one dtype. A
    missing one, or one that raises for a dtype, leaves the statement to NumPy. `compile` gets a
    straight line of their calls, whether its sizes vary, and the number of its results. Everything
    runs in `scope()`. With `passes_constants`, that line holds no tensor but its arguments.

    `infer(function, args, examples)` gives the shape and dtype of a call without running it, from
    an example of each symbol in `args`. With it, `compile` must put every result in new memory.

    `why_unavailable(calls)` says why the framework must not run just now, or is empty. It gets
    the name and the dtype of each function that would be called, where those are known.

    `tensors` compiles the statements on the framework's own tensors. A target without `functions`
    does only that.

    `compile_control(graph, target)` compiles a functional graph of one loop or branch on arrays, to
    a function that gives that statement's outputs. Either may raise `NotLoweredError`.
    """

    name: str
    dtypes: Mapping[np.dtype[Any], Any]
    functions: Mapping[str, Function]
    from_array: Callable[[Array], Any]
    to_array: Callable[[Any], Array]
    scope: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    compile: Callable[[Function, bool, int], Function] = lambda function, varies, count: function
    passes_constants: bool = False
    infer: Function | None = None
    why_unavailable: Callable[[Collection[tuple[str, np.dtype[Any]]]], str] = lambda calls: ""
    tensors: TensorCompiler | None = None
    compile_control: Callable[[Graph, "Target"], Function] | None = None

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
