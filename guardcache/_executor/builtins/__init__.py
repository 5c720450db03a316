"""Models of the functions that are written in C: a module for each type or library.

Importing a module registers its rules with `python.builtin_calls`.
"""

from guardcache._executor.builtins import (  # noqa: F401
    dicts,
    exceptions,
    iterables,
    itertools,
    lists,
    numpy,
    objects,
    operator_functions,
    sets,
)
