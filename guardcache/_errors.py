"""The exceptions that guardcache raises on its own account."""


class GuardCacheError(Exception):
    """The base of every exception that guardcache defines."""


class GraphBreakError(GuardCacheError):
    """A function under `jit(fullgraph=True)` does something that cannot be captured."""
