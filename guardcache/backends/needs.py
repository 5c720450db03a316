"""What a backend needs of the translations that it gets."""

from dataclasses import dataclass

from guardcache.backends._fx import FxBackend


@dataclass(frozen=True)
class Needs:
    opens_layers: bool = False  # a framework's own layers come as their operators
    is_torch_compiler: bool = False  # `torch.compiler.is_compiling()` is true for it
    takes_blocks: bool = False


def needs_of(backend: object, control_flow: bool | str) -> Needs:
    """`backend` is None for the default one. A user's own gets each layer as one statement."""
    is_torch_compiler = isinstance(backend, FxBackend) or (
        type(backend) is str and backend == "inductor"
    )
    is_ours = not callable(backend) or is_torch_compiler
    takes_blocks = is_ours if control_flow == "auto" else control_flow is True
    return Needs(is_ours, is_torch_compiler, takes_blocks)
