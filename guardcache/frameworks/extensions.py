"""What the executor needs of a framework beyond its operators.

That is the exchange of values with NumPy, and the calls through which the framework runs a
program's own code. Each framework has an `EXTENSIONS` in the module `extensions` of its package.
"""

import abc
import functools
import operator
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

from guardcache._support.signals import uninterrupted
from guardcache.frameworks.capture import Capture
from guardcache.frameworks.loading import import_part, load_if_supported
from guardcache.sir import Graph, MetaInfo

Path = tuple[Hashable, ...]  # the keys that lead to a value in nested containers
CompiledForm = Literal["call", "checkpoint"]


@dataclass(frozen=True)
class Model:
    """Plain Python that does to metas what an extension point does. It is only ever interpreted.

    `function` takes the arguments of the real call, and returns its result and a record. The record
    is None if the operators inside have set the gradient flags. For a call that is one node of the
    backward graph, it is four lists: the inputs, the outputs that need a gradient if an input does,
    the exceptions among those, and the arguments that count as updated in place if returned.
    """

    function: Callable[..., Any]
    refused_keywords: tuple[str, ...] = ()
    # For a call that can be one node of a torch compiler's graph: this also runs the backward pass.
    with_backward: Callable[..., Any] | None = None
    # For a call that only recomputes its body: does the same for a function of tensors.
    recompute: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False)
class RealCall:
    """The op of a statement that calls an extension point, and gives the values in its result.

    Its arguments are `(args, kwargs, *body.inputs)`. `body` has the statements that the call comes
    down to. `compiles_as` says what a torch compiler may do: trace through the "call", or take
    `body` as a "checkpoint". If it is None, the call has to stay outside the compiler's graph.
    """

    function: Callable[..., Any]
    paths: tuple[Path, ...]
    body: Graph
    compiles_as: CompiledForm | None

    @property
    def __name__(self) -> str:
        return self.body.name

    def __call__(self, args: Any, kwargs: Any, *_: Any) -> list[Any]:
        result = self.function(*args, **kwargs)
        return [functools.reduce(operator.getitem, path, result) for path in self.paths]


class Extensions(abc.ABC):
    conversions: tuple[Callable[..., Any], ...]  # they make a tensor of their first argument
    shares_with_numpy: bool  # whether `tensor.numpy()` is a view
    lazy_namespaces: tuple[type, ...] = ()  # objects that look an operator up on its first use

    @abc.abstractmethod
    def model_of(self, function: object) -> Model | None:
        """The model of a function, or of the descriptor of a class method that is written in C."""

    @abc.abstractmethod
    def stand_in(self, meta: MetaInfo, fill: int) -> Any:
        """A real, contiguous tensor. The sizes in `meta` are ints."""

    @abc.abstractmethod
    def isolated(self) -> AbstractContextManager[object]:
        """Keep operators on stand-ins from leaving a trace."""


@functools.cache
def extensions_of(capture: Capture) -> Extensions | None:
    """None if this version of the framework lacks a name that they need."""
    load = functools.partial(uninterrupted, import_part, capture.name, "extensions")
    module = load_if_supported(capture.name, load)
    return None if isinstance(module, str) else module.EXTENSIONS
