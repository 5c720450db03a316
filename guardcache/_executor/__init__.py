"""A symbolic interpreter of bytecode: a call in, SIR and guards out.

Start at `translation`. Each of these packages imports only those that are listed after it.

    builtins/   models of the functions that are written in C
    python/     Python's own rules: instructions, calls, attributes, operators and graph breaks
    arrays/     NumPy, tensors, layers and custom operators, which become statements
    state/      what one path knows: variables, frames, stores, guards and statements
"""

# ruff: noqa: F401
from guardcache._executor import builtins
from guardcache._executor.python.breaks import Parts
from guardcache._executor.python.resume import Point, part_function, throw_into_part
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.translation import Refusal, Translation, translate
from guardcache._inspect.bytecode import IS_SUPPORTED
