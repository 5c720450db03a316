"""Guarding a function: its code, defaults and annotations, and the variables that it reads."""

import importlib.util
import sys
import types

from guardcache._inspect.lookup import ABSENT, instance_dict, is_one_of
from guardcache._inspect.reads import Import, Path, Step, reads_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import KeyProblem, form_of
from guardcache._specialize.environment.annotations import follow_annotation, guard_parts
from guardcache._specialize.environment.paths import find_variable, follow_path
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.source.files import reads_in_source, stamp_of
from guardcache._specialize.source.syntax import SourceReads, read_annotation
from guardcache._support.quiet import quietly
from guardcache.core import ExternVarExprNode, FunctionMatchGuard
from guardcache.core.guards.annotations import AnnotationsMatchGuard

_MODULES = Sourced(sys.modules, ExternVarExprNode("sys.modules", sys.modules))
_UNTRACEABLE = (globals, eval, exec, __import__, importlib.import_module)


def guard_function(walk: Walk, function: Sourced) -> None:
    guard = FunctionMatchGuard(function.value)
    walk.check(guard, function.source, form_of(function.value.__code__))
    for defaults in map(function.attribute, ("__defaults__", "__kwdefaults__")):
        if defaults.value:  # more defaults would only let more calls succeed
            walk.queue(defaults)
    walk.queue_attributes(function)
    walk.documented.append(function)
    guard_reads(walk, function)


def guard_reads(walk: Walk, function: Sourced) -> None:
    code = function.value.__code__
    reads = reads_of(code)
    walk.attributes |= reads.attributes | reads.optional_attributes
    walk.optional_attributes |= reads.optional_attributes
    walk.names |= reads.names
    _guard_paths(walk, function, reads.paths)
    _guard_source(walk, function)
    _guard_annotations(walk, function)
    if "__wrapped__" in vars(function.value):  # `inspect` goes there
        walk.queue(function.stored("__wrapped__"))
    if "import_module" in code.co_names and "import_module" not in function.value.__globals__:
        walk.report_unguarded(f"{function.value.__qualname__} uses import_module()")
    for statement in reads.imports:
        _guard_import(walk, function.value, statement)


def guard_fields(walk: Walk, struct: Sourced) -> None:
    """Guard a class's annotations as those of a function that stands in for it in its module."""
    cls, fields = struct.value, _evaluate_annotations(walk, struct)
    if fields is None:
        return
    module = sys.modules.get(getattr(cls, "__module__", ""))
    code = compile("", getattr(module, "__file__", None) or cls.__qualname__, "exec")
    stand_in = types.FunctionType(code.replace(co_name=cls.__name__), instance_dict(module))
    stand_in.__annotations__ = fields.value
    walk.same_object(fields)
    for reads in _guard_annotations(walk, Sourced.constant(stand_in)):
        for path in reads.annotations:
            if path.name in vars(cls) and path.name not in fields.value:  # the class is a scope too
                follow_annotation(walk, struct, (Step(True, path.name), *path.steps))


def _guard_paths(walk: Walk, function: Sourced, paths: dict[Path, int]) -> None:
    for path, line in paths.items():
        found = find_variable(walk, function, path, line)
        if is_one_of(found.value, _UNTRACEABLE):
            walk.report_unguarded(f"{function.value.__qualname__} uses {found.value.__name__}()")
        follow_path(walk, found, path.steps)


def _guard_source(walk: Walk, function: Sourced) -> None:
    """Guard what only a compiler that reads the source would see."""
    filename = function.value.__code__.co_filename
    if filename not in walk.files:
        walk.files[filename] = stamp_of(filename)
    captured = walk.captured.get(function.value, {})
    for reads in reads_in_source(function.value):
        walk.add_to_key(reads.form)
        _guard_source_reads(walk, function, reads)
        for (_, name, steps), is_variable in reads.uncaptured.items():
            if name in captured:
                source = ExternVarExprNode(name, captured[name])
                follow_annotation(walk, Sourced(captured[name], source), steps)
            elif is_variable:  # two closures may differ in it alone
                walk.add_to_key(_uncaptured(name, function.value))


def _uncaptured(name: str, function: types.FunctionType) -> KeyProblem:
    return KeyProblem(
        f"{name} is a variable around {function.__qualname__} that only an annotation names, so "
        "Python did not keep its value: use it in the body too, or make it a global"
    )


def _evaluate_annotations(walk: Walk, owner: Sourced) -> Sourced | None:
    """Its annotations, if it has any. If they raise, guard the code that computes them."""
    try:
        found = quietly(owner.attribute, "__annotations__")
    except Exception:  # from 3.14 on they are evaluated only now, and may name what is missing
        annotate = owner.attribute("__annotate__", None)
        if isinstance(annotate.value, types.FunctionType):
            paths = reads_of(annotate.value.__code__).paths
            paths = {path: line for path, line in paths.items() if path.name != "__classdict__"}
            walk.same_object(annotate)
            _guard_source_reads(walk, annotate, SourceReads(annotations=paths))
        return None
    return found if isinstance(found.value, dict) and found.value else None


def _guard_annotations(walk: Walk, function: Sourced) -> list[SourceReads]:
    """Return what the strings among them read."""
    if (annotations := _evaluate_annotations(walk, function)) is None:
        return []
    code, copy = function.value.__code__, dict(annotations.value)
    walk.origin = f"{code.co_filename}:{code.co_firstlineno}"
    walk.check(AnnotationsMatchGuard(function.value), function.source, form_of(tuple(copy)))
    strings = guard_parts(walk, tuple(copy.values()))
    if "__wrapped__" in vars(function.value):  # they are about another module's names
        return []
    found = [read_annotation(code, text) for text in strings]
    for reads in found:
        _guard_source_reads(walk, function, reads)
    return found


def _guard_source_reads(walk: Walk, function: Sourced, first: SourceReads) -> None:
    code, texts, pending = function.value.__code__, set(), [first]
    for reads in pending:  # which grows
        walk.attributes.update(reads.attributes)
        known = reads_of(code).paths
        _guard_paths(walk, function, {p: n for p, n in reads.paths.items() if p not in known})
        for path, line in reads.annotations.items():
            try:
                found = find_variable(walk, function, path, line)
            except ImportError:  # a lazy import, which only a type checker needs
                continue
            strings, takes_types = follow_annotation(walk, found, path.steps)
            pending += [read_annotation(code, text) for text in strings if text not in texts]
            texts.update(strings)
            if takes_types and path in reads.quoted:
                pending.append(reads.quoted[path])


def _guard_import(walk: Walk, function: types.FunctionType, statement: Import) -> None:
    names = function.__globals__
    try:
        __import__(statement.name, names, None, statement.members, statement.level)
        relative = "." * statement.level + statement.name
        name = importlib.util.resolve_name(relative, names.get("__package__"))
    except Exception:  # perhaps in a branch that is never taken
        name = statement.name
    for module in dict.fromkeys([name, name.partition(".")[0]]):
        walk.queue(_MODULES.item(module, sys.modules.get(module, ABSENT)))
