"""What a backend needs of the translations that it gets."""

from dataclasses import dataclass

from guardcache.backends._fx import FxBackend


@dataclass(frozen=True)
class Needs:
    opens_layers: bool = False  # a framework's own layers come as their operators
    is_torch_compiler: bool = False  # `torch.compiler.is_compiling()` is true for it


def needs_of(backend: object) -> Needs:
    """`backend` is None for the default one. A user's own gets each layer as one statement."""
    is_torch_compiler = isinstance(backend, FxBackend) or (
        type(backend) is str and backend == "inductor"
    )
    return Needs(not callable(backend) or is_torch_compiler, is_torch_compiler)
