"""The tables of operators, and the decorator that fills them."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from guardcache.sir import MetaInfo, Op, ValueKind

# Takes a `Call`, then the operator's own arguments. Returns the result's meta, a tuple or list of
# metas, the argument that is itself the result, or None.
Rule: TypeAlias = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """An op with its meta rule, and what it always does to its first argument."""

    op: Op
    rule: Rule
    mutates_first: bool = False
    aliases_first: bool = False


FUNCTIONS: dict[Any, Operator] = {}
METHODS: dict[str, Operator] = {}
ATTRIBUTES: dict[str, Operator] = {}
_SPECIAL: dict[np.ufunc, Operator] = {}
# What `rule_for` was given, even if the installed NumPy lacks it, as `np.sum`, `x.sum()`, `x.T`.
DECLARED: dict[str, Rule] = {}

_CALLABLE_TYPES = (type, np.ufunc, types.FunctionType, types.BuiltinFunctionType, type(np.sum))
_CALLABLE_TYPE_IDS = frozenset(map(id, _CALLABLE_TYPES))


def find_function(function: object) -> Operator | None:
    """The operator for `np.exp`, `np.add.reduce`, `operator.iadd`, `abs`, `np.float32`..."""
    # Hashing or comparing an arbitrary callable, or its class, could run user code.
    if id(type(function)) not in _CALLABLE_TYPE_IDS:
        return None
    operator = FUNCTIONS.get(function)
    if operator is None and type(function) is np.ufunc:
        return _special_function(function)
    return operator


def _special_function(ufunc: np.ufunc) -> Operator | None:
    """A ufunc of `scipy.special`. Those of unknown origin might run user code when probed."""
    name = ufunc.__name__
    if ufunc.signature or getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        return None
    return _SPECIAL.setdefault(
        ufunc, Operator(Op(f"scipy.special.{name}", ufunc), FUNCTIONS[np.add].rule)
    )


def find_method(receiver: MetaInfo, name: str) -> Operator | None:
    """The operator for `receiver.name(...)`. The receiver is its first argument."""
    return METHODS.get(name) if _has_numpy_member(receiver, name) else None


def find_attribute(receiver: MetaInfo, name: str) -> Operator | None:
    """The operator for `receiver.name`, such as `T` or `real`. The receiver is its argument."""
    return ATTRIBUTES.get(name) if _has_numpy_member(receiver, name) else None


def _has_numpy_member(receiver: MetaInfo, name: str) -> bool:
    return receiver.kind is not ValueKind.NUMBER and hasattr(receiver.python_type, name)


def register(op: Op, rule: Rule, *, mutates: bool = False, aliases: bool = False) -> Operator:
    operator = Operator(op, rule, mutates, aliases)
    if op.method:
        METHODS[op.method] = operator
    elif op.attribute:
        ATTRIBUTES[op.attribute] = operator
    else:
        FUNCTIONS[op.function] = operator
    return operator


def rule_for(
    functions: str = "",
    *,
    methods: str = "",
    attributes: str = "",
    mutates: bool = False,
    aliases: bool = False,
) -> Callable[[RuleT], RuleT]:
    """Register a rule under space-separated names. Functions are named as seen from `numpy`."""

    def decorate(rule: RuleT) -> RuleT:
        ops = [Op.of_method(name) for name in methods.split()]
        ops += [Op.of_attribute(name) for name in attributes.split()]
        for name in functions.split():
            function: Any = np
            for part in name.split("."):
                function = getattr(function, part, None)
            if function is not None:  # a later NumPy added it
                ops.append(Op(f"np.{name}", function))
        for form, names in (("np.{}", functions), ("x.{}()", methods), ("x.{}", attributes)):
            DECLARED.update({form.format(name): rule for name in names.split()})
        for op in ops:
            register(op, rule, mutates=mutates, aliases=aliases)
        return rule

    return decorate
