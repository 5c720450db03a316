"""`Native` against real C functions, both directly and through the portable path."""

import array
import ctypes
import gc
import math
import pickle
import random
import shutil
import subprocess
import sys
import sysconfig
import threading
import weakref
from fractions import Fraction

import numpy as np
import pytest

import guardcache
from guardcache import Ignore, Native, specialize, stats
from guardcache import _native as native_module

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
IN_C = {name: f"{name}_t" for name in INTEGERS}
IN_C |= {"bool": "_Bool", "float32": "float", "float64": "double", "pointer": "void *"}
IN_CTYPES = {name: getattr(ctypes, f"c_{name}") for name in [*INTEGERS, "bool"]}
IN_CTYPES |= {"float32": ctypes.c_float, "float64": ctypes.c_double, "pointer": ctypes.c_void_p}


def random_signature(seed):
    """Some have mostly floats and some mostly integers, so that either runs out of registers."""
    rng = random.Random(seed)
    count = [*range(36), 60, 133, 150, 1024][seed]
    pool = [*IN_C, *["float32", "float64"] * rng.choice([0, 4, 30])]
    return rng.choices(pool, k=count)


SIGNATURES = [random_signature(seed) for seed in range(40)]


def recorder(number, types):
    """A function that copies each argument to `seen`, and returns the last."""
    parameters = ", ".join(f"{IN_C[name]} a{i}" for i, name in enumerate(types)) or "void"
    body = "".join(f"*({IN_C[name]} *)seen[{i}] = a{i}; " for i, name in enumerate(types))
    if not types:
        return f"void record{number}(void) {{}}"
    return f"{IN_C[types[-1]]} record{number}({parameters}) {{ {body}return a{len(types) - 1}; }}"


