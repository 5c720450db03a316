"""The environment variable that turns `jit` off."""

import os

from guardcache._jit.handler import MissHandler
from guardcache.core import DummyGuardNode, Frame

_VARIABLE = "GUARDCACHE_DISABLE"


def is_switched_off() -> bool:
    return os.environ.get(_VARIABLE, "") not in ("", "0")


class PlainHandler(MissHandler):
    """Adds one entry that runs every call as plain Python, even with `fullgraph=True`."""

    def __call__(self, frame: Frame) -> None:
        assert frame.code is not None, "a dispatcher's frames have code"
        file, line = frame.code.co_filename, frame.code.co_firstlineno
        reason = f"jit is switched off by {_VARIABLE}"
        self._cache._record_break(file, line, reason)
        detail = f"runs as plain Python: {file}:{line}: {reason}"
        self._cache._add([DummyGuardNode()], None, inputs=[], fallback=True, detail=detail)

    def rehearse(self, frame: Frame, dynamic: bool) -> None:
        """No option would change anything."""
