"""The ways in which a translation gives up."""


class Unsupported(Exception):
    """The current instruction cannot be translated. The message tells the user why."""


class WouldRaise(Unsupported):
    """The current instruction raises when it runs for real, so Python is left to raise it."""


class NeedsFrame(Unsupported):
    """The rest of the call has to run in real frames, for a debugger or for `exec`."""


class RunsPlain(Unsupported):
    """The whole part has to run as plain Python, because a graph break would not help."""


class TooLong(Unsupported):
    """Unrolling or inlining has used up its budget."""
