"""Sorting the arguments of one call into classes: their guards, descriptions and forms."""

import collections
import dataclasses
import enum
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from guardcache._inspect.kinds import (
    is_bound,
    is_code,
    is_installed,
    is_label,
    is_plain,
    is_python_class,
    namespace_of,
    slots_of,
)
from guardcache._specialize.arrays import class_array, reject_unusable_array
from guardcache._specialize.canonical import Form, class_name, form_of
from guardcache._specialize.ledger import ABSENT, class_entry
from guardcache._specialize.objects import native_state
from guardcache._specialize.objects.libraries import is_behind_a_function, items_of_array
from guardcache._specialize.request import ArrayClass, IntClass
from guardcache._specialize.specs import Array, Const, Identity, Ignore, Int, Key, Spec
from guardcache._support.extent import TooLarge, count_parts
from guardcache.core import (
    AbsenceGuard,
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    GuardBase,
    IdMatchGuard,
    IntClassGuard,
    ItemExprNode,
    LengthMatchGuard,
    TypeExprNode,
    TypeMatchGuard,
    ValueMatchGuard,
)

MAX_DEPTH = 100
MAX_PARTS = 1_000_000
_WHOLE_SHAPE = Array()


class Classifier:
    """Collects the checks that tell one call's class, and the code that its arguments bring."""

    def __init__(self) -> None:
        self.checks: list[tuple[GuardBase, ExprNodeBase]] = []
        self.forms: list[Form] = []
        self.to_follow: list[tuple[ExprNodeBase, object]] = []

    def argument(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        """Add the checks for one argument, and describe its class."""
        if isinstance(spec, Ignore):
            self.forms.append("ignored")
            return None
        if isinstance(spec, Key):
            return self._result(CallExprNode(spec.fn, expr), spec.fn(value))
        if spec is None or isinstance(spec, Const):
            _require_modest(expr, value)
        return self._by_kind(expr, value, spec)

    def starred(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        """The same for `*args` or `**kwargs`, where a spec for single values goes to each item."""
        if isinstance(spec, Array | Int | Identity):
            return self._items(expr, value, spec)
        return self.argument(expr, value, spec)

    def context(self, probe: Callable[[], object]) -> None:
        self._result(CallExprNode(probe), probe())

    def _add(self, guard: GuardBase, expr: ExprNodeBase, form: Form) -> None:
        self.checks.append((guard, expr))
        self.forms.append(form)

    def _by_kind(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        if isinstance(spec, Identity):
            return self._identity(expr, value)
        if isinstance(spec, Array | Int):
            return self._as_specified(expr, value, spec)
        cls = type(value)  # from here on a spec is a Const, which takes numbers and arrays by value
        if spec is None and (cls is int or cls is float):
            return self._type(expr, cls)
        if is_label(value) or (spec is not None and is_plain(value)):
            self._follow_subclass(expr, value)
            return self._value(expr, value)
        if isinstance(value, tuple | list | dict):
            return self._items(expr, value, spec)
        if spec is None:
            if isinstance(value, np.timedelta64 | np.datetime64 | np.void):  # one type, many dtypes
                self._type(expr, cls)
                return self._value(AttributeExprNode(expr, "dtype"), value.dtype)
            if isinstance(value, numbers.Number):
                self._follow_subclass(expr, value)
                return self._type(expr, cls)
            if (described := self._array(expr, value, _WHOLE_SHAPE)) is not None:
                return described
        if is_bound(value) or is_code(value):
            self._identity(expr, value)
            if spec is not None and is_bound(value):
                self._shown_by_owner(expr, value)
            return value
        if dataclasses.is_dataclass(value):
            return self._fields(expr, value, spec)
        if spec is None:
            reject_unusable_array(expr, value)
            raise TypeError(
                f"{expr} is a {cls.__qualname__}, which could change unseen between calls. Say in "
                "params how to class it: Identity(), Key(fn), Ignore(), or Const() for its value"
            )
        if class_entry(cls, "__eq__") is object.__eq__:  # its value is what it holds
            self._add(IdMatchGuard(value), expr, None)
            self._shown(expr, value)
            self.to_follow.append((expr, value))
            if is_installed(cls):  # the walk would take its attributes on trust
                for name in [*slots_of(cls), "__dict__"]:
                    held = getattr(value, name, ABSENT)
                    self.to_follow.append((AttributeExprNode(expr, name), held))
            return value
        self._follow_subclass(expr, value)
        return self._result(expr, value)

    def _as_specified(self, expr: ExprNodeBase, value: Any, spec: Array | Int) -> object:
        if value is None:
            return self._value(expr, None)
        described = (
            self._array(expr, value, spec)
            if isinstance(spec, Array)
            else self._int(expr, value, spec)
        )
        if described is None:
            if isinstance(spec, Array):
                reject_unusable_array(expr, value)
            wanted = "an array or a tensor" if isinstance(spec, Array) else "an integer"
            raise TypeError(f"{expr} must be {wanted} for its spec, not {type(value).__name__}")
        return described

    def _value(self, expr: ExprNodeBase, value: object) -> object:
        try:
            guard = ValueMatchGuard(value)
        except (TypeError, ValueError) as error:
            reason = str(error).replace("py_value", "it", 1)
            raise type(error)(
                f"{expr} cannot be classed by its value: {reason}. Use Identity(), or a Key(fn) "
                "that gives what matters about it"
            ) from error
        self._add(guard, expr, form_of(value))
        return value

    def _result(self, expr: ExprNodeBase, value: object) -> object:
        """Class it by value, and follow the code that it holds."""
        self._value(expr, value)
        self._follow_code_in(expr, value)
        return value

    def _follow_code_in(self, expr: ExprNodeBase, value: Any) -> None:
        """A value's guard and form know a function by its identity and name, not by its code."""
        if is_plain(value):
            return
        if is_bound(value):  # a new object each time that it is fetched
            if isinstance(value, types.MethodType):
                self._follow_code_in(AttributeExprNode(expr, "__func__"), value.__func__)
            self._shown_by_owner(expr, value)
        elif is_code(value) or isinstance(value, enum.Enum):
            self.to_follow.append((expr, value))
        elif isinstance(value, dict | types.MappingProxyType):
            self._follow_code_in(CallExprNode(_pairs, expr), _pairs(value))
        elif isinstance(value, set | frozenset):
            self.forms.append(None)  # the order of its items differs between processes
            self._follow_code_in(CallExprNode(tuple, expr), tuple(value))
        elif isinstance(value, np.ndarray):
            if value.dtype == object:
                self._follow_code_in(CallExprNode(items_of_array, expr), items_of_array(value))
        elif isinstance(value, tuple | list | collections.deque):
            for index, item in enumerate(value):
                self._follow_code_in(ItemExprNode(expr, ConstantExprNode(index)), item)
        elif class_entry(type(value), "__eq__") is object.__eq__:
            self.forms.append(None)  # only its identity is guarded, whatever its fields say
            self._shown(expr, value)
        elif dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
            fields = getattr(value, "__dataclass_fields__", ())
            for name in dict.fromkeys([*fields, *namespace_of(value)]):
                self._follow_code_in(AttributeExprNode(expr, name), getattr(value, name, None))
        else:  # its copy may share its state, and its `==` may overlook some
            self._shown(expr, value, is_compared=True)

    def _shown(self, expr: ExprNodeBase, value: object, is_compared: bool = False) -> None:
        """Class an extension's object by what it shows."""
        if is_compared:
            shown = native_state.examine(expr, value, is_compared=True)
        else:
            shown = native_state.examine_argument(expr, value)
        if shown.refusal and not is_compared:
            raise TypeError(
                f"{shown.refusal}. Use a Key(fn) that gives what matters about "
                "it, or Identity() if it never changes"
            )
        self.checks += shown.checks
        self.to_follow += shown.held

    def _shown_by_owner(self, expr: ExprNodeBase, method: Any) -> None:
        owner = method.__self__
        if not (is_installed(type(owner)) and is_behind_a_function(owner)):
            self._shown(AttributeExprNode(expr, "__self__"), owner)

    def _follow_subclass(self, expr: ExprNodeBase, value: object) -> None:
        """The user's own kind of label, number or array may have methods that read globals."""
        if isinstance(value, enum.Enum):
            self.to_follow.append((expr, value))
        elif not is_installed(type(value)):
            self.to_follow.append((TypeExprNode(expr), type(value)))

    def _type(self, expr: ExprNodeBase, cls: type) -> type:
        self._add(TypeMatchGuard(cls), expr, class_name(cls))
        return cls

    def _identity(self, expr: ExprNodeBase, value: Any) -> object:
        if is_bound(value):  # a new object each time that it is fetched
            self._type(expr, type(value))
            owner = AttributeExprNode(expr, "__self__")
            self._identity(owner, value.__self__)
            if isinstance(value, types.MethodType):
                self._identity(AttributeExprNode(expr, "__func__"), value.__func__)
            else:
                self._value(AttributeExprNode(expr, "__name__"), value.__name__)
        elif is_code(value):
            self._add(IdMatchGuard(value), expr, "code")
            self.to_follow.append((expr, value))
        else:
            self._add(IdMatchGuard(value), expr, "None" if value is None else None)
            if is_python_class(type(value)):  # for its methods
                self.to_follow.append((TypeExprNode(expr), type(value)))
        return value

    def _items(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        cls = type(value)
        if cls is not dict:
            self._type(expr, cls)
        if cls not in (tuple, list, dict):
            self._attributes(expr, value, [], spec)
        if isinstance(value, collections.defaultdict):
            self._identity(AttributeExprNode(expr, "default_factory"), value.default_factory)

        def item(key: object, held: object) -> object:
            return self._by_kind(ItemExprNode(expr, ConstantExprNode(key)), held, spec)

        if isinstance(value, dict):
            held = dict(value)
            exact = expr if cls is dict else CallExprNode(dict, expr)
            self._add(DictKeysMatchGuard(held), exact, form_of(tuple(held)))
            self._follow_code_in(CallExprNode(tuple, expr), tuple(held))
            return {key: item(key, held[key]) for key in held}
        items = tuple(value)
        self._add(LengthMatchGuard(len(items)), expr, f"length {len(items)}")
        described = [item(index, held) for index, held in enumerate(items)]
        return described if isinstance(value, list) else tuple(described)

    def _fields(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        self._type(expr, type(value))
        names = [field.name for field in dataclasses.fields(value)]
        described = self._attributes(expr, value, names, spec)
        return described if spec is None else value

    def _attributes(
        self, expr: ExprNodeBase, value: object, names: list[str], spec: Spec | None
    ) -> dict[str, object]:
        """Class the named attributes and any others that the object has, and follow its class."""
        self.to_follow.append((TypeExprNode(expr), type(value)))
        stored = dict(namespace_of(value))
        for name in slots_of(type(value)):
            if hasattr(value, name):
                names = [*names, name]
            else:
                self._add(AbsenceGuard(), AttributeExprNode(expr, name), f"no {name}")
        if hasattr(value, "__dict__"):
            keys = DictKeysMatchGuard(stored)
            self._add(keys, AttributeExprNode(expr, "__dict__"), form_of(tuple(stored)))
        return {
            name: self._by_kind(AttributeExprNode(expr, name), getattr(value, name), spec)
            for name in dict.fromkeys([*names, *stored])
        }

    def _int(self, expr: ExprNodeBase, value: Any, spec: Int) -> IntClass | None:
        if not isinstance(value, int | np.integer) or isinstance(value, bool | np.timedelta64):
            return None
        divisor = spec.divisible_by
        is_one = int(value) == 1 if spec.equals_one else None
        described = IntClass(
            type(value), is_one, None if divisor is None else int(value) % divisor == 0
        )
        self._follow_subclass(expr, value)
        form = f"{class_name(type(value))} {is_one} {divisor} {described.divisible}"
        self._add(IntClassGuard(value, spec.equals_one, divisor), expr, form)
        return described

    def _array(self, expr: ExprNodeBase, value: Any, spec: Array) -> ArrayClass | None:
        if (found := class_array(expr, value, spec)) is None:
            return None
        described, guard, form = found
        self._follow_subclass(expr, value)
        self._add(guard, expr, form)
        return described


def _pairs(mapping: Mapping[Any, Any]) -> tuple[tuple[object, object], ...]:
    return tuple(mapping.items())


def _require_modest(expr: ExprNodeBase, value: object) -> None:
    try:
        count_parts(value, _parts_of, MAX_DEPTH, MAX_PARTS)
    except TooLarge as error:
        raise ValueError(
            f"{expr} {error}. Say in params how to class it: Identity(), Key(fn) or Ignore()"
        ) from None


def _parts_of(value: Any) -> list[object]:
    """What `Classifier` goes on to, when it classes a value by its kind."""
    if is_label(value):
        return []
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [*items] if type(value) in (tuple, list, dict) else [*items, *_held_by(value, [])]
    if dataclasses.is_dataclass(value) and not is_code(value):
        return _held_by(value, [field.name for field in dataclasses.fields(value)])
    return []


def _held_by(value: object, fields: list[str]) -> list[object]:
    names = dict.fromkeys([*fields, *slots_of(type(value)), *namespace_of(value)])
    return [getattr(value, name, None) for name in names]
