"""The ways in which a translation gives up."""

from collections.abc import Sequence
from typing import Any


class Unsupported(Exception):
    """The current instruction cannot be translated. The message tells the user why."""


class WouldRaise(Unsupported):
    """The current instruction raises when it runs for real.

    Translated code can catch the exception if `kind` is its exact class, guards make it certain,
    and the rule has changed only what Python would have. It can also read the exception's
    `arguments`, if these variables are given. Otherwise Python is left to raise it.
    """

    def __init__(
        self,
        reason: str,
        kind: type[BaseException] | None = None,
        arguments: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.arguments = arguments


class NeedsFrame(Unsupported):
    """The rest of the call has to run in real frames, for a debugger or for `exec`."""


class RunsPlain(Unsupported):
    """The whole part has to run as plain Python, because a graph break would not help."""


class TooLong(Unsupported):
    """Unrolling or inlining has used up its budget."""


class CannotRebuild(Unsupported):
    """The state holds an object that only the real instruction which made it can make."""

    def __init__(self, time: int, reason: str = "an object cannot be rebuilt") -> None:
        super().__init__(reason)
        self.time = time
