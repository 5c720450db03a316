"""Imports point down the table in docs/architecture.md, and `import guardcache` loads little."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import guardcache

PACKAGE = Path(guardcache.__file__).parent
# From the top. Names in one layer do not import each other.
LAYERS = [
    "__init__ __main__ guards exprs hook",
    "profiling",
    "_jit _specialize _custom_op",
    "_pickling",
    "_executor",
    "saved",
    "backends",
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
    assert wrong == []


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
