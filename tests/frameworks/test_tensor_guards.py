"""What holds for every framework."""

import gc
import itertools
import weakref

import numpy as np
import pytest

from guardcache import CodeCache, Frame, explain
from guardcache.core import TensorClassGuard
from guardcache.exprs import LocalVarExprNode, MemoryOverlapExprNode, UnaryExprNode
from guardcache.frameworks import describe_tensor
from guardcache.guards import (
    AlignmentMatchGuard,
    DeviceMatchGuard,
    DtypeMatchGuard,
    ExprGuardNode,
    GuardNode,
    IsNotDenseTensorHoldAllocationMatchGuard,
    LayoutMatchGuard,
    RequiresGradMatchGuard,
    ShapeMatchGuard,
    StridesMatchGuard,
)

X, Y = LocalVarExprNode("x"), LocalVarExprNode("y")


@pytest.fixture(params=["torch", "paddle", "jax.numpy"])
def ones(request):
    module = pytest.importorskip(request.param)
    return lambda shape, dtype="float32": module.ones(shape, dtype=getattr(module, dtype))


def guards_on(tensor):
    info = describe_tensor(tensor)
    return [
        DtypeMatchGuard(tensor.dtype),
        ShapeMatchGuard(tensor.shape),
        StridesMatchGuard(info.strides),
        LayoutMatchGuard(info.layout),
        DeviceMatchGuard(info.device),
        AlignmentMatchGuard(4),
        RequiresGradMatchGuard(False),
        TensorClassGuard(tensor, [(size, size) for size in info.shape], 4),
    ]


def miss(guard, value):
    cache = CodeCache()
    cache.insert([GuardNode(guard, [X])], "hit")
    assert cache.lookup(Frame(locals={"x": value})) is None
    return str(explain(cache).misses[-1])


def test_description(ones):
    tensor = ones((2, 3))
    info = describe_tensor(tensor)
    assert (info.type, info.dtype, info.itemsize) == (type(tensor), tensor.dtype, 4)
    assert (info.shape, info.strides, info.layout) == ((2, 3), (3, 1), "C")
    assert info.address == np.from_dlpack(tensor).ctypes.data
    assert info.device in ("cpu", "cpu:0")
    assert info.is_allocated
    assert (info.requires_grad, info.is_conj, info.is_neg) == (False, False, False)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (1, 2, 1, 2, 1, 2, 3)])
def test_guards_pass_a_like_tensor_and_equal_their_twins(ones, shape):
    for guard, twin in zip(guards_on(ones(shape)), guards_on(ones(shape)), strict=True):
        assert guard.check(ones(shape))
        assert (guard, hash(guard)) == (twin, hash(twin))
    assert not IsNotDenseTensorHoldAllocationMatchGuard().check(ones(shape))


def test_other_values_fail(ones):
    class Impostor:
        __class__ = type(ones((2, 3)))

        def __getattr__(self, name):
            raise AssertionError(name)

    for guard in [*guards_on(ones((2, 3))), IsNotDenseTensorHoldAllocationMatchGuard()]:
        for value in (None, 1.0, "x", [[1, 1, 1]] * 2, type(ones(())), Impostor()):
            assert describe_tensor(value) is None
            assert miss(guard, value).startswith("type(x): expected")
    assert not ShapeMatchGuard([2, 3]).check(np.ones((2, 3)))


def test_dynamic_sizes(ones):
    guard = ShapeMatchGuard([None, -1, 3], 2)
    assert guard.check(ones((2, 9, 3)))
    assert miss(guard, ones((2, 1, 3))) == "x.shape[1]: expected at least 2, got 1"
    assert miss(guard, ones((2, 3))) == "x.shape: expected (at least 2, at least 2, 3), got (2, 3)"
    ranged = TensorClassGuard(ones((5,)), [(5, 8)])
    assert [size for size in range(12) if ranged.check(ones((size,)))] == [5, 6, 7, 8]


def test_explanations(ones):
    tensor, ints = ones((2, 3)), ones((2, 3), "int32")
    wrong_dtype = f"x.dtype: expected {ints.dtype}, got {tensor.dtype}"
    assert miss(DtypeMatchGuard(ints.dtype), tensor) == wrong_dtype
    assert miss(TensorClassGuard(ints, [(2, 2), (3, 3)]), tensor) == wrong_dtype
    assert miss(TensorClassGuard(tensor, [(2, 2), (4, 8)]), tensor) == (
        "x.shape[1]: expected 4 to 8, got 3"
    )
    assert miss(StridesMatchGuard([1, None]), tensor) == (
        "strides of x: expected (1, any), got (3, 1)"
    )
    assert miss(LayoutMatchGuard("F"), tensor) == "layout of x: expected F, got C"
    assert miss(DeviceMatchGuard("cuda:1"), tensor).startswith("x.device: expected cuda:1, got cpu")
    assert miss(AlignmentMatchGuard(4, False), tensor) == "address of x % 4: expected not 0, got 0"
    assert miss(RequiresGradMatchGuard(True), tensor) == "x.requires_grad: expected True, got False"


