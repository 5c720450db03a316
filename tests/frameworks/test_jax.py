import os
import subprocess
import sys

import numpy as np
import pytest

from guardcache.core import TensorClassGuard
from guardcache.guards import (
    AlignmentMatchGuard,
    DtypeMatchGuard,
    IsGradEnabledGuardNode,
    ShapeMatchGuard,
)

jax = pytest.importorskip("jax")
jnp = jax.numpy


def test_every_spelling_of_a_dtype():
    array = jnp.ones(2, jnp.bfloat16)
    assert DtypeMatchGuard(jnp.bfloat16).check(array)
    assert not DtypeMatchGuard(jnp.float16).check(array)
    assert DtypeMatchGuard(jnp.float32) == DtypeMatchGuard(np.float32)


def test_a_weak_type_is_a_class_of_its_own():
    guard = TensorClassGuard(jnp.asarray(1.0), [])
    assert guard.check(jnp.asarray(2.0))
    assert not guard.check(jnp.asarray(2.0, jnp.float32))


def test_deleted_arrays_tracers_and_keys_fail():
    array = jnp.ones(2)
    guards = [DtypeMatchGuard(array.dtype), ShapeMatchGuard([2]), AlignmentMatchGuard(1)]
    guards.append(TensorClassGuard(array, [(2, 2)]))
    verdicts = []

    def check(value):
        verdicts.append(any(guard.check(value) for guard in guards))
        return 0.0

    jax.jit(check)(array)
    jax.grad(check)(array)
    check(jax.random.split(jax.random.key(0)))
    array.delete()
    check(array)
    assert verdicts == [False] * 4


def test_devices_and_shardings_are_told_apart():
    script = """
import jax, guardcache.frameworks
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from guardcache.core import TensorClassGuard

mesh = Mesh(jax.devices("cpu"), ["x"])
places = [*jax.devices("cpu"), *[NamedSharding(mesh, spec) for spec in (P(), P("x"), P(None, "x"))]]
make = lambda: [jax.device_put(jax.numpy.ones((2, 2)), place) for place in places]
guards = [TensorClassGuard(array, [(2, 2)] * 2, 16) for array in make()]
for index, array in enumerate(make()):
    assert [i for i, guard in enumerate(guards) if guard.check(array)] == [index]
"""
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=env, timeout=80)


def test_there_is_no_grad_mode():
    with pytest.raises(ValueError, match="'jax' has no gradient mode"):
        IsGradEnabledGuardNode(True, framework="jax")
