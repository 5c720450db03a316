"""The language of `examples/tiny_language.py`, with a real C compiler."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import guardcache

ROOT = Path(__file__).parents[2]
LANGUAGE = ROOT / "examples" / "tiny_language.py"
OFFSET = -3

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def run(name, **variables):
    package = str(Path(guardcache.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": package} | variables
    command = [sys.executable, ROOT / "examples" / name]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TINY_CACHE", str(tmp_path))
    return runpy.run_path(str(LANGUAGE))["kernel"]


def test_a_second_process_compiles_nothing(tmp_path):
    log, compiler = tmp_path / "log", tmp_path / "counting-cc"
    compiler.write_text(f'echo >> "{log}"; exec cc "$@"')
    variables = {"CC": f"sh {compiler}", "TINY_CACHE": str(tmp_path)}
    *results, counts = run("tiny_kernels.py", **variables, PYTHONHASHSEED="1")
    assert counts == "Kernels compiled: 4. Found on disk: 0."
    assert run("tiny_kernels.py", **variables, PYTHONHASHSEED="2") == [
        *results,
        "Kernels compiled: 0. Found on disk: 4.",
    ]
    assert log.read_text() == "\n" * 4


def test_the_demo_says_that_there_is_no_compiler():
    assert "no C compiler called 'absent-cc'" in run("demo.py", CC="absent-cc")[-1]


def mixed(x, out, n, double):
    for i in range(len(out)):
        for k in range(n):
            out[i] += (x[i] - k) / 2 * double - OFFSET
    return i + 1 / n


@pytest.mark.parametrize(("dtype", "step"), [("float32", 1), ("int64", -2)])
def test_a_kernel_gives_what_python_gives(kernel, dtype, step):
    compiled = kernel(mixed)
    for size in (4, 7):
        x = np.arange(20, dtype=dtype)[::step]
        got, expected = np.ones(size), np.ones(size)
        assert compiled(x, got, size, 0.5) == mixed(x, expected, size, 0.5)
        assert got.tolist() == expected.tolist()
    assert guardcache.stats(compiled).hits == 1


def test_what_the_language_lacks_is_refused(kernel):
    def power(x):
        return x**2

    with pytest.raises(SyntaxError, match=r"power: the language has no `x \*\* 2`"):
        kernel(power)(2)
    with pytest.raises(TypeError, match="x must be a 1-D array of float32"):
        kernel(mixed)(np.ones((2, 2)), np.ones(2), 1, 1.0)
    with pytest.raises(subprocess.CalledProcessError):  # it would write through a const pointer
        kernel(mixed)(np.ones(2), np.broadcast_to(1.0, 2), 1, 1.0)


def test_the_guide_quotes_the_language_as_it_is():
    guide = (ROOT / "docs" / "kernels.md").read_text(encoding="utf-8")
    quoted = re.findall(r"```python3\n(.*?)```", guide, re.DOTALL)
    assert [code in LANGUAGE.read_text(encoding="utf-8") for code in quoted] == [True, True]