SOURCE = "\n".join(
    [
        "#include <stdint.h>",
        "_Alignas(8) char seen[1024][8];",
        "int64_t calls;",
        *(recorder(number, types) for number, types in enumerate(SIGNATURES)),
        *(f"{c} echo_{name}({c} x) {{ calls++; return x; }}" for name, c in IN_C.items()),
        "int64_t subtract(int64_t a, int64_t b) { return a - b; }",
        "int64_t call_back(int64_t (*function)(void)) { return function() + 1; }",
        """double total(double *x, int64_t rows, int32_t columns, int64_t down, int16_t across) {
            double sum = 0;
            for (int i = 0; i < rows; i++)
                for (int j = 0; j < columns; j++) sum += (i + 2 * j + 1) * x[i * down + j * across];
            return sum;
        }""",
        "void fill(uint8_t *x, uint8_t value, int64_t n) { while (n--) x[n] = value; }",
    ]
)
MATRIX = ["x.data", "x.shape[0]", "x.shape[1]: int32", "x.strides[0]", "x.strides[1]: int16"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("native") / "functions.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture(params=["direct", "portable"], autouse=True)
def path(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(native_module, "CALLS_DIRECTLY", False)


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def kernel_of(function, arguments, parameters="x", **options):
    """A kernel with one class, so that all calls but the first are hits."""
    native = Native(address(function), arguments, **options)
    names = [name for name in parameters.split(", ") if name]
    decorate = specialize(lambda request: native, params=dict.fromkeys(names, Ignore()))
    return decorate(eval(f"lambda {parameters}: None", {}))


@pytest.fixture
def echo(library):
    def make(argument, c_type):
        return kernel_of(library[f"echo_{c_type}"], [argument], result=c_type)

    return make


def random_value(rng, name):
    if name.startswith("float"):
        return rng.choice([rng.uniform(-1e9, 1e9), rng.random(), -0.0, math.inf, 3])
    if name == "bool":
        return rng.random() < 0.5
    limits = np.iinfo(np.uintp if name == "pointer" else name)
    return rng.choice([limits.min, limits.max, 1, rng.randint(limits.min, limits.max)])


def test_random_signatures_pass_what_ctypes_passes(library):
    rng, seen = random.Random(0), (ctypes.c_char * 8192).in_dll(library, "seen")

    def outcome(function, values):
        seen.raw = bytes(8192)
        return function(*values), seen.raw

    for number, types in enumerate(SIGNATURES):
        function, result = library[f"record{number}"], types[-1] if types else None
        function.argtypes, function.restype = [IN_CTYPES[t] for t in types], IN_CTYPES.get(result)
        order = rng.sample(range(len(types)), len(types))
        arguments = [f"a{i}: {name}" for i, name in enumerate(types)]
        parameters = ", ".join(f"a{i}" for i in order)
        kernel = kernel_of(
            function, arguments, parameters, result=result, release_gil=number % 2 > 0
        )
        for _ in range(4):
            values = [random_value(rng, name) for name in types]
            expected, memory = outcome(function, values)
            expected = expected or 0 if result == "pointer" else expected
            actual = outcome(kernel, [values[i] for i in order])
            assert actual == (expected, memory), types
            assert type(actual[0]) is type(expected)
        assert stats(kernel).hits == 3


@pytest.mark.parametrize("name", [*INTEGERS, "pointer", "bool"])
def test_an_integer_fits_up_to_its_limits(library, echo, name):
    limits = np.iinfo({"pointer": np.uintp, "bool": np.uint8}.get(name, name))
    low, high = limits.min, 1 if name == "bool" else limits.max
    kernel, calls = echo(f"x: {name}", name), ctypes.c_int64.in_dll(library, "calls")
    for value in (low, high, True, np.True_, np.False_, np.int8(1), limits.dtype.type(high)):
        assert kernel(value) == value
    before = calls.value
    for value in (low - 1, high + 1, 2**64, -(2**63) - 1, 10**5000):
        with pytest.raises(OverflowError, match=f"'x: {name}': .* does not fit {name}"):
            kernel(value)
    for value in (1.0, np.float32(1), "1", 1j, [1], np.ones(2, int), Fraction(1)):
        with pytest.raises(TypeError, match=f"takes an integer, not {type(value).__name__}"):
            kernel(value)
    assert calls.value == before


def test_none_is_only_a_pointer(echo):
    assert echo("x: pointer", "pointer")(None) == 0
    for argument in ("x: uint64", "x: bool", "x: float64", "x.data"):
        with pytest.raises(TypeError, match="NoneType"):
            echo(argument, "uint64")(None)


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_a_float_is_any_real_number_in_range(echo, name):
    kernel, largest = echo(f"x: {name}", name), float(np.finfo(name).max)
    scalars = [np.float16(0.5), np.float32(0.1), np.float64(0.1), np.longdouble(2), np.uint64(7)]
    for value in (
        0.1,
        largest,
        -math.inf,
        1e-320,
        3,
        2**70,
        True,
        np.True_,
        Fraction(1, 4),
        *scalars,
    ):
        assert kernel(value) == float(np.dtype(name).type(value))
    assert math.isnan(kernel(math.nan))
    for value in (10**400, -2 * int(largest), 1e39 if name == "float32" else Fraction(10**400)):
        with pytest.raises(OverflowError, match=f"does not fit {name}"):
            kernel(value)
    for value in ("1", 1j, np.complex64(1), np.ones(1), b"1", np.timedelta64(1, "D")):
        with pytest.raises(TypeError, match=f"takes a real number, not {type(value).__name__}"):
            kernel(value)


def test_a_narrow_result_is_only_the_low_bits_of_its_register(library):
    def returned_as(name, value):
        return kernel_of(library.echo_uint64, ["x: uint64"], result=name)(value)

    for name in INTEGERS:
        assert (
            returned_as(name, 0x1234_5678_9ABC_DEF0) == IN_CTYPES[name](0x1234_5678_9ABC_DEF0).value
        )
    assert returned_as("bool", 0x100) is False
    assert returned_as(None, 1) is None


def weighted(matrix):
    rows, columns = np.indices(matrix.shape)
    return ((rows + 2 * columns + 1) * matrix).sum()


def test_arrays_of_any_layout(library):
    kernel, x = kernel_of(library.total, MATRIX, result="float64"), np.arange(24.0).reshape(4, 6)
    views = [x, x.T, x[1:, ::2], x[::-1, ::-3], x[:0], np.broadcast_to(x[0], (3, 6))]
    for view in [*views, x.view(np.recarray)]:
        assert kernel(view) == weighted(view)


@pytest.mark.parametrize("framework", ["torch", "paddle", "jax.numpy"])
def test_tensors(library, echo, framework):
    module = pytest.importorskip(framework)
    convert = module.to_tensor if framework == "paddle" else module.asarray
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    copy = kernel_of(ctypes.CDLL(None).memcpy, ["out.data", "x.data", "n: uint64"], "x, out, n")
    for tensor, expected in [(convert(x), x), (convert(x)[1:], x[1:])] * 2:
        out = np.empty_like(expected)
        copy(tensor, out, out.nbytes)
        assert (out == expected).all()
        parts = ["x.size", "x.shape[0]", "x.shape[-1]", "x.strides[0]", "x.strides[1]"]
        assert [echo(part, "int64")(tensor) for part in parts] == [out.size, len(out), 6, 6, 1]


def test_torch_views_and_tensors_without_memory(library, echo):
    torch = pytest.importorskip("torch")
    kernel = kernel_of(library.total, MATRIX, result="float64")
    x = torch.arange(24.0, dtype=torch.float64).reshape(4, 6)
    for view in (x, x.T, x[1:, 1::2], x[:0], torch.nn.Parameter(x)):
        assert kernel(view) == weighted(view.detach().numpy())
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for tensor in (x.to("meta"), x.to_sparse(), freed, (x * 1j).conj(), (x * 1j).conj().imag):
        with pytest.raises(TypeError, match=r"cannot pass 'x\.(data|strides\[0\])'"):
            kernel(tensor)
    assert echo("x.shape[1]", "int64")(x.to("meta")) == 6
    with pytest.raises(TypeError, match="has no strides"):
        echo("x.strides[0]", "int64")(x.to_sparse())


def exported_by(*names):
    members = {name: property(lambda self, name=name: getattr(self.array, name)) for name in names}
    return lambda x: type("Foreign", (), members | {"array": x})()


@pytest.mark.parametrize(
    "export",
    [
        memoryview,
        exported_by("__array_interface__"),
        exported_by("__dlpack__", "__dlpack_device__"),
    ],
    ids=["buffer", "array interface", "DLPack"],
)
def test_foreign_arrays(library, export):
    kernel, x = kernel_of(library.total, MATRIX, result="float64"), np.arange(24.0).reshape(4, 6)
    for view in (x, x.T, x[::-1, 1::2]):
        assert kernel(export(view)) == weighted(view)


def test_buffers_stay_in_place_until_the_function_returns():
    buffers, refused = [bytearray(8), array.array("b", [1])], []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    def resize(*pointers):
        for buffer in buffers:
            try:
                buffer.extend(bytes(1000))
            except BufferError:
                refused.append(buffer)

    kernel_of(resize, ["x.data", "y.data"], "x, y", release_gil=True)(*buffers)
    assert refused == buffers
    resize(None, None)
    assert [len(buffer) for buffer in buffers] == [1008, 1001]


def test_parts_of_an_array(echo):
    x = np.zeros((2, 3, 200), np.int16)
    assert echo("x.data", "pointer")(x[1]) == x[1].ctypes.data
    assert echo("x.size", "int64")(x) == 1200
    assert echo("x.size", "int64")(np.array(5)) == 1
    assert echo(" x.shape[ -1 ] :uint8 ", "uint8")(x) == 200
    assert echo("x.size: float32", "float32")(x) == 1200.0
    assert echo("x.strides[1]", "int64")(x[:, ::-1]) == -200


@pytest.mark.parametrize(
    ("argument", "value", "error", "message"),
    [
        ("x.shape[1]", np.ones(3), TypeError, "no such axis"),
        ("x.shape[-2]", np.ones(3), TypeError, "no such axis"),
        ("x.strides[0]", np.array(1.0), TypeError, "no such axis"),
        ("x.strides[0]", np.zeros(3, "f8,i4")["f0"], TypeError, "12 bytes are no whole number"),
        ("x.strides[0]", np.zeros(3, []), TypeError, "no whole number of items of 0 bytes"),
        ("x.strides[0]: uint64", np.ones(3)[::-1], OverflowError, "-1 does not fit uint64"),
        ("x.size: int8", np.ones(128), OverflowError, "128 does not fit int8"),
        ("x.data", [1.0], TypeError, "this list is no usable array"),
        ("x.size", 3, TypeError, "this int is no usable array"),
    ],
)
def test_an_array_that_does_not_fit(echo, argument, value, error, message):
    kernel = echo(argument, "int64")
    for _ in ("miss", "hit"):
        with pytest.raises(error, match=message):
            kernel(value)


def test_an_array_is_read_after_the_numbers_that_could_move_it(library):
    x = np.zeros(1, np.uint8)

    class Seven:
        def __index__(self):
            x.resize(100_000, refcheck=False)
            return 7

    kernel_of(library.fill, ["x.data", "value: uint8", "x.size"], "x, value")(x, Seven())
    assert (x == 7).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"address": 0}, ValueError, "address must be that of a C function"),
        ({"address": -8}, ValueError, "address must be"),
        ({"address": 2**64}, ValueError, "address must be"),
        ({"address": True}, TypeError, "address must be an int, not bool"),
        ({"address": None}, TypeError, "not NoneType"),
        ({"address": ctypes.pythonapi.Py_IncRef}, TypeError, r"ctypes\.cast"),
        ({"arguments": "x.data"}, TypeError, "list of str, not str"),
        ({"arguments": {"x.data", "x.size"}}, TypeError, "list of str, not set"),
        ({"arguments": {"n": "int32"}}, TypeError, "list of str, not dict"),
        ({"arguments": ["x.data", 3]}, TypeError, r"arguments\[1\] must be a str"),
        ({"arguments": ["n"]}, ValueError, "needs a C type, as in 'n: int64'"),
        ({"arguments": ["n: int"]}, ValueError, "must be one of bool, int8, .* not 'int'"),
        ({"arguments": ["x.data: int32"]}, ValueError, "is a pointer"),
        ({"arguments": ["x.size"] * 1025}, ValueError, "at most 1024 arguments"),
        ({"result": "void"}, ValueError, "result must be one of"),
        ({"result": float}, TypeError, "result must be a str"),
        ({"release_gil": 1}, TypeError, "release_gil must be a bool"),
        *(
            ({"arguments": [text]}, ValueError, r"arguments\[0\] must be like")
            for text in [
                "",
                "x.ndim",
                "x.shape",
                "x.shape[i]",
                "x.data[0]",
                "x.y.data",
                "1: int8",
                "n:",
                "x.size + 1",
            ]
        ),
    ],
)
def test_a_wrong_declaration(changes, error, message):
    with pytest.raises(error, match=message):
        Native(**{"address": 1, "arguments": []} | changes)


