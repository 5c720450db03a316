"""The executor's packages import only downwards, and its modules have no cycle."""

import graphlib
import re
from pathlib import Path

from guardcache import _executor

ROOT = Path(_executor.__file__).parent
ORDER = ["__init__", "translation", "payoff", "builtins", "python", "arrays", "state", "errors"]
# Not the indented ones, which are for the type checker.
IMPORT = re.compile(r"^from guardcache\._executor\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def imports():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.rglob("*.py")
    }
    for name, path in paths.items():
        found = set()
        for package, names in IMPORT.findall(path.read_text(encoding="utf-8")):
            found |= {package, *(f"{package}.{each}" for each in re.findall(r"\w+", names))}
        yield name, found & paths.keys()


def test_packages_import_only_those_below_them():
    pairs = {(a.split(".")[0], b.split(".")[0]) for a, others in imports() for b in others}
    assert ("python", "state") in pairs
    assert [(a, b) for a, b in pairs if ORDER.index(a) > ORDER.index(b)] == []


def test_modules_have_no_cycle():
    order = list(graphlib.TopologicalSorter(dict(imports())).static_order())
    assert order.index("state.trace") < order.index("arrays.tensor_inputs")
