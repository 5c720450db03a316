"""The public names and signatures, one to a line. Run this file to add new ones to surface.txt."""

import ast
import dataclasses
import dis
import enum
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import _guardcache_pytest
import guardcache
from guardcache._ops.custom import CustomOp
from guardcache._specialize.request import ArrayClass, IntClass, Request
from guardcache.core import records
from guardcache.profiling import cli, model
from guardcache.profiling.inspection import Explanation

PINNED = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = [
    f"guardcache{suffix}"
    for suffix in (
        "",
        ".guards",
        ".exprs",
        ".hook",
        ".frameworks",
        ".sir",
        ".backends",
        ".backends.eager",
    )
]
# Users get instances of these, but neither import nor construct them.
RECEIVED = [
    *(Request, ArrayClass, IntClass, CustomOp, Explanation),
    *(records.Stats, records.Miss, records.Break, records.EntryReport),
    *(model.CacheProfile, model.EntryProfile, model.GuardProfile),
    *(model.Timeline, model.Cause, model.Advice),
]
NOT_CONSTRUCTED = {"Profile", "Layer", "FunctionInfo", "SymbolicSize"}
SPECIAL_METHODS = {"__call__", "__len__"}


def exported():
    """Each public name in full, with its value."""
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def own_bases(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("guardcache")]


def constructor_in_stub(cls):
    """The parameters of a compiled class, which `inspect` cannot see; None for any other class."""
    for base in own_bases(cls):
        file = Path(sys.modules[base.__module__].__file__)
        if file.suffix == ".py":
            return None
        stub = ast.parse(file.with_name(f"{file.name.partition('.')[0]}.pyi").read_text())
        classes = [node for node in stub.body if getattr(node, "name", None) == base.__name__]
        for node in (member for each in classes for member in each.body):
            if getattr(node, "name", None) in ("__new__", "__init__"):
                del (node.args.posonlyargs or node.args.args)[0]
                return node.args
    return ast.parse("lambda: 0").body[0].value.args


def parameters(function):
    """The signature without annotations, which callers do not depend on."""
    if isinstance(function, type) and (stub := constructor_in_stub(function)):
        for node in ast.walk(stub):
            if isinstance(node, ast.arg):
                node.annotation = None
        return f"({ast.unparse(stub)})"
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def member_names(cls):
    for base in own_bases(cls):
        yield from vars(base)
        if dataclasses.is_dataclass(base):
            yield from (field.name for field in dataclasses.fields(base))
        elif inspect.isfunction(initializer := vars(base).get("__init__")):
            stores = dis.get_instructions(initializer)
            yield from (each.argval for each in stores if each.opname == "STORE_ATTR")


def members(title, cls):
    for name in sorted(set(member_names(cls))):
        if not name.startswith("_") or name in SPECIAL_METHODS:
            member = getattr(cls, name, None)
            is_method = inspect.isroutine(member) and callable(member) and name[0] != "_"
            yield f"{title}.{name}{parameters(member) if is_method else ''}"


def describe_class(title, cls, public):
    has_constructor = cls.__name__ not in NOT_CONSTRUCTED and not issubclass(cls, enum.Enum)
    if issubclass(cls, Exception):
        has_constructor = inspect.isfunction(cls.__init__)
    yield title + (parameters(cls) if has_constructor else "")
    for base in cls.__mro__[1:-1]:
        if base in public or (base.__module__ == "builtins" and base not in Exception.__mro__):
            yield f"{title} is a {base.__name__}"
    yield from members(title, cls)


def flags():
    (commands,) = (action for action in cli._parser()._actions if action.choices)
    for name, command in commands.choices.items():
        for action in command._actions:
            yield from (f"$ guardcache {name} {flag}" for flag in action.option_strings)
    parser = pytest.Parser(_ispytest=True)
    _guardcache_pytest.pytest_addoption(parser)
    for option in parser.getgroup("guardcache").options:
        yield from (f"$ pytest {flag}" for flag in option.names())
    for name, value in vars(_guardcache_pytest).items():
        if type(value).__module__ == "_pytest.fixtures":
            yield f"pytest fixture {name}"


def current():
    public = [value for _, value in exported() if isinstance(value, type)]
    for title, value in exported():
        if isinstance(value, type):
            yield from describe_class(title, value, public)
        else:
            yield title + (parameters(value) if inspect.isroutine(value) else "")
    for cls in RECEIVED:
        yield from members(cls.__name__, cls)
    kernel = guardcache.specialize(lambda request: request.function)(lambda: None)
    yield from (f"specialized.{name}" for name in vars(kernel) if not name.startswith("_"))
    yield from flags()


def pinned():
    return PINNED.read_text(encoding="utf-8").splitlines()


def is_documented(line):
    """Whether the manual has the name in code. A member that it leaves out is private."""
    name = re.sub(r"\(.*| is a .*", "", line).rpartition(".")[2].split()[-1]
    pages = Path(__file__).parents[2].glob("docs/*.md")
    code = re.findall(r"```.*?```|`[^`]*`", "".join(page.read_text() for page in pages), re.DOTALL)
    return name.startswith(("_", "-")) or bool(re.search(rf"\b{name}\b", " ".join(code)))


if __name__ == "__main__":
    names = dict(exported())
    new = [line for line in current() if line.partition("(")[0] in names or is_documented(line)]
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*pinned(), *new})), encoding="utf-8")
