"""The `Array` spec, on arrays of every kind."""

import array
import bisect
import copy
import ctypes
import gc
import pickle
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import Array, ByType, Const, Fields, Int, explain, specialize, stats
from guardcache.frameworks import TensorInfo, describe_tensor

IGNORABLE = ("type", "layout", "device", "writeable", "requires_grad")
TRITON = Array(shape="any", align=16, ignore=("type", "layout", "requires_grad"))
FRAMEWORKS = ["torch", "paddle", "jax.numpy"]


def kernel_for(spec):
    """A kernel that returns the request by which its entry was built."""
    return specialize(lambda request: lambda x: request, params={"x": spec} if spec else {})(
        lambda x: None
    )


def at_offset(offset, shape=(4, 4), dtype="f4"):
    memory = np.zeros(8192, "u1")
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64 + offset)


def read_only(values):
    values.flags.writeable = False
    return values


class Subclass(np.ndarray):
    pass


class ByInterface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


class ByCudaInterface:
    def __init__(self, values):
        self.values, self.__cuda_array_interface__ = values, values.__array_interface__


class ByDLPack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def random_ndarray(rng, rank):
    shape = [rng.choice([1, 2, 3, 4, 4]) for _ in range(rank)]
    dtype = rng.choice(["f4", "f4", "f4", "i4"])
    values = at_offset(rng.choice([0, 0, 4, 16]), [2 * size for size in shape], dtype)
    if rng.random() < 0.6:
        values = values.reshape(-1)[: int(np.prod(shape))].reshape(shape)
    else:
        values = values[(*[slice(None, None, rng.choice([2, 2, -2])) for _ in shape], ...)]
    return values.T if rng.random() < 0.3 else values


