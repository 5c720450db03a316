"""`make sanitize` tests the modules that it built, and not those of the normal build."""

import importlib
import os
from pathlib import Path

import pytest

TREE = os.environ.get("GUARDCACHE_SANITIZED", "")

pytestmark = pytest.mark.skipif(not TREE, reason="only under `make sanitize`")


def test_every_compiled_module_is_sanitized():
    built = sorted(Path(TREE).glob("guardcache/**/*.so"))
    assert built
    for path in built:
        name = ".".join(path.relative_to(TREE).parts).partition(".cpython")[0]
        assert Path(importlib.import_module(name).__file__) == path
        assert b"__asan_init" in path.read_bytes()
        assert b"__ubsan_handle" in path.read_bytes()


def test_child_processes_import_them_too(printed_by):
    script = "import guardcache.core.cache as cache; print(cache.__file__)"
    assert " ".join(printed_by(script)).startswith(TREE)
