"""A value together with the expression by which a guard fetches it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from guardcache._inspect.lookup import ABSENT, OPAQUE
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    Frame,
    ItemExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
)

_NO_FRAME = Frame()


class Sourced(NamedTuple):
    """Each method takes the same step from the value and from its source."""

    value: Any
    source: ExprNodeBase

    @staticmethod
    def constant(value: object) -> Sourced:
        return Sourced(value, ConstantExprNode(value))

    def attribute(self, name: str, *default: object) -> Sourced:
        return Sourced(getattr(self.value, name, *default), AttributeExprNode(self.source, name))

    def stored(self, name: str) -> Sourced:
        """An attribute as it is stored, without running any code. It may be ABSENT or OPAQUE."""
        try:
            value = StoredAttributeExprNode(ConstantExprNode(self.value), name).eval(_NO_FRAME)
        except AttributeError:
            value = ABSENT
        except LookupError:
            value = OPAQUE
        return Sourced(value, StoredAttributeExprNode(self.source, name))

    def item(self, key: object, value: object) -> Sourced:
        """The caller gives the item, which it takes from a copy if the container may change."""
        return Sourced(value, ItemExprNode(self.source, ConstantExprNode(key)))

    def apply(self, function: Callable[[Any], object]) -> Sourced:
        return Sourced(function(self.value), CallExprNode(function, self.source))

    def cls(self) -> Sourced:
        return Sourced(type(self.value), TypeExprNode(self.source))
