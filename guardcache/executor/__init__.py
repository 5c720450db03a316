"""A symbolic interpreter of bytecode: a call in, SIR and guards out. See docs/jit.md."""

from guardcache.executor.breaks import Parts
from guardcache.executor.bytecode import IS_SUPPORTED
from guardcache.executor.dynamism import Dynamism
from guardcache.executor.resume import Point, entrance
from guardcache.executor.translation import Refusal, Translation, guards_hold, translate

__all__ = [
    "IS_SUPPORTED",
    "Dynamism",
    "Parts",
    "Point",
    "Refusal",
    "Translation",
    "entrance",
    "guards_hold",
    "translate",
]
