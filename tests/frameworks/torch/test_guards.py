import subprocess
import sys
import warnings

import pytest

from guardcache import CodeCache, Frame, explain
from guardcache.core import TensorClassGuard
from guardcache.core.tensors.readers import has_exchange_api
from guardcache.exprs import LocalVarExprNode
from guardcache.frameworks import DistInfo, describe_tensor
from guardcache.guards import (
    AlignmentMatchGuard,
    DeviceMatchGuard,
    DtypeMatchGuard,
    GuardNode,
    IsGradEnabledGuardNode,
    IsNotDenseTensorHoldAllocationMatchGuard,
    LayerMatchGuard,
    RequiresGradMatchGuard,
    ShapeMatchGuard,
    StridesMatchGuard,
    TensorDistMetaMatchGuardNode,
)

torch = pytest.importorskip("torch")

X = LocalVarExprNode("x")
UNALLOCATED = IsNotDenseTensorHoldAllocationMatchGuard()


class Subclass(torch.Tensor):
    pass


def class_guard(tensor):
    return TensorClassGuard(tensor, [(size, size) for size in tensor.shape], 16)


def one_of_each_class():
    def ones(dtype=torch.complex64):
        return torch.empty(4, 4, dtype=dtype)

    freed = ones()
    freed.untyped_storage().resize_(0)
    with warnings.catch_warnings(action="ignore"):
        rare = [ones().to_sparse_csr(), ones(torch.float32).to_mkldnn()]
        rare.append(torch.quantize_per_tensor(torch.ones(4, 4), 1.0, 0, torch.quint8))
    return [
        *rare,
        freed,
        *map(ones, [torch.complex64, torch.uint8, torch.uint4, torch.int8, torch.bits8]),
        *map(ones, [torch.bool, torch.float16, torch.bfloat16]),
        ones().T,
        ones()[0].expand(4, 4),
        ones().conj(),
        ones()._neg_view(),
        ones().requires_grad_(),
        ones(torch.float32).requires_grad_() * 2,
        ones(torch.float64).requires_grad_()[:],
        ones(torch.float64)[:],
        ones().to("meta"),
        ones().to_sparse(),
        ones().as_subclass(Subclass),
        torch.nn.Parameter(ones()),
        torch.nn.Parameter(ones(), requires_grad=False),
        torch.empty(17, dtype=torch.complex64)[1:].view(4, 4),
        torch.empty(1, 2, 1, 2, 1, 4),
        torch.empty(4, 1, 2, 1, 2, 1).permute(5, 4, 3, 2, 1, 0),
    ]


def test_each_class_passes_only_itself():
    guards, cache = [class_guard(tensor) for tensor in one_of_each_class()], CodeCache()
    for index, guard in enumerate(guards):
        cache.insert([GuardNode(guard, [X])], index)
    for index, tensor in enumerate(one_of_each_class()):
        assert [i for i, guard in enumerate(guards) if guard.check(tensor)] == [index]
        assert cache.lookup(Frame(locals={"x": tensor})) == index


def test_quick_readings_are_those_of_torch():
    for tensor in one_of_each_class() * 2:
        info = describe_tensor(tensor)
        assert DtypeMatchGuard(tensor.dtype).check(tensor)
        assert ShapeMatchGuard(tensor.shape).check(tensor)
        assert DeviceMatchGuard(tensor.device).check(tensor)
        assert RequiresGradMatchGuard(tensor.requires_grad).check(tensor)
        if info.is_allocated:
            assert StridesMatchGuard(tensor.stride()).check(tensor)
            assert AlignmentMatchGuard(tensor.data_ptr()).check(tensor)


