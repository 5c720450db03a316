"""SIR, the program that `jit` hands to a backend. See docs/sir.md."""

from guardcache.sir._assume import assume
from guardcache.sir._export import rule_as_json
from guardcache.sir._functional.graph import FunctionalGraph, FunctionalizationError
from guardcache.sir._functional.operators import POSITIONS_OF, RESHAPE_LIKE, WRITE_BACK, Update
from guardcache.sir._functional.rewrite import functionalize
from guardcache.sir._graph import Graph
from guardcache.sir._meta import MetaInfo, ValueKind
from guardcache.sir._sizes import Size, SymbolicSize
from guardcache.sir._statement import Location, Op, Statement, StatementKind, Symbol
from guardcache.sir._validate import validate

__all__ = [
    "POSITIONS_OF",
    "RESHAPE_LIKE",
    "WRITE_BACK",
    "FunctionalGraph",
    "FunctionalizationError",
    "Graph",
    "Location",
    "MetaInfo",
    "Op",
    "Size",
    "Statement",
    "StatementKind",
    "Symbol",
    "SymbolicSize",
    "Update",
    "ValueKind",
    "assume",
    "functionalize",
    "rule_as_json",
    "validate",
]
