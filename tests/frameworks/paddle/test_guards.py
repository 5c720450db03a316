import sys

import pytest

from guardcache import CodeCache, Frame
from guardcache.core import TensorClassGuard
from guardcache.exprs import LocalVarExprNode
from guardcache.frameworks import DistInfo
from guardcache.guards import (
    AlignmentMatchGuard,
    DtypeMatchGuard,
    IsGradEnabledGuardNode,
    IsNotDenseTensorHoldAllocationMatchGuard,
    LayerMatchGuard,
    RequiresGradMatchGuard,
    ShapeMatchGuard,
    StridesMatchGuard,
    TensorDistMetaMatchGuardNode,
)

paddle = pytest.importorskip("paddle")

X = LocalVarExprNode("x")


def class_guard(tensor):
    return TensorClassGuard(tensor, [(size, size) for size in tensor.shape], 16)


def distributed(shape, placement, name="x"):
    mesh = paddle.distributed.ProcessMesh([0], dim_names=[name])
    return paddle.distributed.shard_tensor(paddle.ones(shape), mesh, [placement])


def dense_classes():
    trainable = paddle.ones([4, 4])
    trainable.stop_gradient = False
    return [
        *[paddle.ones([4, 4], dtype) for dtype in ("float32", "bool", "uint8", "int8", "bfloat16")],
        paddle.ones([4, 4]).T,
        paddle.ones([4, 8])[:, :4],
        paddle.ones([17])[1:].reshape([4, 4]),
        paddle.ones([]),
        trainable,
        paddle.nn.Linear(4, 4).weight,
    ]


def unallocated_classes():
    with paddle.LazyGuard():
        lazy = paddle.nn.Linear(4, 4).weight
    released = paddle.ones([4, 4])
    released._clear_data()
    sharded = distributed([4, 4], paddle.distributed.Shard(0))
    return [lazy, released, sharded, paddle.ones([4, 4]).to_sparse_coo(2)]


def test_each_class_passes_only_itself():
    guards = [class_guard(tensor) for tensor in dense_classes() + unallocated_classes()]
    for index, tensor in enumerate(dense_classes() + unallocated_classes()):
        assert [i for i, guard in enumerate(guards) if guard.check(tensor)] == [index]
        assert DtypeMatchGuard(tensor.dtype).check(tensor)
        assert ShapeMatchGuard(tensor.shape).check(tensor)
        assert RequiresGradMatchGuard(not tensor.stop_gradient).check(tensor)


def test_allocation():
    guard = IsNotDenseTensorHoldAllocationMatchGuard()
    for tensor in dense_classes():
        assert not guard.check(tensor)
        assert AlignmentMatchGuard(tensor.data_ptr()).check(tensor)
    for tensor in unallocated_classes():
        assert guard.check(tensor)
        assert not AlignmentMatchGuard(1).check(tensor)
        assert not StridesMatchGuard([None, None]).check(tensor)


def test_an_undefined_tensor_fails():
    tensor = paddle.ones([2])
    guards = [class_guard(tensor), DtypeMatchGuard(tensor.dtype), ShapeMatchGuard([None])]
    tensor._clear()
    assert not any(guard.check(tensor) for guard in guards)
    assert not guards[0].check(paddle.Tensor())


def test_a_hit_runs_no_python():
    pairs, events = [(class_guard(tensor), tensor) for tensor in dense_classes()], []
    sys.setprofile(lambda frame, event, arg: events.append((event, frame.f_code.co_name)))
    try:
        for guard, tensor in pairs:
            assert guard.check(tensor)
    finally:
        sys.setprofile(None)
    assert [name for event, name in events if event == "call"] == []


def test_grad_mode():
    node = IsGradEnabledGuardNode(False, framework="paddle", return_cache_index=3)
    assert node.lookup(Frame()) is None
    with paddle.no_grad():
        assert node.lookup(Frame()) == 3


def test_grad_mode_needs_a_framework_when_there_are_two():
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="framework must be given, since paddle and torch are"):
        IsGradEnabledGuardNode(True)


def test_layer():
    layer = paddle.nn.Dropout()
    guard = LayerMatchGuard(layer)
    assert not guard.check(paddle.nn.Dropout())
    layer.eval()
    assert not guard.check(layer)
    layer.train()
    assert guard.check(layer)


def test_distributed_tensors():
    def samples():
        shard, replicate = paddle.distributed.Shard, paddle.distributed.Replicate
        return [
            *[distributed([4, 2], placement) for placement in (shard(0), shard(1), replicate())],
            distributed([2, 2], shard(0)),
            distributed([4, 2], shard(0), "y"),
            paddle.ones([4, 2]),
        ]

    cache = CodeCache()
    assert DistInfo.from_tensor(samples()[0]) == ((1,), (0,), ("x",), ("Shard(dim=0)",), (4, 2))
    for index, tensor in enumerate(samples()):
        cache.insert([TensorDistMetaMatchGuardNode(DistInfo.from_tensor(tensor), [X])], index)
    assert [cache.lookup(Frame(locals={"x": x})) for x in [*samples(), 1]] == [*range(6), None]
