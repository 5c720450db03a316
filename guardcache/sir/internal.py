"""What the rest of guardcache uses of SIR, beyond its public names. None of it is for users."""

# ruff: noqa: F401

from guardcache.sir._assume import Compilation, current_compilation
from guardcache.sir._blocks import all_statements, close, control_statement, with_blocks
from guardcache.sir._functional.layouts import depends_on_layout
from guardcache.sir._meta import either
from guardcache.sir._oracle import Condition, SizeOracle
from guardcache.sir._primitive import Operands, Primitive, Relation
from guardcache.sir._runs import Run, last_reads, split_into_runs
from guardcache.sir._sizes import (
    Atom,
    Quotient,
    Variable,
    evaluate,
    example_of,
    from_atom,
    is_unknown,
    leaves_of,
    product,
    terms_of,
)
from guardcache.sir._statement import (
    BUILD,
    CONSTANT,
    Control,
    Recovery,
    index_parts,
    is_array,
    is_large,
    is_static,
    map_symbols,
    meta_of,
    recovery_inputs,
    recovery_of,
    symbols_in,
    with_recovery,
)
from guardcache.sir._success import function_tested_by, success_test
from guardcache.sir._syntax import BINARY, COMPARISON, IN_PLACE, UNARY
from guardcache.sir._unknowns import UnknownSizes
