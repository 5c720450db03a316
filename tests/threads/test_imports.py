"""First calls import modules. That survives races, interrupts and forks, and keeps the GIL off."""

import os
import subprocess
import sys
import sysconfig

import pytest

from tests.threads.support import ROOT

IMPORT_EVERYTHING = """
import importlib, importlib.machinery, pathlib, re, sys
import guardcache

root, compiled = pathlib.Path(guardcache.__file__).parent, 0
for path in sorted([*root.rglob("*.py"), *root.rglob("*.pyx")]):
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    if not re.search("__main__|_torch|_paddle|_jax|_numba|_triton", name):
        importlib.import_module(name)
        compiled += path.suffix == ".pyx"
        assert not sys._is_gil_enabled(), name
assert compiled > 30
"""


def run_python(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.parametrize("trial", ["ordered", "racing", "interrupted", "forked"])
def test_first_use(trial):
    run_python("-m", "tests.threads.first_use", trial)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this build has a GIL")
def test_no_module_turns_the_gil_on():
    run_python("-c", IMPORT_EVERYTHING)
