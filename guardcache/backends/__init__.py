"""Backends: SIR in, callable out."""

from guardcache.backends._fx import fx

__all__ = ["fx"]