def facts_of(values, cls, **others):
    flags = values.flags
    return {
        "type": cls,
        "dtype": values.dtype,
        "shape": values.shape,
        "strides": tuple(step // values.itemsize for step in values.strides),
        "layout": "C" if flags.c_contiguous else "F" if flags.f_contiguous else "strided",
        "device": "cpu",
        "writeable": flags.writeable,
        "requires_grad": False,
        "address": values.ctypes.data,
    } | others


def plain_sample(rng, rank):
    values = random_ndarray(rng, rank)
    if rng.random() < 0.15:
        read_only(values)
    kinds = [np.ndarray] * 3 + [Subclass, memoryview, ByInterface, ByCudaInterface]
    cls = rng.choice(kinds + [ByDLPack] * values.flags.writeable)
    value = values.view(cls) if issubclass(cls, np.ndarray) else cls(values)
    facts = facts_of(values, cls, device="cuda" if cls is ByCudaInterface else "cpu")
    # An export may give any strides to the axes of a contiguous array that have one item.
    if cls is memoryview:
        facts["strides"] = tuple(step // values.itemsize for step in value.strides)
    elif cls in (ByInterface, ByCudaInterface):
        facts["strides"] = facts_of(np.asarray(ByInterface(values)), cls)["strides"]
    elif cls is ByDLPack:
        facts["strides"] = facts_of(np.from_dlpack(values), cls)["strides"]
        if np.lib.NumpyVersion(np.__version__) < "2.1.0":  # its export does not say
            facts["writeable"] = None
    return value, facts


def torch_sample(rng, rank):
    torch = sys.modules["torch"]
    while min((values := random_ndarray(rng, rank)).strides, default=0) < 0:
        pass
    value = torch.from_numpy(values)
    wants_grad = value.is_floating_point() and rng.random() < 0.3
    if rng.random() < 0.3:
        value = torch.nn.Parameter(value, wants_grad)
    value.requires_grad_(wants_grad)
    facts = {"dtype": value.dtype, "writeable": None, "requires_grad": wants_grad}
    return value, facts_of(values, type(value), strides=value.stride(), **facts)


def other_sample(xp):
    def sample(rng, rank):
        values = np.zeros([rng.choice([1, 2, 4]) for _ in range(rank)], rng.choice("fi"))
        value = xp.to_tensor(values) if xp.__name__ == "paddle" else xp.asarray(values)
        info = describe_tensor(value)
        facts = {"dtype": value.dtype, "device": info.device, "address": info.address}
        return value, facts_of(values, type(value), writeable=None, **facts)

    return sample


def random_spec(rng, rank):
    def random_int():
        bounds = rng.choice([(), (3,), (-(2**70), 0, 2, 2**63)])
        return Int(
            equals_one=rng.random() < 0.5, divisible_by=rng.choice([None, 2, 3]), bounds=bounds
        )

    def per_axis():
        return [rng.choice(["exact", "any", "any", "pow2", random_int()]) for _ in range(rank)]

    shape = rng.choice(["exact", "rank", "any", "any", per_axis(), per_axis()])
    strides = None if shape == "any" else rng.choice([None, "exact", random_int(), per_axis()])
    ignore = [name for name in IGNORABLE if rng.random() < 0.65]
    return Array(shape, strides=strides, align=rng.choice([None, 16, 32]), ignore=ignore)


def axis_model(number, rule):
    if isinstance(rule, Int):
        is_one, divisor = rule.equals_one and number == 1, rule.divisible_by or 1
        return is_one, number % divisor == 0, bisect.bisect_right(rule.bounds, number)
    if rule == "pow2":
        return np.sign(number), (abs(number) - 1).bit_length()
    return number if rule == "exact" else None


def model(spec, facts):
    told = [facts[name] for name in ("dtype", *IGNORABLE) if name not in spec.ignore]
    for what in ("shape", "strides"):
        rules = getattr(spec, what)
        if rules not in ("any", None):
            rules = rules if isinstance(rules, tuple) else [rules] * len(facts[what])
            told.append(tuple(map(axis_model, facts[what], rules)))
    return *told, spec.align and facts["address"] % spec.align == 0


def is_true_of(told, number):
    if told is None or isinstance(told, int | range):
        return told is None or told == number or (isinstance(told, range) and number in told)
    low, high = told.between or (None, None)
    is_between = (low is None or low <= number) and (high is None or number < high)
    return is_between and told.equals_one in (None, number == 1)


@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_arrays_share_an_entry_exactly_when_a_model_says_so(name):
    xp = pytest.importorskip(name)
    sample = {"numpy": plain_sample, "torch": torch_sample}.get(name) or other_sample(xp)
    rng = random.Random(name)
    pools = [[sample(rng, rank) for _ in range(25)] for rank in range(4)]
    shared = 0
    for _ in range(40 if name in ("numpy", "torch") else 8):
        spec = random_spec(rng, rank := rng.randrange(4))
        is_per_axis = isinstance(spec.shape, tuple) or isinstance(spec.strides, tuple)
        samples = pools[rank] + ([] if is_per_axis else pools[rank - 1][:10])
        kernel, by_model = kernel_for(spec), {}
        for value, facts in rng.sample(samples, len(samples)) * 2:
            request = kernel(value)
            assert by_model.setdefault(model(spec, facts), request) is request, (spec, facts)
            told = request.classes["x"]
            for fact in IGNORABLE:
                assert getattr(told, fact) == (None if fact in spec.ignore else facts[fact])
            assert told.aligned == (spec.align and facts["address"] % spec.align == 0)
            assert told.ndim == (None if spec.shape == "any" else len(facts["shape"]))
            assert all(map(is_true_of, told.shape or (), facts["shape"]))
            assert all(map(is_true_of, told.strides or (), facts["strides"]))
        keys = {request.key for request in by_model.values()}
        assert stats(kernel).misses == stats(kernel).entries == len(keys) == len(by_model), spec
        value, facts = samples[0]  # whichever member comes first, the key is that of the class
        assert kernel_for(spec)(value).key == by_model[model(spec, facts)].key
        shared += len(samples) - len(by_model)
    assert shared > 50


def test_tensors_under_the_spec_of_triton():
    torch = pytest.importorskip("torch")
    kernel, base = kernel_for(TRITON), torch.zeros(64)
    with torch.inference_mode():
        inferred = torch.zeros(3)
    aligned = [base, base[4:], base.view(8, 8).T, torch.nn.Parameter(base), base[1:1], inferred]
    freed = torch.zeros(4)
    freed.untyped_storage().resize_(0)
    negative = torch.zeros(4, dtype=torch.complex64).conj().imag[::2]
    others = [base[1:], base.half(), base.int(), base.to("meta"), freed, negative]
    for _ in range(2):
        assert len({kernel(each) for each in aligned}) == 1
        assert len({kernel(each) for each in [base, *others]}) == 1 + len(others)
    changed = torch.zeros(64)
    assert kernel(changed) is kernel(base)
    changed.data = base[1:]
    assert kernel(changed) is kernel(base[1:])


def test_a_record_for_an_int_rule():
    rule = Int(equals_one=True, divisible_by=16, bounds=(2**31,))
    told = kernel_for(Array((rule, "any"), strides=rule))(np.zeros((32, 3))).classes["x"]
    assert (told.shape[0].divisible, told.shape[0].between, told.shape[1]) == (
        True,
        (None, 2**31),
        None,
    )
    assert [(each.equals_one, each.divisible) for each in told.strides] == [
        (False, False),
        (True, False),
    ]


MISSES = [
    (Array("any"), np.zeros(3, "i4"), "x.dtype: expected float32, got int32"),
    (Array((Int(divisible_by=4), "any")), at_offset(0, (3, 4)),
     "x.shape[0]: expected a multiple of 4, got 3"),
    (Array(("any", Int(bounds=(2, 5)))), at_offset(0, (4, 5)),
     "x.shape[1]: expected at least 2 and below 5, got 5"),
    (Array("rank", strides="exact"), at_offset(0, (4, 2)), "x.strides[0]: expected 4, got 2"),
    (Array(strides=Int(equals_one=True)), at_offset(0, (4, 8))[:, ::2],
     "x.strides[1]: expected 1, got 2"),
    (Array(ignore=["type"]), ByCudaInterface(at_offset(0)), "x.device: expected cpu, got cuda"),
    (Array(ignore=["type"]), None, "type(x): expected an array or a tensor, got NoneType"),
    (TRITON, at_offset(4).T,
     "address of x: expected aligned to 16 bytes, got not aligned to 16 bytes"),
]  # fmt: skip


@pytest.mark.parametrize(("spec", "value", "text"), MISSES)
def test_a_miss_names_what_differs(spec, value, text):
    kernel = kernel_for(spec)
    kernel(at_offset(0))
    kernel(value)
    assert str(explain(kernel).misses[-1]) == text


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"shape": Int()}, TypeError, "shape must be 'exact', 'rank', 'any' or a rule per axis"),
        ({"shape": (Int, "any")}, ValueError, "shape: an axis is"),
        ({"strides": "rank"}, ValueError, "strides must be 'exact', an Int or a rule per axis"),
        ({"strides": (4, 1)}, ValueError, "strides: an axis is"),
        ({"shape": "any", "strides": "exact"}, ValueError, "strides tell the rank"),
        ({"shape": ["any"], "strides": ["any"] * 2}, ValueError, "1 axes, but strides for 2"),
        ({"ignore": "type"}, TypeError, "ignore must be a tuple of names"),
        ({"ignore": ["dtype"]}, ValueError, "ignore takes 'type', .* not 'dtype'"),
    ],
)
def test_a_wrong_spec_is_an_error_when_declared(arguments, error, message):
    with pytest.raises(error, match=message):
        Array(**arguments)


