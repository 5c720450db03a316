"""The names that operators have in a file. A name, once released, keeps its meaning."""

import builtins
import cmath
import functools
import importlib
import math
import operator
import reprlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache import _ops as ops
from guardcache._errors import LoadError, SaveError
from guardcache._ops import registry
from guardcache._ops.generated import SUM_OF
from guardcache._ops.grids import GRID_ITEM
from guardcache.sir import Op
from guardcache.sir.internal import BUILD, CONSTANT

# With these, a file could read and write any address of the process.
_UNCHECKED = (np.lib.stride_tricks.as_strided, np.ndarray)
ARRAY_PARTS = ("flat", "flags")
_HELPERS = (GRID_ITEM, ops.flat_item, ops.set_flat_item, ops.read_flag, ops.with_shape)
_OWN = (
    BUILD,
    CONSTANT,
    ops.RAISE.op,
    ops.SIZE_OF.op,
    SUM_OF.op,
    *(registry.FUNCTIONS[each].op for each in _HELPERS),
)


@functools.cache
def _table() -> dict[str, Op]:
    """Every built-in operator under each of its names. Of two names, the first is written."""
    table = {f"guardcache.{op.name}": op for op in _OWN}
    table |= {f"method.{name}": each.op for name, each in registry.METHODS.items()}
    table |= {f"attribute.{name}": each.op for name, each in registry.ATTRIBUTES.items()}
    table |= {f"attribute.{name}": Op.of_attribute(name) for name in ARRAY_PARTS}
    functions = {each.op.function: each.op for each in registry.FUNCTIONS.values()}
    for op in functions.values():
        if op.name.startswith("np."):
            table["numpy" + op.name.removeprefix("np")] = op
    # A later NumPy may make one function an alias of another.
    declared = [each.removeprefix("np.") for each in registry.DECLARED if each.startswith("np.")]
    for name in (*vars(np), *declared):
        found = registry.numpy_op(name)
        known = ops.find_function(found.function) if found else None
        if known and known.op.name.startswith("np."):
            table.setdefault(f"numpy.{name}", known.op)
    # Besides those with a rule, the executor applies these to dynamic numbers and in guards.
    extras = (operator.contains, operator.abs, pow)
    for module in (builtins, operator, math, cmath):
        for name, function in vars(module).items():
            if name.startswith("_") or type(function) not in (type, types.BuiltinFunctionType):
                continue
            if module is math or function in functions or function in extras:
                op = functions.get(function) or Op.of_function(function)
                table[f"{module.__name__}.{name}"] = op
    return {name: op for name, op in table.items() if op.function not in _UNCHECKED}


@functools.cache
def _names() -> dict[Callable[..., Any], str]:
    return {op.function: name for name, op in reversed(_table().items())}


def name_of_function(function: Any) -> str | None:
    if type(function) is types.BuiltinFunctionType or ops.find_function(function):
        if name := _names().get(function):
            return name
        known = ops.find_function(function)
        if known and known.op.name.startswith("scipy.special."):
            return known.op.name
    return None


def name_of_operator(op: Op) -> str:
    if op.method or op.attribute:
        return f"method.{op.method}" if op.method else f"attribute.{op.attribute}"
    function = op.function
    if name := name_of_function(function):
        return name
    if type(function) is types.FunctionType and function in _names():
        return _names()[function]
    if function in _UNCHECKED:
        raise SaveError(f"{op} reaches memory without a check of bounds, which no file may do")
    raise SaveError(f"the format has no name for the operator {op}")


def find_operator(name: object) -> Op:
    if type(name) is str:
        if name in _table():
            return _table()[name]
        if name.startswith("scipy.special.") and (op := _special_function(name)):
            return op
    raise LoadError(
        f"the operator {reprlib.repr(name)} is unknown to this guardcache with NumPy "
        f"{np.__version__}"
    )


def _special_function(name: str) -> Op | None:
    try:
        special = importlib.import_module("scipy.special")
    except ImportError:
        raise LoadError(f"the operator {reprlib.repr(name)} needs SciPy") from None
    function = vars(special).get(name.removeprefix("scipy.special."))
    known = ops.find_function(function) if type(function) is np.ufunc else None
    return known.op if known else None
