import array
import subprocess
import sys

import pytest

from guardcache import Frame
from guardcache.frameworks import TensorAdapter, TensorInfo, describe_tensor, register_adapter
from guardcache.guards import (
    AlignmentMatchGuard,
    DtypeMatchGuard,
    IsGradEnabledGuardNode,
    ShapeMatchGuard,
    TensorDistMetaMatchGuardNode,
)


class Vector(array.array):
    pass


class VectorAdapter(TensorAdapter):
    name = "vectors"
    tensor_types = (Vector,)
    dtype_types = (bytes,)

    def describe(self, tensor):
        dtype = tensor.typecode.encode()
        return TensorInfo(self.name, type(tensor), dtype, (len(tensor),), (1,))

    def address(self, tensor):
        return tensor.buffer_info()[0]


register_adapter(VectorAdapter())


def run(script):
    subprocess.run([sys.executable, "-c", script], check=True, timeout=80)


def test_a_registered_type_is_a_tensor():
    class Derived(Vector):
        pass

    for vector in (Vector("f", [1, 2]), Derived("f", [1, 2])):
        assert describe_tensor(vector).layout == "C"
        assert DtypeMatchGuard(b"f").check(vector)
        assert not DtypeMatchGuard(b"d").check(vector)
        assert ShapeMatchGuard([2]).check(vector)
        assert AlignmentMatchGuard(vector.buffer_info()[0]).check(vector)
    assert describe_tensor(array.array("f")) is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "'vectors' is already registered"),
        ({"name": "torch"}, "'torch' is already registered"),
        ({"name": "again"}, "Vector already belongs to the adapter 'vectors'"),
        ({"name": None}, "name must be a str"),
        ({"tensor_types": Vector}, "tensor_types must be a tuple of classes"),
    ],
)
def test_bad_adapters(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        register_adapter(type("Bad", (VectorAdapter,), fields)())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: IsGradEnabledGuardNode(1), "is_grad_enabled must be a bool"),
        (lambda: IsGradEnabledGuardNode(True, "tourch"), "framework must be one of jax, paddle"),
        (lambda: IsGradEnabledGuardNode(True, "vectors"), "no gradient mode"),
        (lambda: TensorDistMetaMatchGuardNode(None, []), "exprs must hold one"),
    ],
)
def test_bad_nodes(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make().lookup(Frame())


def test_nothing_is_imported_early():
    run("""
import sys
from guardcache.guards import ShapeMatchGuard
assert not ShapeMatchGuard([]).check(1.0)
assert not {"torch", "paddle", "jax"} & set(sys.modules)
""")


def test_an_adapter_waits_for_a_value_of_its_framework():
    pytest.importorskip("torch")
    run("""
import sys, torch
from guardcache import Frame
from guardcache.guards import IsGradEnabledGuardNode, ShapeMatchGuard
guard = ShapeMatchGuard([2])
assert not guard.check([1, 2]) and "guardcache.frameworks._torch" not in sys.modules
assert guard.check(torch.ones(2)) and not {"paddle", "jax"} & set(sys.modules)
assert IsGradEnabledGuardNode(True, return_cache_index=0).lookup(Frame()) == 0
""")
