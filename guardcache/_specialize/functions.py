"""Guarding a function: its code, its defaults, and the globals, cells and imports that it reads."""

import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

from guardcache._specialize.forms import form_of
from guardcache._specialize.ledger import ABSENT, Part
from guardcache._specialize.reads import Import, reads_of
from guardcache._specialize.walk import Walk
from guardcache.core import (
    AttributeExprNode,
    CellExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ExternVarExprNode,
    FunctionExprNode,
    FunctionGlobalExprNode,
    FunctionMatchGuard,
    GlobalVarExprNode,
    ItemExprNode,
    LocalVarExprNode,
)

_MODULES = ExternVarExprNode("sys.modules", sys.modules)
_LAZY_IMPORT = getattr(types, "LazyImportType", ())
_UNTRACEABLE = (globals, eval, exec, __import__, importlib.import_module)


def guard_function(walk: Walk, expr: ExprNodeBase, function: types.FunctionType) -> None:
    walk.ledger.check(FunctionMatchGuard(function), expr, form_of(function.__code__))
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(function, name):  # more defaults would only let more calls succeed
            walk.later(AttributeExprNode(expr, name), getattr(function, name))
    walk.leave_open(expr, function)
    guard_reads(walk, expr, function)


def guard_reads(walk: Walk, expr: ExprNodeBase, function: types.FunctionType) -> None:
    code = function.__code__
    reads = reads_of(code)
    optional = _optional_names(code, reads.loose_names)
    walk.optional_names.update(optional)
    walk.loose_names.update(reads.loose_names, optional)
    walk.mentioned_names.update(name for each in _nested(code) for name in each.co_names)
    for path, line in reads.paths.items():
        walk.ledger.origin = f"{code.co_filename}:{line}"
        if path.scope == "global":
            found = _find_global(walk, expr, function, path.name)
        else:
            found = find_cell(expr, function, path.name)
        if any(found[1] is each for each in _UNTRACEABLE):
            _note_blind_spot(walk, function, found[1].__name__)
        walk.follow_path(*found, path.steps)
    if "import_module" in code.co_names and "import_module" not in function.__globals__:
        _note_blind_spot(walk, function, "import_module")
    for statement in reads.imports:
        _guard_import(walk, function, statement)


def _optional_names(code: types.CodeType, loose_names: list[str]) -> list[str]:
    """The attributes that the code may do without, so that their absence counts too."""
    names: list[str] = []
    for each in _nested(code):
        if "getattr" in each.co_names or "hasattr" in each.co_names:
            names += [text for text in each.co_consts if type(text) is str and text.isidentifier()]
        if "AttributeError" in each.co_names:
            names += loose_names
    return names


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _note_blind_spot(walk: Walk, function: types.FunctionType, name: str) -> None:
    walk.ledger.note(None)
    walk.ledger.blind_spots.append(f"{function.__qualname__} uses {name}()")


def find_cell(expr: ExprNodeBase, function: types.FunctionType, name: str) -> Part:
    is_root = isinstance(expr, FunctionExprNode)
    found = LocalVarExprNode(name) if is_root else CellExprNode(expr, name)
    cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
    try:
        return found, cell.cell_contents
    except ValueError:
        return found, ABSENT


def _find_global(walk: Walk, expr: ExprNodeBase, function: Any, name: str) -> Part:
    names, builtins = function.__globals__, function.__builtins__
    if isinstance(names.get(name), _LAZY_IMPORT):
        eval(name, names)  # reading it puts the real object in its place
    reader = walk.readers.setdefault((id(names), id(builtins)), expr)
    is_root = isinstance(reader, FunctionExprNode)
    found = GlobalVarExprNode(name) if is_root else FunctionGlobalExprNode(reader, name)
    return found, names.get(name, builtins.get(name, ABSENT))


def _guard_import(walk: Walk, function: types.FunctionType, statement: Import) -> None:
    names = function.__globals__
    try:
        __import__(statement.name, names, None, statement.members, statement.level)
        relative = "." * statement.level + statement.name
        name = importlib.util.resolve_name(relative, names.get("__package__"))
    except Exception:  # perhaps in a branch that is never taken
        name = statement.name
    for module in dict.fromkeys([name, name.partition(".")[0]]):
        walk.later(
            ItemExprNode(_MODULES, ConstantExprNode(module)), sys.modules.get(module, ABSENT)
        )
