"""What the rest of guardcache uses of SIR, beyond its public names. None of it is for users."""

from guardcache.sir._functional.operators import COPY
from guardcache.sir._functional.views import numpy_name
from guardcache.sir._oracle import Condition, SizeOracle
from guardcache.sir._runs import Run, last_reads, split_into_runs
from guardcache.sir._sizes import (
    Atom,
    Quotient,
    Variable,
    evaluate,
    example_of,
    leaves_of,
    product,
    terms_of,
)
from guardcache.sir._statement import BUILD, is_array, is_large, map_symbols, meta_of, symbols_in
from guardcache.sir._success import function_tested_by, success_test
from guardcache.sir._syntax import BINARY, COMPARISON, IN_PLACE, UNARY

__all__ = [
    "BINARY",
    "BUILD",
    "COMPARISON",
    "COPY",
    "IN_PLACE",
    "UNARY",
    "Atom",
    "Condition",
    "Quotient",
    "Run",
    "SizeOracle",
    "Variable",
    "evaluate",
    "example_of",
    "function_tested_by",
    "is_array",
    "is_large",
    "last_reads",
    "leaves_of",
    "map_symbols",
    "meta_of",
    "numpy_name",
    "product",
    "split_into_runs",
    "success_test",
    "symbols_in",
    "terms_of",
]
