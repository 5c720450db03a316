"""The checks that a walk over a function's environment has found, each with its stable form."""

from typing import Any

from guardcache._specialize.canonical import Form, class_name, digest, form_of, join
from guardcache.core import (
    AbsenceGuard,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    Frame,
    GuardBase,
    GuardNode,
    GuardNodeBase,
    IdMatchGuard,
    StoredAttributeExprNode,
    TypeMatchGuard,
    ValueMatchGuard,
)

Part = tuple[ExprNodeBase, Any]  # a value, and the expression that fetches it

ABSENT = object()
OPAQUE = object()  # only running code would tell

_NO_FRAME = Frame()


def stored(owner: object, name: str) -> Any:
    """What `StoredAttributeExprNode` finds: the value, ABSENT or OPAQUE."""
    try:
        return StoredAttributeExprNode(ConstantExprNode(owner), name).eval(_NO_FRAME)
    except AttributeError:
        return ABSENT
    except LookupError:
        return OPAQUE


def class_entry(cls: type, name: str) -> Any:
    """The first entry along the MRO, unbound, or ABSENT."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def class_member(expr: ExprNodeBase, cls: type, name: str) -> Part:
    """A class's entry, unbound, even if its metaclass intercepts reads."""
    if (member := stored(cls, name)) is not OPAQUE:
        return StoredAttributeExprNode(expr, name), member
    entry = class_entry(cls, name)
    if entry is ABSENT:
        return CallExprNode(_has_entry, expr, ConstantExprNode(name)), False
    return CallExprNode(class_entry, expr, ConstantExprNode(name)), entry


def _has_entry(cls: type, name: str) -> bool:
    return class_entry(cls, name) is not ABSENT


class Ledger:
    """Checks in the order that they were found, without repeats."""

    def __init__(self) -> None:
        self.origin: str | None = None  # the line that the next checks are blamed on
        self.blind_spots: list[str] = []
        self._nodes: list[GuardNodeBase] = []
        self._forms: list[Form] = []
        self._checked: set[tuple[GuardBase, ExprNodeBase]] = set()
        self._met: dict[int, tuple[int, object]] = {}

    def take(self) -> tuple[list[GuardNodeBase], Form]:
        """The nodes since the last call, and one form for them."""
        nodes, forms, self._nodes, self._forms = self._nodes, self._forms, [], []
        return nodes, digest(join("environment", forms))

    def note(self, form: Form) -> None:
        self._forms.append(form)

    def check(self, guard: GuardBase, expr: ExprNodeBase, form: Form) -> None:
        if (guard, expr) not in self._checked:
            self._checked.add((guard, expr))
            self._nodes.append(GuardNode(guard, [expr], origin=self.origin))
        self.note(join(getattr(expr, "attr_name", ""), [form]))

    def absent(self, expr: ExprNodeBase) -> None:
        self.check(AbsenceGuard(), expr, "absent")

    def same_type(self, expr: ExprNodeBase, value: object) -> None:
        self.check(TypeMatchGuard(type(value)), expr, class_name(type(value)))

    def same_object(self, expr: ExprNodeBase, value: object) -> None:
        self.check(IdMatchGuard(value), expr, class_name(type(value)))

    def same_value(self, expr: ExprNodeBase, value: object) -> None:
        try:
            guard = ValueMatchGuard(value)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{expr} cannot be guarded: {error}. Pass it as an argument, or use "
                "on_global_change='ignore'"
            ) from error
        self.check(guard, expr, form_of(value))

    def meet(self, expr: ExprNodeBase, value: object) -> bool:
        """Pin `expr` to this object, and say whether its insides are still to be guarded."""
        self.same_object(expr, value)
        is_new = id(value) not in self._met
        number, _ = self._met.setdefault(id(value), (len(self._met), value))
        self.note(f"object {number}")
        return is_new
