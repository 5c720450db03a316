"""What a function reads according to its syntax tree.

That is more than its bytecode shows, which lacks annotations and the code that cannot run.
"""

import __future__

import ast
import re
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from guardcache._inspect.reads import Path, Step, names_in_template
from guardcache._specialize.canonical import Form, digest, form_of
from guardcache._support.forks import fork_blocking_lock
from guardcache._support.quiet import quietly

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_parsing = fork_blocking_lock()  # early releases of 3.11 and 3.12 fail if two parses overlap


@dataclass(slots=True)
class SourceReads:
    """The reads of one function, or of one string in an annotation. Paths map to their line."""

    form: Form = ""
    paths: dict[Path, int] = field(default_factory=dict)  # in code, or called in an annotation
    annotations: dict[Path, int] = field(default_factory=dict)
    attributes: list[str] = field(default_factory=list)
    # The last step of an annotation may be a key, as in `TYPES["a"]`, or a type, as in `list["a"]`.
    quoted: dict[Path, "SourceReads"] = field(default_factory=dict)
    # Names of an enclosing function that no cell holds, and whether each can differ by call.
    uncaptured: dict[Path, bool] = field(default_factory=dict)


class _Context(NamedTuple):
    """How a node is to be read."""

    line: int
    cells: tuple[str, ...]
    enclosing: dict[str, bool]
    class_name: str  # of the nearest class around it, if any
    local_names: frozenset[str] = frozenset()
    is_annotation: bool = False
    strings_are_types: bool = False
    is_evaluated: bool = False  # into `__annotations__`


_Task = tuple[ast.AST, _Context]


def parse(text: str) -> list[ast.stmt]:
    """The statements, or none if it is not Python."""
    try:
        with _parsing:
            return quietly(lambda: ast.parse(text)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: too deep
        return []


def _walk(top: ast.AST) -> list[ast.AST]:
    """Like `ast.walk`, which needs an import and so fails while the interpreter exits."""
    for node in (nodes := [top]):
        nodes += ast.iter_child_nodes(node)
    return nodes


def read_function(code: types.CodeType, node: Function, around: Iterable[Function]) -> SourceReads:
    enclosing = {name: varies for outer in around for name, varies in _bound_in(outer).items()}
    context = _context_of(code, enclosing)
    is_evaluated = not code.co_flags & __future__.annotations.compiler_flag
    tasks = [
        *_signature(node, context._replace(is_evaluated=is_evaluated)),
        *_body(node, context),
    ]
    reads = _scan(tasks)
    reads.form = digest(form_of([_describe(each) for top, _ in tasks for each in _walk(top)]))
    return reads


def read_annotation(code: types.CodeType, text: str) -> SourceReads:
    """The reads of a string that stands for a type in the annotations of `code`."""
    return _scan([(ast.Constant(text), _as_annotation(_context_of(code, {})))])


def _context_of(code: types.CodeType, enclosing: dict[str, bool]) -> _Context:
    classes = re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname)
    return _Context(
        code.co_firstlineno, code.co_freevars, enclosing, classes[-1] if classes else ""
    )


def _mangle(name: str, context: _Context) -> str:
    """A private name as Python spells it. A compiler may or may not, so both are guarded."""
    owner = context.class_name.lstrip("_")
    return f"_{owner}{name}" if owner and name[:2] == "__" != name[-2:] else name


def _describe(node: ast.AST) -> str:
    """A node without its children and its position. `ast.dump` fails on deep trees."""

    def spell(value: object) -> Form:
        if isinstance(value, list):
            return f"[{','.join(str(spell(item)) for item in value)}]"
        return "node" if isinstance(value, ast.AST) else form_of(value)

    return f"{type(node).__name__} {spell([value for _, value in ast.iter_fields(node)])}"


def _as_annotation(context: _Context) -> _Context:
    return context._replace(is_annotation=True, strings_are_types=True)


def _parameters(node: Function) -> list[ast.arg]:
    return [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]


def _type_parameters(node: ast.AST) -> dict[str, ast.AST]:
    return {each.name: each for each in getattr(node, "type_params", ())}


def _signature(node: Function, context: _Context) -> Iterator[_Task]:
    """Its annotations, which belong to the scope around it."""
    generic = _type_parameters(node)
    context = _as_annotation(context)._replace(local_names=context.local_names.union(generic))
    for each in (*generic.values(), *_parameters(node), getattr(node, "returns", None)):
        if each is not None:
            yield each, context


def _body(node: Function, context: _Context) -> Iterator[_Task]:
    names = context.local_names.union(_bound_in(node))
    context = _Context(context.line, context.cells, context.enclosing, context.class_name, names)
    for statement in node.body if isinstance(node.body, list) else [node.body]:
        yield statement, context


