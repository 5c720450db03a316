"""What a framework's first translation does to a process, and what an old framework gets."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from guardcache.frameworks.loading import OLDEST


def run(program, framework):
    pytest.importorskip(framework)
    program = f"import {framework} as framework, guardcache\n{textwrap.dedent(program)}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_translation_leaves_the_process_as_it_was(framework):
    program = """
        import faulthandler, logging, os, random, signal, warnings
        import numpy as np

        def settings():
            root = logging.getLogger()
            seeds = random.getstate(), np.random.get_state()[1].tolist()
            names = framework.__name__ == "paddle" and {**framework.base.unique_name.generator.ids}
            return dict(os.environ), [*warnings.filters], root.level, [*root.handlers], seeds, names

        def draws(function):
            getattr(framework, "manual_seed", framework.seed)(0)
            return [function(framework.ones([rows, 2])).tolist() for rows in (3, 4, 5)]

        layer = framework.nn.Linear(2, 2)
        plain = lambda x: framework.nn.functional.dropout(layer(x))
        jitted = guardcache.jit(plain, fullgraph=True)
        faulthandler.register(signal.SIGINT)
        expected, before = draws(plain), settings()
        assert draws(jitted) == expected
        assert settings() == before
        assert guardcache.stats(jitted).hits == 1
        signal.raise_signal(signal.SIGINT)
    """
    assert "most recent call first" in run(program, framework).stderr


@pytest.mark.parametrize(("framework", "action"), [("torch", "error"), ("paddle", "always")])
def test_an_old_framework_is_named_once_and_runs_plain(framework, action):
    program = f"""
        import warnings

        framework.__version__ = "2.7.1+local"
        layer, x = framework.nn.Linear(2, 2), framework.ones([2])
        warnings.simplefilter({action!r})
        for plain in (layer, lambda x: x + 1, lambda x: framework.ones([2])):
            jitted = guardcache.jit(plain)
            assert jitted(x).tolist() == jitted(x).tolist() == plain(x).tolist()
            assert guardcache.stats(jitted).graphs == 0
            assert "{framework} 2.7.1+local is too old" in str(guardcache.explain(jitted))
    """
    assert run(program, framework).stderr.count("RuntimeWarning: " + framework) == 1


def test_an_old_backend_is_named_once_and_leaves_the_work_to_numpy():
    program = """
        import numpy as np

        framework.__version__ = "0.6.2"
        for plain in (lambda x: x + 1, lambda x: x * 2):
            jitted = guardcache.jit(plain, backend="jax")
            assert jitted(np.ones(2)).tolist() == [2, 2]
            assert "in NumPy 1 times, as jax 0.6.2 is too old" in str(guardcache.explain(jitted))
    """
    assert run(program, "jax").stderr.count("RuntimeWarning: jax") == 1


def test_the_oldest_versions_are_those_that_are_declared_and_tested():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    for name, (major, minor) in OLDEST.items():
        (requirement,) = project["project"]["optional-dependencies"][name]
        assert requirement.endswith(f">={major}.{minor}")
        assert f"{requirement.replace('>=', '==')}.0" in project["dependency-groups"]["oldest"]


@pytest.mark.parametrize(
    ("framework", "private", "backend"),
    [
        ("torch", "utils._device.DeviceContext", "eager"),
        ("paddle", "base.core._get_amp_attrs", "eager"),
        ("jax", "_src.config.config_states", "jax"),
    ],
)
def test_a_framework_without_a_private_name_is_named_once_and_runs_plain(
    framework, private, backend
):
    program = f"""
        import numpy as np, {framework}.{private.rpartition(".")[0]}

        del framework.{private}
        x = getattr(framework, "ones", np.ones)([2])
        for plain in (lambda x: x + 1, lambda x: x * 2):
            jitted = guardcache.jit(plain, backend={backend!r})
            assert jitted(x).tolist() == jitted(x).tolist() == [2, 2]
            assert "version of {framework} is not supported" in str(guardcache.explain(jitted))
    """
    assert run(program, framework).stderr.count("RuntimeWarning: this version of") == 1
