"""Finding a function's source, for compilers that read it in place of the bytecode."""

import ast
import functools
import inspect
import os
import sys
import types

from guardcache._inspect.per_code import once_per_code
from guardcache._specialize.source.syntax import Function, SourceReads, parse, read_function

_Documented = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Definition = tuple[Function, tuple[Function, ...]]  # with the functions around it


class _Version:
    """One state of a function's file. It is parsed only when needed, to keep decorating quick."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._source: SourceReads | None = None

    def source(self, code: types.CodeType) -> SourceReads:
        if self._source is None:
            self._source = _read(code, "".join(self.lines))
        return self._source


@once_per_code
def _versions_of(code: types.CodeType) -> list[_Version]:
    return []


def _record_version(function: types.FunctionType) -> list[_Version]:
    try:
        lines = inspect.findsource(function)[0]
    except (OSError, TypeError):
        lines = []
    versions = _versions_of(function.__code__)
    if all(lines is not version.lines and lines != version.lines for version in versions):
        versions.append(_Version(lines))
    return versions


def reads_in_source(function: types.FunctionType) -> list[SourceReads]:
    """One for each text that it has been seen with, as a compiler may have kept any of them."""
    sources = [version.source(function.__code__) for version in _record_version(function)]
    return list({source.form: source for source in sources}.values())


def capture(function: types.FunctionType) -> dict[str, object]:
    """Take what a decorator could take now: the text, and the variables that only it names."""
    _record_version(function)
    code, found = function.__code__, {}
    if "<locals>" not in code.co_qualname:
        return {}
    wanted = {path.name for source in reads_in_source(function) for path in source.uncaptured}
    frame: types.FrameType | None = sys._getframe()
    while wanted and frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            variables, code = frame.f_locals, frame.f_code
            found.update({name: variables[name] for name in wanted if name in variables})
            wanted -= {*found, *code.co_varnames, *code.co_cellvars}
        frame = frame.f_back
    return found


def stamp_of(filename: str) -> object:
    """What changes when a file is edited."""
    try:
        status = os.stat(filename)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size


def _read(code: types.CodeType, text: str) -> SourceReads:
    named = _definitions_in(text).get(code.co_name, []) if text else []
    in_place = [found for found in named if _first_line(found[0]) == code.co_firstlineno]
    candidates = in_place or named  # an edit above it may have moved it
    if len(candidates) != 1:
        return SourceReads()
    source = read_function(code, *candidates[0])
    if not in_place:  # `inspect.getsource` gives some other text
        source.form = f"moved {source.form}"
    return source


def _first_line(node: Function) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


@functools.lru_cache(maxsize=8)
def _definitions_in(text: str) -> dict[str, list[_Definition]]:
    found: dict[str, list[_Definition]] = {}
    pending: list[tuple[ast.AST, tuple[Function, ...]]] = [(node, ()) for node in parse(text)]
    while pending:
        node, around = pending.pop()
        if isinstance(node, _Documented) and ast.get_docstring(node, clean=False) is not None:
            del node.body[0]  # it is no part of the key
        if isinstance(node, Function):
            found.setdefault(getattr(node, "name", "<lambda>"), []).append((node, around))
            around = (*around, node)
        pending += [(child, around) for child in ast.iter_child_nodes(node)]
    return found