def test_an_unknown_parameter_is_an_error_and_makes_no_entry(library):
    kernel = kernel_of(library.subtract, ["a: int64", "c.size"], "a, b")
    with pytest.raises(ValueError, match=r"'c\.size' names 'c', but the parameters .* are: a, b"):
        kernel.resolve(1, 2)
    assert stats(kernel).entries == 0


@pytest.fixture
def subtract(library):
    return Native(address(library.subtract), ["a: int64", "b: int64"], result="int64")


def test_one_native_serves_kernels_of_any_signature(subtract):
    kernel = specialize(lambda request: subtract)
    swapped = kernel(lambda b, unused, a=10: None)
    starred = kernel(lambda a, /, *rest, b, **others: None)

    class Thing:
        @specialize(lambda request: subtract, params={"self": Ignore()})
        def method(self, b, a): ...

    thing = Thing()
    for _ in ("miss", "hit"):
        assert swapped(1, None, 5) == swapped(a=5, unused=None, b=1) == 4
        assert swapped(1, None) == 9
        assert starred(5, 0, 0, b=1, c=2) == thing.method(1, 5) == thing.method(a=5, b=1) == 4
        assert swapped.resolve(1, None)(2, None, 8) == starred.resolve(1, b=1)(8, (), 2, {}) == 6
    assert stats(swapped).misses == 1
    for args, kwargs in [((1, 2), {}), ((1, 2, 3, 4), {}), ((1, 2, 3), {"a": 3})]:
        with pytest.raises(TypeError, match="takes 3 arguments, all by position"):
            swapped.resolve(1, None)(*args, **kwargs)