def test_strides_that_are_not_whole_items_are_refused():
    kernel = kernel_for(Array(strides="exact"))
    kernel(np.zeros(3, "i4"))
    with pytest.raises(ValueError, match="x has no strides in whole items"):
        kernel(np.zeros(3, "i4,i1")["f0"])


def test_specs_and_records_pickle():
    spec = Array((Int(bounds=[4]), "pow2"), strides=Int(equals_one=True), ignore={"layout", "type"})
    told = kernel_for(spec)(at_offset(0)).classes["x"]
    for each in (spec, told):
        assert pickle.loads(pickle.dumps(each)) == copy.deepcopy(each) == each
    assert spec.ignore == ("type", "layout")


def test_the_key_is_the_same_in_another_process(tmp_path):
    (tmp_path / "program.py").write_text(
        "import array, sys, numpy, guardcache as g\n"
        "spec = g.Array([g.Int(divisible_by=2)], strides='exact', ignore={'type', 'layout'})\n"
        "@g.specialize(lambda request: lambda x: request.key, params={'x': spec})\n"
        "def kernel(x): ...\n"
        "print(kernel(numpy.ones(4, 'f') if sys.argv[1:] else array.array('f', [1, 2])))\n"
    )
    command = [sys.executable, str(tmp_path / "program.py")]
    keys = {subprocess.check_output(command + more, text=True).strip() for more in ([], ["numpy"])}
    assert [len(key) for key in keys] == [64]


def warp_array(size):
    warp = pytest.importorskip("warp")
    return warp.array(ptr=64, dtype=warp.vec3, shape=size, device="cpu")


