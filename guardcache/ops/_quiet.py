"""Silences NumPy while it runs on stand-ins."""

from guardcache._quiet import quietly

__all__ = ["quietly"]
