"""Rows for the caches of other libraries. Each has a module here, with all its private names."""

from collections.abc import Iterable

KINDS = ("torch", "jax", "numba", "triton", "lru_cache")


def parse_include(include: str | Iterable[str]) -> tuple[str, ...]:
    """The kinds that are asked for, by name or as "all". A string can have several, with commas."""
    words = [word.strip() for word in include.split(",")] if isinstance(include, str) else include
    if not isinstance(words, Iterable) or isinstance(words, bytes):
        raise TypeError(f'include must be "all" or names, not {type(include).__name__}')
    words = list(words)
    for word in words:
        if not isinstance(word, str):
            raise TypeError(f"include must hold names, not {type(word).__name__}")
        if word not in (*KINDS, "all"):
            raise ValueError(f"cannot include {word!r}: choose from {', '.join(KINDS)} or all")
    return tuple(kind for kind in KINDS if kind in words or "all" in words)