def test_device_objects(ones):
    tensor = ones((2,))
    device = tensor.place if hasattr(tensor, "place") else tensor.device
    assert DeviceMatchGuard(device) == DeviceMatchGuard(describe_tensor(tensor).device)


@pytest.mark.parametrize("which", range(8))
def test_branching_answers_as_a_scan_does(ones, which):
    shapes = [(), (1,), (2,), (2, 3), (3, 2), (2, 2, 2)]
    tensors = [ones(*args) for args in itertools.product(shapes, ["float32", "int32", "float16"])]
    guards = list(dict.fromkeys(guards_on(tensor)[which] for tensor in tensors[::2]))
    cache = CodeCache()
    for index, guard in enumerate(guards):
        cache.insert([GuardNode(guard, [X])], index)
    for value in [*tensors, None]:
        scanned = next((index for index, guard in enumerate(guards) if guard.check(value)), None)
        assert cache.lookup(Frame(locals={"x": value})) == scanned


def test_no_tensor_is_kept_alive(ones):
    tensor, cache = ones((2, 3)), CodeCache()
    cache.insert([GuardNode(guard, [X]) for guard in [*guards_on(tensor), ShapeMatchGuard([])]], 1)
    assert cache.lookup(Frame(locals={"x": tensor})) is None
    reference = weakref.ref(tensor)
    del tensor
    gc.collect()
    assert reference() is None


def test_overlap_across_frameworks(ones):
    tensor, overlap = ones((4, 3)), MemoryOverlapExprNode(X, Y)
    assert overlap.eval(Frame(locals={"x": tensor, "y": np.from_dlpack(tensor)[3, 2:]})) is True
    assert overlap.eval(Frame(locals={"x": tensor, "y": ones((4, 3))})) is False


def test_overlap_of_arrays_is_numpys():
    base, overlap = np.zeros((6, 6)), MemoryOverlapExprNode(X, Y)
    cuts = [np.s_[:3], np.s_[3:], np.s_[::-2], np.s_[2:2], np.s_[2::-1], np.s_[5:]]
    views = [base[rows, columns] for rows, columns in itertools.product(cuts, cuts)]
    for x, y in itertools.product([*views, base.view("u1").ravel()[143:145]], repeat=2):
        assert overlap.eval(Frame(locals={"x": x, "y": y})) == np.may_share_memory(x, y)


def test_unknown_overlap_fails_either_way():
    overlap, frame = MemoryOverlapExprNode(X, Y), Frame(locals={"x": np.ones(2), "y": [1]})
    for expr in (overlap, UnaryExprNode(overlap, "not")):
        assert ExprGuardNode(expr, return_cache_index=0).lookup(frame) is None
    with pytest.raises(TypeError, match=r"may_share_memory\(x, y\) needs"):
        overlap.eval(frame)


def test_memory_guards_take_arrays():
    array = np.zeros((4, 6))
    assert StridesMatchGuard([-48, None]).check(array[::-1])
    assert not StridesMatchGuard([48, 8]).check(array.T)
    assert DeviceMatchGuard("cpu").check(array)
    assert not DeviceMatchGuard("cuda:0").check(array)
    for view, layout in [(array, "C"), (array.T, "F"), (array[:, :2], "strided"), (array[:1], "C")]:
        assert [n for n in ("C", "F", "strided") if LayoutMatchGuard(n).check(view)] == [layout]
    for align, offset in itertools.product([1, 12, 16], range(20)):
        view = array.view("u1").ravel()[offset:]
        is_aligned = view.ctypes.data % align == 0
        assert AlignmentMatchGuard(align).check(view) == is_aligned
        assert AlignmentMatchGuard(align, False).check(view) != is_aligned


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DtypeMatchGuard("float32"), "dtype must be a framework's dtype"),
        (lambda: DtypeMatchGuard(None), "dtype must be a framework's dtype"),
        (lambda: ShapeMatchGuard([1.5]), r"shape\[0\] must be an int"),
        (lambda: StridesMatchGuard(4), "strides must be a list"),
        (lambda: LayoutMatchGuard(None), "layout must be a str"),
        (lambda: DeviceMatchGuard(0), "device must be a str or"),
        (lambda: AlignmentMatchGuard(0), "align must be positive"),
        (lambda: RequiresGradMatchGuard(1), "requires_grad must be a bool"),
        (lambda: TensorClassGuard(np.ones(2), [(2, 2)]), "tensor must be a usable tensor"),
        (lambda: MemoryOverlapExprNode(X, 1), "rhs must be an expression"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
