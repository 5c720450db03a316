"""Sorting the arguments of one call into classes: their guards, descriptions and forms."""

import abc
import collections
import dataclasses
import enum
import functools
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from guardcache._inspect.kinds import is_bound, is_code, is_label, is_plain
from guardcache._inspect.lookup import ABSENT, find_in_mro, instance_dict, is_python_class, slots_of
from guardcache._inspect.packages import is_installed
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.arrays import classify_array, reject_unusable_array
from guardcache._specialize.canonical import Form, class_name, form_of
from guardcache._specialize.class_forms import form_of_class
from guardcache._specialize.integers import classify_int
from guardcache._specialize.objects.libraries import is_module_state, items_of_array
from guardcache._specialize.objects.native_state import argument_state_checks, state_checks
from guardcache._specialize.objects.stable_forms import parts_of_form, registered_form
from guardcache._specialize.problems import only_identity, undescribed_class, without_form
from guardcache._specialize.request import ArrayClass, IntClass
from guardcache._specialize.specs import (
    Array,
    ByType,
    Const,
    Fields,
    Identity,
    Ignore,
    Int,
    Key,
    Spec,
    listed_base,
)
from guardcache._support.extent import PartsOf, TooLarge, count_parts
from guardcache.core import (
    AbsenceGuard,
    BinaryExprNode,
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    FieldsMatchGuard,
    GuardBase,
    IdMatchGuard,
    IntClassGuard,
    LengthMatchGuard,
    TypeMatchGuard,
    ValueMatchGuard,
)
from guardcache.core.tensors.adapters import StandIn, type_of

MAX_DEPTH = 100
MAX_PARTS = 1_000_000
_WHOLE_SHAPE = Array()


