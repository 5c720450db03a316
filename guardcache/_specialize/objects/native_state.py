"""Guarding an object of an extension module by what it shows, as its state is out of sight.

It is read again on every hit. Most of what it gives is a new object each time, so that is taken
apart into pieces that can be compared.
"""

import io
import operator
import types
from typing import Any, NamedTuple

from guardcache._inspect import kinds
from guardcache._specialize.ledger import Part, class_entry
from guardcache._specialize.objects import libraries
from guardcache._specialize.objects.native_types import MAX_PIECES, SUMMARIES, View, showing_of
from guardcache._support.quiet import quietly
from guardcache.core import (
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    GuardBase,
    ItemExprNode,
    TypeMatchGuard,
    ValueMatchGuard,
)
from guardcache.frameworks import describe_tensor

_MAX_DEPTH = 8  # of objects, as some give a new one of their own kind without end
_TOO_MANY = "..."

_Piece = tuple[str, object, int]  # a name, a value, and how many objects deep to look into it


class Shown(NamedTuple):
    checks: list[tuple[GuardBase, ExprNodeBase]]
    held: list[Part]  # objects of Python's that it keeps, which are still to be guarded
    refusal: str | None = None  # why these checks are not enough


class _Failure(str):
    """Stands for a view that raises, as that of an optional field may until it is set."""


def state_of(value: object) -> dict[str, object]:
    return quietly(_pieces, value, showing_of(type(value)).views)


def fields_of(value: object) -> dict[str, object]:
    return quietly(_pieces, value, showing_of(type(value)).fields)


def examine(expr: ExprNodeBase, value: Any, *, is_compared: bool = False) -> Shown:
    """The checks on what it shows. With `is_compared`, its own `==` is a check already."""
    showing = showing_of(type(value))
    if not (showing.views or showing.is_extension) or _is_known_otherwise(value):
        return Shown([], [])
    if is_compared and (showing.is_frozen or not showing.is_extension):
        return Shown([], [])
    read = fields_of if is_compared else state_of
    first, second = read(value), read(value)
    if all(type(piece) is _Failure for piece in first.values()):
        is_opaque = showing.has_methods and not libraries.is_buffer(value)
        return _refuse(expr, value, "none of its state") if is_opaque else Shown([], [])
    if _TOO_MANY in first:
        return _refuse(expr, value, "too much to compare")
    state = CallExprNode(read, expr)
    shown = Shown([(DictKeysMatchGuard(first), state)], [])
    for name, piece in first.items():
        _check_piece(shown, ItemExprNode(state, ConstantExprNode(name)), piece, second.get(name))
    return shown


def examine_argument(expr: ExprNodeBase, value: Any) -> Shown:
    """The same, but the standard library is not taken on trust, bar its locks and open files."""
    showing = showing_of(type(value))
    if showing.is_extension:
        return examine(expr, value)
    if _is_known_otherwise(value):
        return Shown([], [(expr, value)] if libraries.is_buffer(value) else [])
    if showing.views:
        return examine(expr, value)
    is_iterator = isinstance(class_entry(type(value), "__next__"), types.WrapperDescriptorType)
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO)
    if (is_iterator or showing.has_methods) and not (is_file or hasattr(type(value), "acquire")):
        return _refuse(expr, value, "none of its state")
    return Shown([], [])


def _refuse(expr: ExprNodeBase, value: object, shows: str) -> Shown:
    kind = f"{type(value).__qualname__}, an extension's object that shows {shows}"
    return Shown([], [], f"{expr} is a {kind}, so it could change unseen between calls")


def _is_known_otherwise(value: Any) -> bool:
    if kinds.is_plain(value) or kinds.is_code(value) or describe_tensor(value) is not None:
        return True
    if not showing_of(type(value)).is_extension:
        return libraries.is_buffer(value) and ".contents" not in showing_of(type(value)).fields
    return callable(value) and isinstance(getattr(value, "__name__", None), str)  # a function


def _check_piece(shown: Shown, expr: ExprNodeBase, first: object, second: object) -> None:
    if first is second and not kinds.is_plain(first):
        if showing_of(type(first)).is_extension:  # a wrapper that lasts only while it is held
            is_same = CallExprNode(operator.is_, expr, ConstantExprNode(first))
            shown.checks.append((ValueMatchGuard(True), is_same))
        else:
            shown.held.append((expr, first))
        return
    try:
        guard = ValueMatchGuard(first)
    except (TypeError, ValueError):
        guard = None
    is_steady = guard is not None and guard.check(second)
    shown.checks.append((guard if guard and is_steady else TypeMatchGuard(type(first)), expr))


def _pieces(owner: object, views: dict[str, View]) -> dict[str, object]:
    pieces: dict[str, object] = {}
    met = {id(owner): owner}
    pending = _look_into(owner, "", views, _MAX_DEPTH)
    for name, value, depth in pending:  # which grows
        if len(pending) > MAX_PIECES:
            return {_TOO_MANY: None}
        if type(value) is _Failure or kinds.is_plain(value):
            pieces[name] = value
        elif libraries.is_mutable_tensor(value):
            kind, _, contents = libraries.tensor_state(value) or (None, None, None)
            pieces[name] = kind, contents  # and not its address, as it may be a copy
        elif (parts := [] if id(value) in met else _parts_of(value, name, depth)) is None:
            pieces[name] = value
        else:
            met[id(value)] = value
            pieces[name] = type(value).__qualname__
            pending += parts
    return pieces


def _parts_of(value: Any, name: str, depth: int) -> list[_Piece] | None:
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (tuple, list, set, frozenset):
        return [(f"{name}[{index}]", item, depth) for index, item in enumerate(tuple(value))]
    showing = showing_of(type(value))
    if any(base.__name__ == "_CData" for base in type(value).__mro__):
        target = _look_into(value, name, showing.views, depth) if depth else []
        return [(f"{name}.bytes", bytes(value), depth), *target]  # the target of a ctypes pointer
    if not (showing.is_extension and showing.views) or _is_known_otherwise(value):
        return None
    return _look_into(value, name, showing.views, depth) if depth else []


def _look_into(value: object, name: str, views: dict[str, View], depth: int) -> list[_Piece]:
    """Beside a summary, fields are followed only one object deep, as they may make a tree."""
    found = {step: _look(view, value) for step, view in views.items()}
    summaries = {step for step in SUMMARIES if step in found and type(found[step]) is not _Failure}
    shallow = min(depth - 1, 1) if summaries else depth - 1
    return [
        (name + step, part, depth - 1 if step in summaries else shallow)
        for step, part in found.items()
    ]


def _look(view: View, value: object) -> object:
    try:
        return view(value)
    except Exception as error:
        return _Failure(type(error).__name__)
