"""The tables of primitives and of their spellings, and the decorators that fill them."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from guardcache.sir import MetaInfo, Op, ValueKind
from guardcache.sir.internal import Operands, Primitive

# Takes a `Call`, then the operator's own arguments. Returns the result's meta, a tuple or list of
# metas, the argument that is itself the result, or None.
Rule: TypeAlias = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """One spelling of a primitive. `rule` takes the arguments as they are spelled.

    If the primitive takes them in another form, `adapter(primitive, *args, **kwargs)` calls it so.
    """

    op: Op
    primitive: Primitive
    rule: Rule
    adapter: Callable[..., Any] | None = None


PRIMITIVES: dict[str, Primitive] = {}
FUNCTIONS: dict[Any, Operator] = {}
METHODS: dict[str, Operator] = {}
ATTRIBUTES: dict[str, Operator] = {}
_SPECIAL: dict[np.ufunc, Operator] = {}
# What the decorators were given, even if the installed NumPy lacks it: `np.sum`, `x.sum()`, `x.T`.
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
        return _SPECIAL.get(function) or _special_function(function)
    return operator


def _special_function(ufunc: np.ufunc) -> Operator | None:
    """A ufunc of `scipy.special`. Those of unknown origin might run user code when probed."""
    if ufunc.signature or getattr(sys.modules.get("scipy.special"), ufunc.__name__, 0) is not ufunc:
        return None
    name, rule = f"scipy.special.{ufunc.__name__}", FUNCTIONS[np.add].rule
    primitive = Primitive(name, rule, **ufunc_rules(ufunc))
    return _SPECIAL.setdefault(ufunc, Operator(Op(name, ufunc), primitive, rule))


def ufunc_rules(ufunc: np.ufunc) -> dict[str, Any]:
    """The fields of a ufunc's primitive. The operands are `x`, or `x1`, `x2` and so on."""
    names = ["x"] if ufunc.nin == 1 else [f"x{number + 1}" for number in range(ufunc.nin)]

    def normalize(operands: Operands) -> None:
        args = operands.pop("args")
        out = args[ufunc.nin :] or operands["out"]
        operands.update(zip(names, args, strict=False))
        operands["out"] = out[0] if type(out) is tuple and len(out) == 1 else out

    return {"ufunc": ufunc, "normalize": normalize, "layout": "K", "buffers_overlap": True}


def find_method(receiver: MetaInfo, name: str) -> Operator | None:
    """The operator for `receiver.name(...)`. The receiver is its first argument."""
    return METHODS.get(name) if _has_numpy_member(receiver, name) else None


def find_attribute(receiver: MetaInfo, name: str) -> Operator | None:
    """The operator for `receiver.name`, such as `T` or `real`. The receiver is its argument."""
    return ATTRIBUTES.get(name) if _has_numpy_member(receiver, name) else None


def _has_numpy_member(receiver: MetaInfo, name: str) -> bool:
    return receiver.kind is not ValueKind.NUMBER and hasattr(receiver.python_type, name)


def define(op: Op, rule: Rule, name: str = "", **rules: Any) -> None:
    """Add a primitive that is spelled `op`. `rules` are fields of `Primitive`."""
    name = name or op.name.removeprefix("np.")
    PRIMITIVES[name] = Primitive(name, rule, **rules)
    add_spelling(op, name, rule)


def add_spelling(op: Op, name: str, rule: Rule, adapter: Rule | None = None) -> None:
    table: dict[Any, Operator] = METHODS if op.method else ATTRIBUTES if op.attribute else FUNCTIONS
    table[op.method or op.attribute or op.function] = Operator(op, PRIMITIVES[name], rule, adapter)


def rule_for(
    functions: str = "", *, methods: str = "", attributes: str = "", **rules: Any
) -> Callable[[RuleT], RuleT]:
    """Define a primitive for each space-separated name. Functions are named as seen from `numpy`.

    A function and a method of one name are one primitive, and `amax=max` spells the primitive
    `max`. `rules` are fields of `Primitive`; to give `view` is to say that it `aliases`.
    """
    rules.setdefault("aliases", "view" in rules)

    def decorate(rule: RuleT) -> RuleT:
        defined: dict[str, Primitive] = {}
        for op, name in _declare(rule, functions, methods, attributes):
            PRIMITIVES[name] = defined.setdefault(name, Primitive(name, rule, **rules))
            if op is not None:
                add_spelling(op, name, rule)
        return rule

    return decorate


def spelling_of(
    name: str, functions: str = "", *, methods: str = "", attributes: str = ""
) -> Callable[[RuleT], RuleT]:
    """Add spellings with other parameters. The decorated function is their `Operator.adapter`."""

    def decorate(adapter: RuleT) -> RuleT:
        own_rule: Any = PRIMITIVES[name].rule

        @functools.wraps(adapter)
        def rule(call: Any, /, *args: Any, **kwargs: Any) -> Any:
            return adapter(functools.partial(own_rule, call), *args, **kwargs)

        for op, _ in _declare(adapter, functions, methods, attributes):
            if op is not None:
                add_spelling(op, name, rule, adapter)
        return adapter

    return decorate


def _declare(rule: Rule, *names: str) -> Iterator[tuple[Op | None, str]]:
    """Each function, method and attribute, with the name of its primitive."""
    forms = {"np.{}": numpy_op, "x.{}()": Op.of_method, "x.{}": Op.of_attribute}
    for (form, make_op), group in zip(forms.items(), names, strict=True):
        for spelled, _, primitive in (each.partition("=") for each in group.split()):
            DECLARED[form.format(spelled)] = rule
            yield make_op(spelled), primitive or spelled


def numpy_op(name: str) -> Op | None:
    """The op for a name such as `linalg.norm`, or None if only a later NumPy has it."""
    function: Any = np
    for part in name.split("."):
        function = getattr(function, part, None)
    return None if function is None else Op(f"np.{name}", function)