def simulated_device_array(size):
    simulator = pytest.importorskip("numba.cuda.simulator.cudadrv.devicearray")
    return simulator.to_device(np.zeros(size, "i2"))


def bfloat16_by_dlpack(size):
    torch = pytest.importorskip("torch")
    return ByDLPack(torch.zeros(size, dtype=torch.bfloat16))


FOREIGN = [
    (lambda n: array.array("d", [0] * n), np.float64, (5,), True),
    (bytes, np.uint8, (5,), False),
    (lambda n: memoryview(bytearray(8 * n)).cast("f", (n, 2)), np.float32, (5, 2), True),
    (lambda n: (ctypes.c_int16 * n)(), np.int16, (5,), True),
    (lambda n: ByInterface(np.zeros(n, "i4,f4")), np.dtype("i4,f4"), (5,), True),
    (lambda n: pytest.importorskip("PIL.Image").new("RGB", (2, n)), np.uint8, (5, 2, 3), False),
    (warp_array, np.float32, (5, 3), True),
    (simulated_device_array, np.int16, (5,), True),
    (bfloat16_by_dlpack, "bfloat16", (5,), True),
]


@pytest.mark.parametrize(("make", "dtype", "shape", "writeable"), FOREIGN)
def test_foreign_arrays(make, dtype, shape, writeable):
    kernel, value = kernel_for(Array()), make(5)
    told = kernel(value).classes["x"]
    assert (told.type, told.dtype, told.shape) == (type(value), dtype, shape)
    assert (told.layout, told.device, told.writeable) == ("C", "cpu", writeable)
    assert kernel(make(5)) is kernel(value) is not kernel(make(6))


@pytest.mark.parametrize("spec", [Array(), TRITON])
def test_a_hit_on_a_foreign_array_runs_no_python_and_holds_no_export(spec):
    kernel = specialize(lambda request: id, params={"x": spec})(lambda x: None)
    values, frames = [array.array("f", [1]), ByInterface(at_offset(0)), bytearray(4)], []
    for value in values:
        kernel(value)
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        for value in values:
            kernel(value)
    finally:
        sys.setprofile(before)
    assert not frames
    values[0].extend([2] * 100)  # which an export would forbid


def test_the_address_of_a_copy_is_never_called_aligned():
    image = pytest.importorskip("PIL.Image").new("L", (4, 4))
    assert kernel_for(Array(align=2))(image).classes["x"].aligned is False


def test_an_exporter_that_refuses_is_a_clear_error():
    kernel, view = kernel_for(Array()), memoryview(b"ab")
    kernel(view)
    view.release()
    with pytest.raises(TypeError, match=r"x is a memoryview that cannot be read .* released"):
        kernel(view)
    broken = ByInterface(at_offset(0))
    kernel(broken)
    broken.__array_interface__["strides"] = (4,)
    with pytest.raises(TypeError, match="x is a ByInterface that cannot be read"):
        kernel(broken)


def test_an_entry_outlives_a_class_that_it_ignores():
    cls = type("Passing", (ByInterface,), {})
    kernel = specialize(lambda request: id, params={"x": Array(ignore=["type"])})(lambda x: None)
    kernel(cls(at_offset(0)))
    dead = weakref.ref(cls)
    del cls
    gc.collect()
    kernel(at_offset(0))
    assert dead() is None
    assert stats(kernel).hits == 1


SPECS = [None, TRITON, Array(("pow2", Int(divisible_by=4)), strides="exact", align=16)]


@pytest.mark.parametrize("spec", [*SPECS, "by type"])
@pytest.mark.parametrize("name", ["numpy", *FRAMEWORKS])
def test_resolve_warms_up_from_a_tensor_info(name, spec):
    xp = pytest.importorskip(name)
    real = at_offset(0, (3, 8)) if xp is np else xp.zeros([3, 8], dtype=xp.float32)
    cls = sys.modules["jax"].Array if name == "jax.numpy" else type(real)
    spec = ByType({cls: TRITON}) if spec == "by type" else spec
    written = TensorInfo(name.partition(".")[0], cls, xp.float32, (3, 8))
    for info in filter(None, [written, describe_tensor(real)]):
        kernel = kernel_for(spec)
        built = kernel.resolve(info)
        assert kernel.resolve(info) is built
        request, expected = kernel(real), kernel_for(spec)(real)
        assert (request.key, request.classes) == (expected.key, expected.classes)
        assert (stats(kernel).misses, stats(kernel).hits, stats(kernel).entries) == (1, 2, 1)
        assert len(explain(kernel).misses) == 1


