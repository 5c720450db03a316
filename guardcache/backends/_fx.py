"""`fx`, which makes a backend of any compiler that was written for `torch.compile`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from guardcache.backends import registry

if TYPE_CHECKING:
    from guardcache.backends._offload.target import Backend, Target
    from guardcache.sir import Graph


def fx(compiler: str | Callable[..., Any]) -> Backend:
    """A backend that hands the statements on torch's tensors to `compiler`, as an FX graph.

    `compiler` is the name of a backend of `torch.compile`, or is called as
    `compiler(graph_module, example_inputs)`. Dynamo's tracer and guards do not run.
    """
    backend = FxBackend(compiler)
    if isinstance(compiler, str):
        if compiler == "inductor":
            registry.require(compiler)
        backend.target()  # rejects an unknown name now
    elif not callable(compiler):
        raise TypeError(f"compiler must be a name or a callable, not {type(compiler).__name__}")
    return backend


class FxBackend:
    def __init__(self, compiler: str | Callable[..., Any]) -> None:
        self.compiler = compiler

    def target(self) -> Target:
        target = registry.load("torch")
        if not target.functions:  # this version of torch is not supported
            return target
        made: Target = sys.modules["guardcache.backends._torch"].fx_target(self.compiler)
        return made

    def __call__(self, sir: Graph, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        """For a backend of your own that passes its graphs on."""
        from guardcache.backends.delegation import compile_entry

        sir = replace(sir, statements=list(map(replace, sir.statements)))  # without recoveries
        entry = compile_entry(sir, tuple(sir.outputs), None, self, example_inputs)
        positions = [*map({s: at for at, s in enumerate(sir.inputs)}.__getitem__, entry.parameters)]
        return lambda *inputs: entry.function(*[inputs[at] for at in positions])

    def __repr__(self) -> str:
        return f"fx({self.compiler!r})"
