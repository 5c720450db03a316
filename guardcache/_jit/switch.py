"""The environment variable that turns `jit` off."""

import os

from guardcache._jit.handler import MissHandler, code_of, run_plain
from guardcache.core import CacheControl, DummyGuardNode, Frame

_VARIABLE = "GUARDCACHE_DISABLE"


def is_switched_off() -> bool:
    return os.environ.get(_VARIABLE, "") not in ("", "0")


class PlainHandler(MissHandler):
    """Adds one entry that runs every call as plain Python, even with `fullgraph=True`."""

    def on_miss(self, frame: Frame, cache: CacheControl) -> None:
        code, reason = code_of(frame), f"jit is switched off by {_VARIABLE}"
        run_plain(cache, [DummyGuardNode()], code.co_filename, code.co_firstlineno, reason)

    def predict_guards(self, frame: Frame, dynamic: bool) -> None:
        """No option would change anything."""