@pytest.mark.skipif(not has_exchange_api(torch.Tensor), reason="this torch lacks DLPack's C API")
def test_dlpack_stands_in_when_the_fields_are_not_found():
    script = f"""
import runpy
from guardcache.frameworks._torch import adapter
adapter.locate_fields = lambda torch: None
tests = runpy.run_path({__file__!r})
tests["test_each_class_passes_only_itself"]()
tests["test_quick_readings_are_those_of_torch"]()
tests["test_a_hit_runs_no_python"]()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=80)


def test_the_fields_are_found_in_any_mode():
    from torch._subclasses import FakeTensorMode

    from guardcache.frameworks._torch.fields import locate_fields

    fields = locate_fields(torch)
    assert fields is not None
    for mode in (torch.device("meta"), torch.inference_mode(), FakeTensorMode()):
        with mode:
            assert locate_fields(torch) == fields


def test_a_hit_runs_no_python():
    tensors = [torch.ones(2, 3), torch.ones(9)[3:], torch.ones(0), torch.nn.Linear(2, 2).weight]
    pairs, events = [(class_guard(tensor), tensor) for tensor in tensors], []
    sys.setprofile(lambda frame, event, arg: events.append((event, frame.f_code.co_name)))
    try:
        for guard, tensor in pairs:
            assert guard.check(tensor)
    finally:
        sys.setprofile(None)
    assert [name for event, name in events if event == "call"] == []


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.t_(),
        lambda x: x.resize_(2, 8),
        lambda x: x.requires_grad_(),
        lambda x: x.add_(torch.ones(1, requires_grad=True)),
        lambda x: x.untyped_storage().resize_(0),
        lambda x: x.set_(torch.ones(17)[1:].view(4, 4)),
        lambda x: setattr(x, "data", x.double()),
        lambda x: torch.utils.swap_tensors(x, torch.ones(4, 4, device="meta")),
    ],
)
def test_changes_in_place_are_seen(change):
    tensor = torch.ones(4, 4)
    guard = class_guard(tensor)
    assert guard.check(tensor)
    change(tensor)
    assert not guard.check(tensor)


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_dense_storage():
    from torch._subclasses import FakeTensorMode

    dense = torch.ones(2, 3)
    guards = [class_guard(dense), AlignmentMatchGuard(1), AlignmentMatchGuard(16, False)]

    def check(tensor):
        assert UNALLOCATED.check(tensor)
        assert not any(guard.check(tensor) for guard in guards)
        return tensor

    for tensor in (dense.to("meta"), dense.to_sparse(), FakeTensorMode().from_tensor(dense)):
        assert ShapeMatchGuard([2, 3]).check(check(tensor))
    check(torch._efficientzerotensor(2, 3))
    torch.vmap(check)(torch.ones(5, 2, 3))
    torch.func.grad(lambda x: check(x).sum())(dense)
    torch.func.functionalize(check)(dense)
    for shapeless in (
        torch.nested.nested_tensor([dense[0], dense[1]]),
        torch.nested.nested_tensor([dense[0], dense[1]], layout=torch.jagged),
        torch.nn.LazyLinear(3).weight,
    ):
        assert not any(ShapeMatchGuard([None] * n).check(check(shapeless)) for n in range(3))
        with pytest.raises(ValueError, match="no fixed shape"):
            TensorClassGuard(shapeless, [])


def test_a_subclass_that_refuses_everything_fails():
    class Refusing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    assert ShapeMatchGuard([2]).check(torch.ones(2).as_subclass(Subclass))
    assert not ShapeMatchGuard([2]).check(torch.ones(2).as_subclass(Refusing))


def test_grad_mode():
    cache = CodeCache()
    cache.insert([IsGradEnabledGuardNode(True, framework="torch")], "training")
    with torch.no_grad():
        assert cache.lookup(Frame()) is None
        assert str(explain(cache).misses[-1]) == "torch.is_grad_enabled(): expected True, got False"
        cache.insert([IsGradEnabledGuardNode(False, framework=torch)], "inference")
    with torch.inference_mode():
        assert cache.lookup(Frame()) == "inference"
    assert cache.lookup(Frame()) == "training"


def test_layer():
    layer = torch.nn.Dropout()
    guard = LayerMatchGuard(layer)
    assert not guard.check(torch.nn.Dropout())
    assert not guard.check(layer.eval())
    assert guard.check(layer.train())


@pytest.fixture
def mesh(monkeypatch):
    from torch.distributed.device_mesh import init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield lambda *shape: init_device_mesh("cpu", shape)
    torch.distributed.destroy_process_group()


def test_distributed_tensors(mesh):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def samples():
        line, local = mesh(1), torch.ones(4, 2)
        placements = [Shard(0), Shard(1), Replicate(), Partial("sum"), Partial("max")]
        return [
            *[DTensor.from_local(local, line, [placement]) for placement in placements],
            DTensor.from_local(local[:2], line, [Shard(0)]),
            DTensor.from_local(local, mesh(1, 1), [Shard(0), Replicate()]),
            local,
        ]

    cache, tensors = CodeCache(), samples()
    assert DistInfo.from_tensor(tensors[0]) == ((1,), (0,), None, ("Shard(dim=0)",), (4, 2))
    assert ShapeMatchGuard([4, 2]).check(tensors[0])
    assert not AlignmentMatchGuard(1).check(tensors[0])
    for index, tensor in enumerate(tensors):
        assert cache.lookup(Frame(locals={"x": tensor})) is None
        cache.insert([TensorDistMetaMatchGuardNode(DistInfo.from_tensor(tensor), [X])], index)
    assert str(explain(cache).misses[1]).startswith("placements of x: expected ('Shard(dim=0)',)")
    assert [cache.lookup(Frame(locals={"x": x})) for x in [*samples(), 1]] == [*range(8), None]
