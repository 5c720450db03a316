"""SIR, the straight-line program that `jit` hands to a backend. See docs/sir.md."""

from guardcache.sir._graph import Graph
from guardcache.sir._meta import MetaInfo, ValueKind
from guardcache.sir._sizes import Size, SymbolicSize
from guardcache.sir._statement import Location, Op, Statement, StatementKind, Symbol
from guardcache.sir._validate import validate

__all__ = [
    "Graph",
    "Location",
    "MetaInfo",
    "Op",
    "Size",
    "Statement",
    "StatementKind",
    "Symbol",
    "SymbolicSize",
    "ValueKind",
    "validate",
]
