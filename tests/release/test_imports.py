"""Imports point down the table in docs/architecture.md, respect underscores, and load little."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import guardcache

PACKAGE = Path(guardcache.__file__).parent
# From the top. Names in one layer do not import each other.
LAYERS = [
    "__init__ __main__ guards exprs hook ops executor",
    "profiling",
    "_jit _specialize _custom_op",
    "_pickling",
    "_executor",
    "saved",
    "backends",
    "_disk _native",
    "_ops",
    "frameworks",
    "sir",
    "_inspect",
    "core",
    "_errors",
    "_support",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
# Not `ast`, which cannot read Cython.
IMPORT = re.compile(
    r"^ *(?:from +guardcache +c?import +(\([^)]*\)|[^#\n]+)"
    r"|(?:from|c?import) +guardcache\b\.?(\w*))",
    re.MULTILINE,
)
DOTTED_IMPORT = re.compile(
    r"^ *(?:from +(guardcache[\w.]*) +c?import +(\([^)]*\)|.+)|c?import +(guardcache[\w.]*))",
    re.MULTILINE,
)


def imported_by(source):
    """The top-level names of the package that a source file imports, inside functions too."""
    for names, module in IMPORT.findall(source):
        for name in re.findall(r"(?:^|[,(])\s*(\w+)", names) or [module]:
            yield name if name in DEPTH else "__init__"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from guardcache.core.frame cimport Frame", ["core"]),
        ("def f():\n    import guardcache._ops as ops", ["_ops"]),
        ("from guardcache import (\n    sir as s,\n    jit,\n)", ["sir", "__init__"]),
        ("import guardcache\nimport guardcached", ["__init__"]),
    ],
)
def test_every_form_of_import_is_seen(source, expected):
    assert list(imported_by(source)) == expected


def test_imports_point_down():
    wrong = []
    sources = [
        path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")
    ]
    assert PACKAGE / "core" / "cache.pyx" in sources
    for path in sources:
        place, source = path.relative_to(PACKAGE), path.read_text(encoding="utf-8")
        own = Path(place.parts[0]).stem
        assert own in DEPTH, f"{place} needs a layer"
        assert not re.search(r"^ *from \.", source, re.MULTILINE), f"{place} has a relative import"
        for name in imported_by(source):
            if name != own and DEPTH[name] <= DEPTH[own]:
                wrong.append(f"{place} imports {name}")
    # `Statement.primitive` loads the rules on first use, as they are written in terms of SIR.
    assert wrong == [f"{Path('sir', '_statement.py')} imports _ops"]


def test_importing_the_package_loads_only_what_a_hit_needs():
    program = (
        "import sys, numpy; before = set(sys.modules); import guardcache;"
        "print(*sys.modules.keys() - before)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE.parent, text=True)
    loaded = set(output.split())
    assert "guardcache.core.dispatcher" in loaded
    others = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in others if "cython" not in name} == {"guardcache"}
    slow = {"argparse", "hashlib", "json", "multiprocessing", "shutil", "subprocess", "zipfile"}
    ours = "_executor sir _ops backends.eager _specialize.specs profiling.tracking"
    ours += " _support.decorator_types"
    assert not loaded & (slow | {f"guardcache.{name}" for name in ours.split()})


def modules(*suffixes):
    """The dotted name and the text of each module. A package's name ends in `__init__`."""
    for path in [*PACKAGE.rglob("*"), PACKAGE.parent / "_guardcache_pytest.py"]:
        if path.suffix in suffixes:
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            yield ".".join(parts), path.read_text(encoding="utf-8")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_imports(module, source):
    """The names with an underscore that it imports from outside what directly holds them."""
    for package, names, plain in DOTTED_IMPORT.findall(source):
        names = re.findall(r"(?:^|[,(])\s*(\w+)", re.sub("#.*", "", names))
        for dotted in [f"{package}.{name}" for name in names] or [plain]:
            parts = dotted.split(".")
            holders = [".".join(parts[:n]) for n, part in enumerate(parts) if is_private(part)]
            if not all(module.startswith(f"{holder}.") for holder in holders):
                yield dotted


def private_members(source):
    """The members with an underscore that a module defines, and those that it uses on others."""
    defined, used = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ClassDef):
            for each in node.body:
                targets = [each, getattr(each, "target", None), *getattr(each, "targets", ())]
                defined |= {getattr(t, "name", None) or getattr(t, "id", "") for t in targets}
        elif isinstance(node, ast.Attribute):
            if getattr(node.value, "id", None) != "self":
                used.add(node.attr)
            elif isinstance(node.ctx, ast.Store):
                defined.add(node.attr)
    return set(filter(is_private, defined)), set(filter(is_private, used))


@pytest.mark.parametrize(
    ("source", "is_allowed"),
    [
        ("from guardcache._support.text import printable", True),
        ("from guardcache.saved import _values", True),
        ("from guardcache.saved._values import Array", True),
        ("from guardcache.saved._values import _Array", False),
        ("from guardcache.sir import (\n    Graph,  # one\n    _meta,\n)", False),
        ("def f():\n    import guardcache.sir._meta as meta", False),
        ("from guardcache.core.frame cimport _find", False),
    ],
)
def test_a_private_import_is_seen(source, is_allowed):
    assert (not list(private_imports("guardcache.saved._reading", source))) == is_allowed


def test_a_private_name_is_imported_only_within_what_holds_it():
    found = {
        module: names
        for module, source in modules(".py", ".pyi", ".pyx", ".pxd")
        if (names := list(private_imports(module, source)))
    }
    assert found == {}


def test_private_members_are_told_apart():
    source = "class A:\n _a = 1\n def _b(self, other): self._c = other._d, self._e, other.__doc__"
    assert private_members(source) == ({"_a", "_b", "_c"}, {"_d"})


def test_a_private_member_is_used_only_in_its_module():
    """The exception is a package's `internal` module, which speaks for its public classes."""
    members = {module: private_members(source) for module, source in modules(".py")}
    ours = set().union(*(defined for defined, _ in members.values()))
    for _, source in modules(".pyx", ".pxd"):
        ours.update(
            re.findall(r"^ +(?:def|cdef (?:readonly|public) \w+) (_[a-z]\w*)", source, re.M)
        )
    found = {
        module: foreign
        for module, (defined, used) in members.items()
        # An adapter uses the private members of its framework, whose names may be ours too.
        if not module.endswith(".internal") and not module.startswith("guardcache.frameworks._")
        if (foreign := used & ours - defined)
    }
    assert found == {}


def test_one_module_reads_bytecode():
    pattern = re.compile(r"^ *(?:import|from) (?:dis|opcode)\b", re.MULTILINE)
    readers = [p for p in PACKAGE.rglob("*.py") if pattern.search(p.read_text(encoding="utf-8"))]
    assert readers == [PACKAGE / "_inspect" / "bytecode.py"]