def test_a_subscript_and_options_are_not_passed(subtract):
    decorate = specialize(lambda request: subtract, subscript=True, options={"warps": 4})
    kernel = decorate(lambda b, a: None)
    for _ in ("miss", "hit"):
        assert kernel[100](1, 5) == kernel["grid"](a=5, warps=8, b=1) == 4
    assert kernel.resolve(1, 5)("grid", 2, 8) == 6
    with pytest.raises(ValueError, match=r"names 'a', but the parameters .* are: b$"):
        specialize(lambda request: subtract, options={"a": 4})(lambda b: None)(1)


@pytest.mark.parametrize("subscript", [False, True])
def test_replace_takes_a_native(library, subtract, subscript):
    kernel = specialize(lambda request: subtract, subscript=subscript)(lambda a, b: None)
    launch = kernel[0] if subscript else kernel
    assert launch(5, 1) == 4
    swapped = Native(address(library.subtract), ["b: int64", "a: int64"], result="int64")
    kernel.replace(swapped, 0, b=0)
    assert launch(5, 1) == -4
    with pytest.raises(ValueError, match="names 'c'"):
        kernel.replace(Native(1, ["c: int8"]), 0, 0)
    assert launch(5, 1) == -4


def test_a_hit_runs_no_python(library):
    kernel, x = kernel_of(library.total, MATRIX, result="float64"), np.ones((2, 2))
    kernel(x)
    events, before = [], sys.getprofile()
    gc.disable()  # a collection can run anybody's code
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        kernel(x)
    finally:
        sys.setprofile(before)
        gc.enable()
    assert "call" not in events


