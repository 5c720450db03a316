"""The protocol between a `Dispatcher` and the compiler behind it.

A compiler subclasses `Handler`, and `Dispatcher(function, CodeCache(), handler)` is then the
decorated function. The dispatcher serves hits by itself. On a miss it calls the handler, which
acts on the cache through a `CacheControl`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from guardcache.core.frame import Frame
from guardcache.core.internal import CacheControl
from guardcache.core.nodes import GuardNodeBase

if TYPE_CHECKING:
    from guardcache.core.dispatcher import Dispatcher

Answer = tuple[Callable[..., Any], Sequence[Any]]  # a callable, and the arguments to call it with
Prediction = tuple[list[GuardNodeBase], bool]  # a chain, and whether its entry is a fallback


class Handler(ABC):
    """Only `on_miss` is required. Any thread may call any method, and no lock is held."""

    # How profiles label the function. They and the log leave out a "private" one.
    kind: Literal["cache", "jit", "specialize", "private"] = "cache"
    # Whether the dispatcher behaves as the function. If so, the function may run in its place.
    preserves_behaviour = False
    # Keywords that calls may add, with their defaults. In a frame they follow the parameters, and
    # no payload gets them. The function would refuse them, so such a handler never falls back.
    keyword_options: Mapping[str, object] = {}

    @abstractmethod
    def on_miss(self, frame: Frame, cache: CacheControl) -> Answer | None:
        """Add any entries, and say how to get this call's result. None runs the function."""

    def reset(self) -> None:  # noqa: B027  (it is optional)
        """Forget what earlier misses taught. It comes before the first miss after a `clear`."""

    def reduce(self, dispatcher: "Dispatcher") -> str | tuple[Any, ...]:
        """What pickle is to store for the dispatcher. By default that is its name."""
        return dispatcher.__qualname__

    # Profiles base their advice on the rest.

    dynamic: bool | None = None  # False if sizes stay fixed only because the user said so
    specs: Mapping[str, Any] = {}  # the spec that the user gave each parameter, or None

    def predict_guards(self, frame: Frame, dynamic: bool) -> Prediction | None:
        """The entry that this call would get, if known, and with `dynamic` if sizes could vary.

        Nothing is compiled or added.
        """
        return None
