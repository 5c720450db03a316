import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import guardcache
from guardcache import CodeCache, Frame
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode


def test_the_declarations_are_under_the_include_directory():
    assert Path(guardcache.get_include(), "guardcache/core/guard.pxd").is_file()


def test_an_outside_extension_defines_a_guard(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "extension", tmp_path, dirs_exist_ok=True)
    build = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--inplace"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(guardcache.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr
    monkeypatch.syspath_prepend(tmp_path)
    multiple = importlib.import_module("multiple")

    cache, doubled = CodeCache(), multiple.Doubled(LocalVarExprNode("n"))
    for factor in (4, 3, 3):
        cache.insert([GuardNode(multiple.MultipleOf(factor), [doubled])], factor)
    assert [cache.lookup(Frame({"n": n})) for n in (2, 3, 5)] == [4, 3, None]
    assert guardcache.stats(cache).entries == 2
    assert str(guardcache.explain(cache).misses[-1]) == "2 * n: expected a multiple of 3, got 10"