class Classifier:
    """Collects the checks that tell one call's class, and the code that its arguments bring."""

    def __init__(
        self, option: Literal["params", "globals"] = "params", origin: str | None = None
    ) -> None:
        self._option, self._origin = option, origin  # for the wording of a missing form
        self._wrappers: dict[int, Sourced] = {}  # those met inside one stable form, by id
        self.checks: list[tuple[GuardBase, ExprNodeBase]] = []
        self.forms: list[Form] = []
        self.to_follow: list[Sourced] = []

    def argument(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        """Add the checks for one argument, and describe its class."""
        if isinstance(spec, Ignore):
            self.forms.append("ignored")
            return None
        if isinstance(spec, Key):
            return self._by_value_and_code(Sourced(value, expr).apply(spec.fn))
        if spec is None or isinstance(spec, Const):
            _require_within_limits(expr, value, _parts_of)
        return self.by_kind(Sourced(value, expr), spec)

    def starred(self, expr: ExprNodeBase, value: Any, spec: Spec | None) -> object:
        """The same for `*args` or `**kwargs`, where a spec for single values goes to each item."""
        if isinstance(spec, Array | Int | Identity | Fields | ByType):
            return self._by_items(Sourced(value, expr), spec)
        return self.argument(expr, value, spec)

    def context(self, probe: Callable[[], object]) -> None:
        self._by_value_and_code(Sourced(probe(), CallExprNode(probe)))

    def add(self, guard: GuardBase, found: Sourced, form: Form) -> None:
        self.checks.append((guard, found.source))
        self.forms.append(self._without_form(found) if form is None else form)

    def _without_form(self, found: Sourced) -> Form:
        return without_form(found, self._option, self._origin)

    def by_kind(self, found: Sourced, spec: Spec | None) -> object:
        """Class a value, or a part of one, in the way that suits what it is."""
        if type(found.value) is StandIn and not isinstance(spec, Array | ByType):
            if spec is not None:
                raise TypeError(f"a TensorInfo cannot stand for {found.source} under {spec}")
            return self._array(found, _WHOLE_SHAPE)
        if isinstance(spec, Identity):
            return self._by_identity(found)
        if isinstance(spec, Array | Int):
            return self._as_specified(found, spec)
        if isinstance(spec, Fields):
            return self._by_fields(found, spec)
        if isinstance(spec, ByType):
            return self._by_base(found, spec)
        # From here on a spec is a Const, which takes numbers and arrays by value.
        value, cls = found.value, type(found.value)
        if spec is None and (cls is int or cls is float):
            return self._by_type(found)
        if registered_form(value) is not None:
            return self._by_stable_form(found)
        if is_label(value) or (spec is not None and is_plain(value)):
            self._follow_subclass(found)
            return self._by_value(found)
        if isinstance(value, tuple | list | dict):
            return self._by_items(found, spec)
        if spec is None:
            if isinstance(value, np.timedelta64 | np.datetime64 | np.void):  # one type, many dtypes
                self._by_type(found)
                return self._by_value(found.attribute("dtype"))
            if isinstance(value, numbers.Number):
                self._follow_subclass(found)
                return self._by_type(found)
            if (described := self._array(found, _WHOLE_SHAPE)) is not None:
                return described
        if is_bound(value) or is_code(value):
            self._by_identity(found)
            if spec is not None and is_bound(value):
                self._by_state_of_owner(found)
            return value
        if dataclasses.is_dataclass(value):
            self._by_type(found)
            fields = self._by_attributes(found, [f.name for f in dataclasses.fields(value)], spec)
            return fields if spec is None else value
        if spec is None:
            reject_unusable_array(found)
            raise TypeError(
                f"{found.source} is a {cls.__qualname__}, which could change unseen between calls. "
                "Say in params how to class it: Identity(), Key(fn), Ignore(), or Const() for its "
                "value"
            )
        if find_in_mro(cls, "__eq__") is object.__eq__:  # its value is what it holds
            self.add(IdMatchGuard(value), found, None)
            self._by_native_state(found)
            self.to_follow.append(found)
            if is_installed(cls):  # the walk would trust its attributes not to change
                self.to_follow += [found.attribute(n, ABSENT) for n in [*slots_of(cls), "__dict__"]]
            return value
        self._follow_subclass(found)
        return self._by_value_and_code(found)

    def _as_specified(self, found: Sourced, spec: Array | Int) -> object:
        if found.value is None:
            return self._by_value(found)
        described = self._array(found, spec) if isinstance(spec, Array) else self._int(found, spec)
        if described is None:
            if isinstance(spec, Array):
                reject_unusable_array(found)
            wanted = "an array or a tensor" if isinstance(spec, Array) else "an integer"
            raise TypeError(
                f"{found.source} must be {wanted} for its spec, not {type(found.value).__name__}"
            )
        return described

    def _int(self, found: Sourced, spec: Int) -> IntClass | None:
        value = found.value
        if not isinstance(value, int | np.integer) or isinstance(value, bool | np.timedelta64):
            return None
        described, form = classify_int(value, spec)
        self._follow_subclass(found)
        self.add(IntClassGuard(value, spec.equals_one, spec.divisible_by, spec.bounds), found, form)
        return described

    def _by_fields(self, found: Sourced, spec: Fields) -> object:
        if found.value is None and spec.paths:
            return self._by_value(found)
        self._by_type(found)
        self.forms.append(f"fields {spec.paths}")
        fields = {path: _field(found, path) for path in spec.paths}
        first = len(self.checks)
        for field in fields.values():
            self._by_value(field)
        if (stored := FieldsMatchGuard(found.value, fields)).paths:  # one quick check for those
            checks = zip(fields, self.checks[first:], strict=True)
            others = [check for path, check in checks if path not in stored.paths]
            self.checks[first:] = [(stored, found.source), *others]
        for field in fields.values():
            # The guard pins a class, so what the search finds in it need not be fetched from here.
            is_fixed = isinstance(field.value, type) and is_installed(field.value)
            self._follow_code_in(Sourced.constant(field.value) if is_fixed else field)
        return {path: field.value for path, field in fields.items()}

    def _by_base(self, found: Sourced, spec: ByType) -> object:
        value = found.value
        base, guards = listed_base(spec, value)
        # The base's spec may not tell types apart. Besides, this lets one hash pick the branch.
        self.checks += [(guard, found.source) for guard in guards]
        self.forms.append("unlisted" if base is None else f"under {class_name(base)}")
        if len(guards) > 1:
            self.forms.append(form_of_class(type_of(value)) or undescribed_class(found))
            self._exclude_virtual_bases(found, spec)
        if base is not None or not _is_tuple(value):
            return self.argument(found.source, value, None if base is None else spec.specs[base])
        _require_within_limits(found.source, value, functools.partial(_unlisted_parts, spec))
        return self._by_items(found, spec)

    def _exclude_virtual_bases(self, found: Sourced, spec: ByType) -> None:
        """`register` can give a class another base at any time."""
        cls = type_of(found.value)
        source = (found.cls() if cls is type(found.value) else Sourced.constant(cls)).source
        for base in spec.specs:
            if isinstance(base, abc.ABCMeta) and not issubclass(cls, base):
                test = CallExprNode(issubclass, source, ConstantExprNode(base))
                self.checks.append((ValueMatchGuard(False), test))

    def _array(self, found: Sourced, spec: Array) -> ArrayClass | None:
        if (classified := classify_array(found, spec, spec is not _WHOLE_SHAPE)) is None:
            return None
        described, guard, form = classified
        if (cls := described.type) is not None and not is_installed(cls):  # for its methods
            is_real = type(found.value) is cls
            self.to_follow.append(found.cls() if is_real else Sourced(cls, ConstantExprNode(cls)))
        self.add(guard, found, form)
        return described

    def _by_type(self, found: Sourced) -> type:
        cls = type(found.value)
        self.add(TypeMatchGuard(cls), found, form_of_class(cls) or undescribed_class(found))
        return cls

    def _by_identity(self, found: Sourced) -> object:
        value = found.value
        if is_bound(value):  # a new object each time that it is fetched
            self._by_type(found)
            self._by_identity(found.attribute("__self__"))
            if isinstance(value, types.MethodType):
                self._by_identity(found.attribute("__func__"))
            else:
                self._by_value(found.attribute("__name__"))
        elif is_code(value) or registered_form(value) is not None:
            self.add(IdMatchGuard(value), found, "code")
            self.to_follow.append(found)
        else:
            self.add(IdMatchGuard(value), found, "None" if value is None else only_identity(found))
            if is_python_class(type(value)):  # for its methods
                self.to_follow.append(found.cls())
        return value

    def _by_stable_form(self, found: Sourced) -> object:
        """Class an instance of a registered class by what stands for it."""
        met, is_outermost = self._wrappers, not self._wrappers
        if (first := met.setdefault(id(found.value), found)) is not found:  # as in a cycle
            is_same = Sourced(True, BinaryExprNode(found.source, first.source, "is"))
            self.add(ValueMatchGuard(True), is_same, f"wrapper {list(met).index(id(first.value))}")
            return found.value
        self._by_type(found)
        parts, layout = parts_of_form(found)
        self.forms += [form_of(type(found.value)) or "", form_of(layout)]  # with its version
        for value, source in parts:
            self.argument(source, value, Const())
        if is_outermost:
            met.clear()
        return found.value

    def _by_value(self, found: Sourced) -> object:
        try:
            guard = ValueMatchGuard(found.value)
        except (TypeError, ValueError) as error:
            reason = str(error).replace("py_value", "it", 1)
            raise type(error)(
                f"{found.source} cannot be classed by its value: {reason}. Use Identity(), or a "
                "Key(fn) that gives what matters about it"
            ) from error
        self.add(guard, found, form_of(found.value))
        return found.value

    def _by_value_and_code(self, found: Sourced) -> object:
        self._by_value(found)
        self._follow_code_in(found)
        return found.value

    def _by_items(self, found: Sourced, spec: Spec | None) -> object:
        value, cls = found.value, type(found.value)
        if cls is not dict:
            self._by_type(found)
        if cls not in (tuple, list, dict):
            self._by_attributes(found, [], spec)
        if isinstance(value, collections.defaultdict):
            self._by_identity(found.attribute("default_factory"))
        if isinstance(value, dict):
            held, exact = dict(value), found if cls is dict else found.apply(dict)
            self.add(DictKeysMatchGuard(held), exact, form_of(tuple(held)))
            self._follow_code_in(Sourced(tuple(held), CallExprNode(tuple, found.source)))
            return {key: self.by_kind(found.item(key, held[key]), spec) for key in held}
        items = tuple(value)
        self.add(LengthMatchGuard(len(items)), found, f"length {len(items)}")
        described = [self.by_kind(found.item(*each), spec) for each in enumerate(items)]
        return described if isinstance(value, list) else tuple(described)

    def _by_attributes(self, found: Sourced, names: list[str], spec: Spec | None) -> object:
        """Class the named attributes and any others that the object has, and follow its class."""
        self.to_follow.append(found.cls())
        stored = dict(instance_dict(found.value))
        for name in slots_of(type(found.value)):
            if (slot := found.attribute(name, ABSENT)).value is ABSENT:
                self.add(AbsenceGuard(), slot, f"no {name}")
            else:
                names = [*names, name]
        if (entries := found.attribute("__dict__", ABSENT)).value is not ABSENT:
            self.add(DictKeysMatchGuard(stored), entries, form_of(tuple(stored)))
        names = list(dict.fromkeys([*names, *stored]))
        return {name: self.by_kind(found.attribute(name), spec) for name in names}

    def _by_native_state(self, found: Sourced, is_compared: bool = False) -> None:
        """Class an extension's object by what its getters give."""
        state = (
            state_checks(found, is_compared=True) if is_compared else argument_state_checks(found)
        )
        if state.refusal and not is_compared:
            raise TypeError(
                f"{state.refusal}. Use a Key(fn) that gives what matters about "
                "it, or Identity() if it never changes"
            )
        self.checks += state.checks
        self.to_follow += state.held

    def _by_state_of_owner(self, method: Sourced) -> None:
        owner = method.attribute("__self__")
        if not (is_installed(type(owner.value)) and is_module_state(owner.value)):
            self._by_native_state(owner)

    def _follow_subclass(self, found: Sourced) -> None:
        """The user's own kind of label, number or array may have methods that read globals."""
        if isinstance(found.value, enum.Enum):
            self.to_follow.append(found)
        elif not is_installed(type(found.value)):
            self.to_follow.append(found.cls())

    def _follow_code_in(self, found: Sourced) -> None:
        """A value's guard and form know a function by its identity and name, not by its code."""
        value = found.value
        if is_plain(value):
            return
        if not (is_installed(type(value)) or is_code(value) or registered_form(value)):
            self.forms.append(form_of_class(type(value)) or undescribed_class(found))
        if registered_form(value) is not None:
            self._by_stable_form(found)
        elif is_bound(value):  # a new object each time that it is fetched
            if isinstance(value, types.MethodType):
                self._follow_code_in(found.attribute("__func__"))
            self._by_state_of_owner(found)
        elif is_code(value) or isinstance(value, enum.Enum):
            self.to_follow.append(found)
        elif isinstance(value, dict | types.MappingProxyType):
            self._follow_code_in(found.apply(_pairs))
        elif isinstance(value, set | frozenset):
            self.forms.append(self._without_form(found))
            self._follow_code_in(found.apply(tuple))
        elif isinstance(value, np.ndarray):
            if value.dtype == object:
                self._follow_code_in(found.apply(items_of_array))
        elif isinstance(value, tuple | list | collections.deque):
            for index, item in enumerate(value):
                self._follow_code_in(found.item(index, item))
        elif find_in_mro(type(value), "__eq__") is object.__eq__:
            self.forms.append(self._without_form(found))  # whatever its fields say
            self._by_native_state(found)
        elif dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
            fields = getattr(value, "__dataclass_fields__", ())
            for name in dict.fromkeys([*fields, *instance_dict(value)]):
                self._follow_code_in(found.attribute(name, None))
        else:  # its copy may share its state, and its `==` may overlook some
            self._by_native_state(found, is_compared=True)


def _pairs(mapping: Mapping[Any, Any]) -> tuple[tuple[object, object], ...]:
    return tuple(mapping.items())


def _field(found: Sourced, path: str) -> Sourced:
    for name in path.split("."):
        try:
            found = found.attribute(name)
        except AttributeError as error:
            raise TypeError(
                f"{found.source} is a {type(found.value).__qualname__} without the attribute "
                f"{name!r}, which its spec Fields({path!r}) reads"
            ) from error
    return found


def _is_tuple(value: object) -> bool:
    return isinstance(value, tuple) and not is_label(value) and type(value) is not StandIn


def _unlisted_parts(spec: ByType, value: object) -> list[object]:
    return _parts_of(value) if _is_tuple(value) and listed_base(spec, value)[0] is None else []


def _require_within_limits(expr: ExprNodeBase, value: object, parts_of: PartsOf) -> None:
    try:
        count_parts(value, parts_of, MAX_DEPTH, MAX_PARTS)
    except TooLarge as error:
        raise ValueError(
            f"{expr} {error}. Say in params how to class it: Identity(), Key(fn) or Ignore()"
        ) from None


def _parts_of(value: Any) -> list[object]:
    """What `Classifier` goes on to, when it classes a value by its kind."""
    if is_label(value) or registered_form(value) is not None:
        return []
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [*items] if type(value) in (tuple, list, dict) else [*items, *_held_by(value, [])]
    if dataclasses.is_dataclass(value) and not is_code(value):
        return _held_by(value, [field.name for field in dataclasses.fields(value)])
    return []


def _held_by(value: object, fields: list[str]) -> list[object]:
    names = dict.fromkeys([*fields, *slots_of(type(value)), *instance_dict(value)])
    return [getattr(value, name, None) for name in names]
