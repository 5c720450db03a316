import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import guardcache
from guardcache import CodeCache, Frame
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode


def test_the_declarations_are_under_the_include_directory():
    assert Path(guardcache.get_include(), "guardcache/core/guard.pxd").is_file()


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    shutil.copytree(Path(__file__).parent / "extension", folder, dirs_exist_ok=True)
    package = str(Path(guardcache.__file__).parents[1])
    flags = f"{os.environ.get('CFLAGS', '')} -O0"  # for a quick build
    build = subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--inplace"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": package, "CFLAGS": flags},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, build.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return {n: importlib.import_module(n) for n in ("multiple", "launcher", "c_launcher")}


def test_an_outside_extension_defines_a_guard(extensions):
    multiple = extensions["multiple"]
    cache, doubled = CodeCache(), multiple.Doubled(LocalVarExprNode("n"))
    for factor in (4, 3, 3):
        cache.insert([GuardNode(multiple.MultipleOf(factor), [doubled])], factor)
    assert [cache.lookup(Frame({"n": n})) for n in (2, 3, 5)] == [4, 3, None]
    assert guardcache.stats(cache).entries == 2
    assert str(guardcache.explain(cache).misses[-1]) == "2 * n: expected a multiple of 3, got 10"


@pytest.fixture(params=["launcher", "c_launcher"])
def launch(request, extensions):
    return extensions[request.param].launch


def scale(x, factor=2): ...


@pytest.mark.parametrize("subscript", [False, True])
def test_an_outside_launcher_builds_once_and_then_runs_no_python(launch, subscript):
    def build(request):
        return (request.classes["x"], request.options["warps"]).__add__

    kernel = guardcache.specialize(build, options={"warps": 4}, subscript=subscript)(scale)
    assert launch(kernel, (1,), 8) == ((int,), 8, 1)
    events = []
    previous = sys.getprofile()
    sys.setprofile(lambda _frame, event, _: events.append(event))
    try:
        result = launch(kernel, (2,), 8)
    finally:
        sys.setprofile(previous)
    assert result == ((int,), 8, 2)
    assert "call" not in events
    assert launch(kernel, (3,), 4) == ((int,), 4, 3)
    assert (guardcache.stats(kernel).hits, guardcache.stats(kernel).misses) == (1, 2)


def test_an_outside_launcher_gets_the_errors_of_a_call(launch):
    for other in (scale, guardcache.jit(scale), None):
        with pytest.raises(TypeError, match="kernel must be a function decorated by specialize"):
            launch(other, 1, 4)
    with pytest.raises(TypeError, match="unexpected keyword argument 'warps'"):
        launch(guardcache.specialize(id)(scale), 1, 4)
    with pytest.raises(ZeroDivisionError):
        launch(guardcache.specialize(lambda _: 1 / 0, options={"warps": 4})(scale), 1, 4)
