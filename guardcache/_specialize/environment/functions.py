"""Guarding a function: its code, defaults and annotations, and the variables that it reads."""

import importlib.util
import sys
import types
from collections.abc import Iterator
from typing import Any

from guardcache._inspect.kinds import namespace_of
from guardcache._inspect.usage import Import, Path, Step, reads_of
from guardcache._specialize.canonical import form_of
from guardcache._specialize.environment.annotations import follow_hint, guard_parts
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.ledger import ABSENT, Part
from guardcache._specialize.source.files import sources_of, stamp_of
from guardcache._specialize.source.syntax import Source, read_hint
from guardcache._support.quiet import quietly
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
    StoredAttributeExprNode,
)
from guardcache.core.guards.annotations import AnnotationsMatchGuard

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
    _guard_paths(walk, expr, function, reads.paths)
    _guard_text(walk, expr, function)
    _guard_annotations(walk, expr, function)
    if (wrapped := vars(function).get("__wrapped__", ABSENT)) is not ABSENT:
        walk.later(StoredAttributeExprNode(expr, "__wrapped__"), wrapped)  # `inspect` goes there
    if "import_module" in code.co_names and "import_module" not in function.__globals__:
        _note_blind_spot(walk, function, "import_module")
    for statement in reads.imports:
        _guard_import(walk, function, statement)


def guard_fields(walk: Walk, expr: ExprNodeBase, cls: Any) -> None:
    """Guard a class's annotations as those of a function that stands in for it in its module."""
    try:
        fields = quietly(getattr, cls, "__annotations__")
    except Exception:  # from 3.14 on they are evaluated only now, and may name what is missing
        if isinstance(annotate := getattr(cls, "__annotate__", None), types.FunctionType):
            _guard_unevaluated(walk, AttributeExprNode(expr, "__annotate__"), annotate)
        return
    if not isinstance(fields, dict) or not fields:
        return
    module = sys.modules.get(getattr(cls, "__module__", ""))
    code = compile("", getattr(module, "__file__", None) or cls.__qualname__, "exec")
    stand_in = types.FunctionType(code.replace(co_name=cls.__name__), namespace_of(module))
    stand_in.__annotations__ = fields
    walk.ledger.same_object(AttributeExprNode(expr, "__annotations__"), fields)
    for source in _guard_annotations(walk, ConstantExprNode(stand_in), stand_in):
        for path in source.hints:
            if path.name in vars(cls) and path.name not in fields:  # the class is a scope too
                follow_hint(walk, expr, cls, (Step(True, path.name), *path.steps))


def _guard_paths(walk: Walk, expr: ExprNodeBase, function: Any, paths: dict[Path, int]) -> None:
    for path, line in paths.items():
        found = _find(walk, expr, function, path, line)
        if any(found[1] is each for each in _UNTRACEABLE):
            _note_blind_spot(walk, function, found[1].__name__)
        walk.follow_path(*found, path.steps)


def _guard_text(walk: Walk, expr: ExprNodeBase, function: types.FunctionType) -> None:
    """Guard what only a compiler that reads the source would see."""
    code = function.__code__
    if code.co_filename not in walk.files:
        walk.files[code.co_filename] = stamp_of(code.co_filename)
    captured = walk.captured.get(function, {})
    for source in sources_of(function):
        walk.ledger.note(source.form)
        _guard_source(walk, expr, function, source)
        for path, is_variable in source.unkept.items():
            if path.name in captured:
                held = captured[path.name]
                follow_hint(walk, ExternVarExprNode(path.name, held), held, path.steps)
            elif is_variable:  # two closures may differ in it alone
                walk.ledger.note(None)


def _guard_annotations(walk: Walk, expr: ExprNodeBase, function: Any) -> list[Source]:
    """Return what the strings among them read."""
    try:
        annotations = tuple(quietly(getattr, function, "__annotations__").items())
    except Exception:  # from 3.14 on they are evaluated only now, and may name what is missing
        _guard_unevaluated(walk, AttributeExprNode(expr, "__annotate__"), function.__annotate__)
        return []
    if not annotations:
        return []
    names, values = zip(*annotations, strict=True)
    walk.ledger.origin = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    walk.ledger.check(AnnotationsMatchGuard(function), expr, form_of(names))
    strings = guard_parts(walk, values)
    if "__wrapped__" in vars(function):  # they are about another module's names
        return []
    sources = [read_hint(function.__code__, text) for text in strings]
    for source in sources:
        _guard_source(walk, expr, function, source)
    return sources


def _guard_unevaluated(walk: Walk, expr: ExprNodeBase, annotate: Any) -> None:
    paths = reads_of(annotate.__code__).paths
    hints = {path: line for path, line in paths.items() if path.name != "__classdict__"}
    walk.ledger.same_object(expr, annotate)
    _guard_source(walk, expr, annotate, Source(hints=hints))


def _guard_source(walk: Walk, expr: ExprNodeBase, function: Any, source: Source) -> None:
    code, texts, pending = function.__code__, set(), [source]
    for source in pending:  # which grows
        walk.loose_names.update(source.loose_names)
        unseen = source.paths.keys() - reads_of(code).paths.keys()
        _guard_paths(walk, expr, function, {p: n for p, n in source.paths.items() if p in unseen})
        for path, line in source.hints.items():
            try:
                found = _find(walk, expr, function, path, line)
            except ImportError:  # a lazy import, which only a type checker needs
                continue
            strings, takes_types = follow_hint(walk, *found, path.steps)
            pending += [read_hint(code, text) for text in strings if text not in texts]
            texts.update(strings)
            if takes_types and path in source.quoted:
                pending.append(source.quoted[path])


def _find(walk: Walk, expr: ExprNodeBase, function: Any, path: Path, line: int) -> Part:
    walk.ledger.origin = f"{function.__code__.co_filename}:{line}"
    if path.scope == "global":
        return _find_global(walk, expr, function, path.name)
    return find_cell(expr, function, path.name)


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
