"""The exceptions that guardcache raises on its own account."""

from guardcache._support.text import printable, printable_lines


class GuardCacheError(Exception):
    """The base of every exception that guardcache defines."""

    def __str__(self) -> str:
        return printable(super().__str__())


class CacheMissError(GuardCacheError):
    """No entry matches a call, and none may be made. The message says what differs."""


class GraphBreakError(GuardCacheError):
    """A function under `jit(fullgraph=True)` does something that cannot be captured."""


class NotSupportedTensorArgumentError(GuardCacheError):
    """A meta rule needs the value of an argument that it was given as a symbol.

    `name` is the name of that symbol, or None if the rule cannot tell which one it is.
    """

    def __init__(self, message: str, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class CustomOpError(GuardCacheError, ValueError):
    """A custom operator is badly defined, or returns something other than what it declares."""

    def __str__(self) -> str:
        return printable_lines(ValueError.__str__(self))  # it can point into a schema


class SaveError(GuardCacheError):
    """`save` was given a function that a file cannot hold. The message says why."""


class LoadError(GuardCacheError):
    """A saved program or profile is foreign, damaged, too large or too new."""


class GlobalChangeError(GuardCacheError):
    """Under `specialize(on_global_change="raise")`, something that a build relied on changed."""
