"""A backend leaves its process as it found it, and does not hang a forked child."""

import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from guardcache._support.settings import preserving_settings

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")


def run(*arguments, **variables):
    # Without what the frameworks have set in this process, so that they set it again.
    env = {
        name: os.environ[name]
        for name in ("PATH", "PYTHONPATH", "HOME", "TMPDIR", "CXX")
        if name in os.environ
    }
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


@needs_fork
@pytest.mark.parametrize(
    ("backend", "threads", "in_child"),
    [
        ("jax", "2", "1 times, as JAX's threads do not survive a fork"),
        ("torch", "2", "in NumPy 1 times, as torch's threads do not survive a fork"),
        ("torch", "1", "# on torch, {old} times"),
        ("inductor", "2", "in NumPy 1 times, as inductor's threads do not survive a fork"),
        ("paddle", None, "# on paddle, {old} times"),
    ],
)
def test_the_first_use_and_then_a_fork(backend, threads, in_child):
    pytest.importorskip("torch" if backend == "inductor" else backend)
    variables = {"OMP_NUM_THREADS": threads, "MKL_DYNAMIC": "false"} if threads else {}
    done = run(Path(__file__).with_name("host_program.py"), backend, in_child, **variables)
    assert "Warning" not in done.stderr


FORKS_OF_A_JAX_PROGRAM = """
import importlib, os, signal, jax, numpy as np

def report():
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(20)
    guardcache = importlib.import_module("guardcache")
    f = guardcache.jit(lambda x: np.tanh(x).sum(), backend="jax")
    assert f(np.zeros(200_000)) == 0
    print("in NumPy 1 times, as JAX's threads" in str(guardcache.explain(f)), flush=True)
    os._exit(0)

report()
jax.numpy.ones(200_000).sum().block_until_ready()
report()
import guardcache
report()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of an earlier fork")
def test_a_child_runs_on_jax_unless_the_program_had_started_it():
    pytest.importorskip("jax")
    assert run("-c", FORKS_OF_A_JAX_PROGRAM).stdout.split() == ["False", "True", "True"]


def test_overlapping_calls_put_back_what_the_first_found():
    root, entered, first_is_done = logging.getLogger(), threading.Event(), threading.Event()
    level = root.level
    second = threading.Thread(
        target=preserving_settings, args=(lambda: entered.set() or first_is_done.wait(30),)
    )

    def first():
        root.setLevel(level + 1)
        second.start()
        entered.wait(30)

    preserving_settings(first)
    first_is_done.set()
    second.join()
    assert root.level == level


def test_the_programs_own_changes_stay(monkeypatch):
    def change():
        monkeypatch.setenv("DATABASE", "other")
        return signal.signal(signal.SIGTERM, lambda *_: received.append(True))

    received = []
    previous = preserving_settings(change)
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (received, os.environ["DATABASE"]) == ([True], "other")
