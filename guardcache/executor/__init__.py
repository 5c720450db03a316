"""A symbolic interpreter of bytecode: a call in, SIR and guards out. See docs/jit.md."""

from guardcache.executor.bytecode import IS_SUPPORTED
from guardcache.executor.dynamism import Dynamism
from guardcache.executor.translation import Refusal, Translation, guards_hold, translate

__all__ = ["IS_SUPPORTED", "Dynamism", "Refusal", "Translation", "guards_hold", "translate"]