@pytest.mark.parametrize("release_gil", [False, True])
def test_the_gil_is_released_on_request(release_gil):
    check = kernel_of(
        ctypes.pythonapi.PyGILState_Check, [], "", result="int32", release_gil=release_gil
    )
    assert [check(), check()] == [not release_gil] * 2


def test_an_exception_that_the_function_sets_is_raised():
    kernel = kernel_of(ctypes.pythonapi.PyErr_SetNone, ["x: pointer"])
    for _ in ("miss", "hit"):
        with pytest.raises(ZeroDivisionError):
            kernel(id(ZeroDivisionError))


class Owner:
    pass


@pytest.mark.parametrize("release_gil", [False, True])
@pytest.mark.parametrize("earlier_calls", [0, 1], ids=["miss", "hit"])
@pytest.mark.parametrize("removal", ["clear", "evict", "discard"])
def test_keep_outlasts_an_entry_that_goes_during_the_call(
    library, removal, earlier_calls, release_gil
):
    owners = []

    def build(request):
        owners.append(weakref.ref(owner := Owner()))
        function = address(library.call_back)
        return Native(function, ["f: pointer"], result="int64", keep=owner, release_gil=release_gil)

    kernel = specialize(build, max_entries=1)(lambda f, tag: None)
    remove = {
        "clear": lambda: guardcache.clear(kernel),
        "evict": lambda: kernel.resolve(1, "b"),
        "discard": lambda: kernel.discard(1, "a"),
    }

    @ctypes.CFUNCTYPE(ctypes.c_int64)
    def during_the_call():
        thread = threading.Thread(target=remove[removal])
        thread.start()
        thread.join()
        return 10 * (owners[0]() is not None)

    for _ in range(earlier_calls):
        kernel.resolve(1, "a")
        assert owners[0]() is not None
    assert kernel(address(during_the_call), "a") == 11
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        gc.collect()  # what another thread has dropped is freed later
    assert owners[0]() is None


def test_keep_may_refer_to_its_kernel(library):
    owner = Owner()
    owner.kernel = kernel_of(library.echo_int8, ["x: int8"], keep=owner)
    owner.kernel(1)
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def test_an_address_is_not_sent_to_another_process(subtract):
    bound = specialize(lambda request: subtract)(lambda a, b: None).resolve(1, 2)
    for thing in (subtract, bound):
        with pytest.raises(TypeError, match="pickle"):
            pickle.dumps(thing)
