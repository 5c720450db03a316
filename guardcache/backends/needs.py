"""What a backend needs of the translations that it gets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    opens_layers: bool = False  # a framework's own layers come as their operators
    is_torch_compiler: bool = False  # `torch.compiler.is_compiling()` is true for it


def needs_of(backend: object) -> Needs:
    """`backend` is None for the default one. A user's own gets each layer as one statement."""
    return Needs(opens_layers=backend is None)
