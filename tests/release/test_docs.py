"""The manual's examples run, its links lead somewhere, and its reference is complete.

The `python` blocks of a page are one program, and its `text` blocks are lines that it prints.
"""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.release.surface import PUBLIC_MODULES, parameters

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = ["torch", "paddle", "jax", "numba", "dask", "warp", "triton"]
PYTEST = ["-m", "pytest", "-p", "_guardcache_pytest", "-p", "pytest_benchmark.plugin"]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def blocks(page, *languages):
    fenced = FENCE.findall(page.read_text(encoding="utf-8"))
    return [code for language, code in fenced if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def check_program(arguments, expected, folder):
    """Each has a process of its own, since some register things or start workers."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment["WARP_CACHE_PATH"] = environment["TRITON_CACHE_DIR"] = str(folder)
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    for name in FRAMEWORKS:
        if re.search(rf"ModuleNotFoundError: .*\b{name}\b", done.stderr) and not find_spec(name):
            pytest.skip(f"the rest needs {name}")
    assert done.returncode == 0, done.stdout + done.stderr
    rest = done.stdout
    for line in filter(None, map(str.strip, expected.splitlines())):
        assert line in rest, done.stdout
        rest = rest.partition(line)[2]


@each([page for page in PAGES if blocks(page, "python", "py")])
def test_the_examples_of_a_page_run(path, tmp_path):
    program = "\n\n".join(blocks(path, "python", "py"))
    (tmp_path / "example.py").write_text(program, encoding="utf-8")
    if "\ndef test_" in program:
        check_program([*PYTEST, "--benchmark-disable", "example.py"], "", tmp_path)
    check_program(["example.py"], "".join(blocks(path, "text")), tmp_path)


@each(sorted((ROOT / "examples").glob("*.py")))
def test_an_example_file_runs(path, tmp_path):
    docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8")))
    check_program([path], docstring.partition("It prints:")[2], tmp_path)


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_the_links_lead_somewhere(path):
    for target, anchor in links(path):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target.name


def test_the_readme_links_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links(readme)}


def reference():
    """By module, each listed name with the signature after it."""
    sections = re.split(r"^## `([\w.]+)`$", prose(ROOT / "docs/reference.md"), flags=re.MULTILINE)
    return {
        module: re.findall(r"^\| \[`(\w+)(.*?)`\]\(", rows, re.MULTILINE)
        for module, rows in zip(sections[1::2], sections[2::2], strict=True)
    }


def signature_of(value):
    """As the reference writes it, with plain defaults."""
    return re.sub(r"<(\w+\.\w+): .*?>", r"\1", parameters(value)).replace("<factory>", "...")


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_the_reference_has_every_public_name(name):
    module, listed = importlib.import_module(name), reference()[name]
    assert sorted(each for each, _ in listed) == sorted(module.__all__)
    for each, signature in listed:
        value = getattr(module, each)
        if signature or inspect.isroutine(value):
            assert each + signature.replace('"', "'") == each + signature_of(value)