def _bound_in(function: Function) -> dict[str, bool]:
    """Its local names, and whether each is a variable, as opposed to a class or an import."""
    names = dict.fromkeys(_type_parameters(function), False)
    names.update({parameter.arg: True for parameter in _parameters(function)})
    declared: set[str] = set()
    pending: list[ast.AST] = (
        [*function.body] if isinstance(function.body, list) else [function.body]
    )
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Global | ast.Nonlocal):
            declared.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = True
        elif isinstance(node, ast.alias):
            names.setdefault(node.asname or node.name.partition(".")[0], False)
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.setdefault(name, isinstance(node, ast.pattern))
        if isinstance(node, ast.comprehension):
            pending += node.ifs
        elif not isinstance(node, Function | ast.ClassDef):
            pending += ast.iter_child_nodes(node)
    return {name: varies for name, varies in names.items() if name not in declared}


def _scan(tasks: Iterable[_Task]) -> SourceReads:
    reads, pending = SourceReads(), [*tasks][::-1]
    while pending:
        node, context = pending.pop()
        root, steps = _split(node)
        if isinstance(root, ast.Name) and isinstance(root.ctx, ast.Load):
            mangled = tuple(
                Step(True, _mangle(str(step.key), context)) if step.is_attribute else step
                for step in steps
            )
            for spelling in dict.fromkeys([(root.id, steps), (_mangle(root.id, context), mangled)]):
                _note_path(reads, *spelling, context)
            continue
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            reads.attributes += [node.attr, _mangle(node.attr, context)]
        elif isinstance(node, ast.Constant):
            reads.attributes += names_in_template(node.value)
        pending += [*_children(node, context)][::-1]
    return reads


def _split(node: ast.AST) -> tuple[ast.AST, tuple[Step, ...]]:
    """`config.sizes[0]` as `config` and two steps."""
    steps: list[Step] = []
    while isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load):
        if isinstance(node, ast.Attribute):
            steps.append(Step(True, node.attr))
        elif (key := _key_in(node.slice)) is not None:
            steps.append(Step(False, key))
        else:
            break
        node = node.value
    return node, tuple(reversed(steps))


def _key_in(node: ast.AST) -> str | int | None:
    match node:
        case ast.Constant(str() | int() as key) if not isinstance(key, bool):
            return key
        case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
            return -number
    return None


def _note_path(reads: SourceReads, name: str, steps: tuple[Step, ...], context: _Context) -> None:
    path = Path("cell" if name in context.cells else "global", name, steps)
    if steps and not steps[-1].is_attribute and context.strings_are_types:
        quoted = reads.quoted[path] = _scan([(ast.Constant(steps[-1].key), context)])
        reads.uncaptured.update(quoted.uncaptured)
    is_enclosing = path.scope == "global" and name in context.enclosing
    if name in context.local_names or (is_enclosing and context.is_evaluated):
        reads.attributes += [str(step.key) for step in steps if step.is_attribute]
        return
    if is_enclosing:  # and a compiler that finds no cell may look among the globals
        reads.uncaptured[path] = context.enclosing[name]
    (reads.annotations if context.is_annotation else reads.paths).setdefault(path, context.line)


def _children(node: ast.AST, context: _Context) -> Iterator[_Task]:
    if isinstance(node, ast.stmt):
        context = context._replace(line=node.lineno)
    literal = context._replace(strings_are_types=False) if context.strings_are_types else context
    match node:
        case ast.Constant(str() as text) if context.strings_are_types:
            quoted = context._replace(is_evaluated=False)
            statements = parse(f"({text}\n,)")  # which allows a star, and several lines
            yield from [(each.value, quoted) for each in statements if isinstance(each, ast.Expr)]
        case ast.AnnAssign(target, annotation, value):
            yield annotation, _as_annotation(context)
            yield from [(each, context) for each in (target, value) if each is not None]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            outside = [*node.args.defaults, *node.args.kw_defaults]
            outside += getattr(node, "decorator_list", ())
            yield from [(each, literal) for each in outside if each is not None]
            yield from _signature(node, context)
            yield from _body(node, context)
        case ast.Call(function, arguments, keywords) if context.is_annotation:
            yield function, literal._replace(is_annotation=False)
            yield from [(each, literal) for each in (*arguments, *keywords)]
        case ast.Subscript(owner, ast.Tuple([first, *rest])) if _is_named(owner, "Annotated"):
            yield first, context
            yield from [(each, literal) for each in (owner, *rest)]
        case _:
            if isinstance(node, ast.Subscript) and _is_named(node.value, "Literal"):
                context = literal
            elif isinstance(node, ast.ClassDef):
                context = context._replace(class_name=node.name)
            elif isinstance(node, _Comprehension):
                targets = [each for loop in node.generators for each in _walk(loop.target)]
                names = [each.id for each in targets if isinstance(each, ast.Name)]
                context = context._replace(local_names=context.local_names.union(names))
            yield from [(child, context) for child in ast.iter_child_nodes(node)]


def _is_named(node: ast.AST, name: str) -> bool:
    return name in (getattr(node, "id", None), getattr(node, "attr", None))
