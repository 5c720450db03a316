"""What a compiler is told about the call that it builds for."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

from guardcache._specialize.canonical import Form, KeyProblem, digest, join
from guardcache._support.records import loads_older_pickles
from guardcache._support.text import printable
from guardcache.core import GuardNodeBase, GuardTree


@loads_older_pickles
@dataclass(frozen=True, slots=True)
class IntClass:
    """What the integers of one class have in common. What the spec does not ask is None.

    `between` is the interval `(a, b)` with `a <= n < b`, in which None is an open end.
    """

    type: type
    equals_one: bool | None
    divisible: bool | None
    between: tuple[int | None, int | None] | None = None


AxisClass = int | range | IntClass | None


@loads_older_pickles
@dataclass(frozen=True, slots=True)
class ArrayClass:
    """What the arrays or tensors of one class have in common. What the spec leaves out is None.

    A size or a stride is an int if it is exact, a range if it is in a bucket, and an `IntClass` if
    its rule is an `Int`.
    """

    type: "builtins.type | None"
    dtype: Any
    shape: tuple[AxisClass, ...] | None
    layout: str | None
    device: Any
    aligned: bool | None
    writeable: bool | None
    requires_grad: bool | None
    strides: tuple[AxisClass, ...] | None = None

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)


@final
class Request:
    """The argument of `build`. `arguments` and `classes` go by name, in signature order."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        classes: dict[str, Any],
        forms: list[Form],
        options: dict[str, Any],
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.classes = classes
        self.options = options
        self._forms = forms
        self._nodes: list[GuardNodeBase] | None = []

    @property
    def key(self) -> str | None:
        """A digest of all that the entry stands for, or None if some of it has no stable form."""
        form = digest(join("request", self._forms))
        return form if isinstance(form, str) else None

    @property
    def key_problem(self) -> str | None:
        """None if there is a `key`, or else a sentence on the value that prevents one."""
        form = join("request", self._forms)
        if isinstance(form, str):
            return None
        has_no_name = "the class of an argument has no description that holds across processes"
        return printable(f"{form.text if isinstance(form, KeyProblem) else has_no_name}.")

    def guard(self, node: GuardNodeBase) -> None:
        """Use what is being built only while `node` passes too. It is no part of `key`."""
        if not isinstance(node, GuardNodeBase):
            raise TypeError(f"node must be a guard node, not {type(node).__name__}")
        if self._nodes is None:
            raise RuntimeError("request.guard() comes too late once build has returned")
        GuardTree([[node]])  # rejects a linked node here, where the traceback shows who gave it
        self._nodes.append(node)

    def __repr__(self) -> str:
        return f"<request to build {self.function.__qualname__} for {self.classes}>"


def close(request: Request) -> list[GuardNodeBase]:
    """The nodes that `build` has given to `guard`, which takes no more from now on."""
    nodes, request._nodes = request._nodes, None
    return nodes or []