def test_tensor_infos_in_containers_and_for_other_kinds_of_array():
    kernel = specialize(lambda request: lambda *_: request, default=ByType({memoryview: Array()}))(
        lambda pair, *rest, **named: None
    )

    def info(cls, **fields):
        return TensorInfo("numpy", cls, "f4", (4, 4), **fields)

    kernel.resolve((info(np.ndarray, layout="F"), 1), info(Subclass), k=info(memoryview))
    values = at_offset(0)
    kernel((values.T, 2), values.view(Subclass), k=memoryview(values))
    assert (stats(kernel).misses, stats(kernel).hits) == (1, 1)


def test_a_tensor_info_for_a_device_that_is_not_there():
    torch = pytest.importorskip("torch")
    kernel, info = kernel_for(TRITON), TensorInfo("torch", torch.Tensor, torch.half, (2**40,))
    told = kernel.resolve(info._replace(device=torch.device("cuda"), address=8))(0).classes["x"]
    assert (told.device, told.aligned) == ("cuda:0", False)
    kernel.resolve(info._replace(device="cuda:1", address=8))
    assert str(explain(kernel).misses[-1]) == "x.device: expected cuda:0, got cuda:1"


def test_only_a_call_that_does_not_run_takes_a_tensor_info_for_an_array():
    kernel, info = kernel_for(Array()), TensorInfo("numpy", np.ndarray, "f4", (4, 4))
    kernel.replace(lambda x: "swapped", info)
    assert kernel(at_offset(0)) == "swapped"
    with pytest.raises(TypeError, match="x must be an array or a tensor"):
        kernel(info)
    assert kernel.discard(info)
    assert kernel_for(Const()).resolve(info)(0).classes["x"] == info
    with pytest.raises(TypeError, match="a TensorInfo cannot stand for x under Fields"):
        kernel_for(ByType({np.ndarray: Fields("ndim")})).resolve(info)


@pytest.mark.parametrize(
    "fields",
    [{"type": "ndarray"}, {"dtype": None}, {"shape": (-1,)}, {"shape": (1.5,)}, {"strides": (1, 1)},
     {"device": 0}, {"shape": None}, {"shape": (1,) * 65}, {"address": -4}],
)  # fmt: skip
def test_a_wrong_tensor_info_is_a_clear_error(fields):
    info = TensorInfo("numpy", np.ndarray, "f4", (4,))._replace(**fields)
    with pytest.raises((TypeError, ValueError), match="the TensorInfo for x is wrong"):
        kernel_for(Array()).resolve(info)


ARRAY_TYPES = np.ndarray, np.recarray
ADVICE = [
    (Array(), lambda n: np.zeros((n % 5 + 1,) * (n % 4)), 'Array(shape="any")'),
    (Array("rank"), lambda n: np.zeros((2,) * (n % 4)), 'Array(shape="any")'),
    (Array(), lambda n: at_offset(0).T if n % 2 else at_offset(0), 'Array(ignore=("layout",))'),
    (
        Array("any", ignore=["layout"]),
        lambda n: np.frombuffer(bytes(8) if n % 2 else bytearray(8)).view(ARRAY_TYPES[n % 3 > 0]),
        'Array(shape="any", ignore=("type", "layout", "writeable"))',
    ),
    (
        Array(strides="exact", ignore=["layout"]),
        lambda n: np.zeros((4, n + 4))[:, :4],
        'Array(strides=("any", "exact"), ignore=("layout",))',
    ),
    (Array([Int(divisible_by=2)]), lambda n: np.zeros(n), 'Array(shape="rank")'),
    (Array(align=16), lambda n: at_offset(4 * n), "Array()"),
]  # fmt: skip


@pytest.mark.parametrize(("spec", "make", "advised"), ADVICE)
def test_the_profiler_advises_the_spec_that_would_hit(spec, make, advised):
    def run(spec):
        kernel = kernel_for(spec)
        for number in range(40):
            kernel(make(number))
        return stats(kernel).hit_rate

    with guardcache.profile() as profile:
        run(spec)
    row = profile.caches[0]
    (advice,) = [each for each in row.what_ifs if f'"x": {advised}}}' in each.change]
    assert row.hit_rate_with(advice) == run(eval(advised)) == 39 / 40
