"""Models of the functions that are written in C: a module for each type or library.

Importing a module registers its rules with `python.builtin_calls`.
"""

from guardcache._executor.builtins import (  # noqa: F401
    caches,
    classes,
    contexts,
    dicts,
    exceptions,
    exit_stacks,
    functions,
    iterables,
    itertools,
    lists,
    messages,
    numpy,
    objects,
    operator_functions,
    patterns,
    proxies,
    sets,
    signatures,
    text,
)
from guardcache._executor.python import imports  # noqa: F401
