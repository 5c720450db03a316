"""Inferred metas are those of real dygraph results, and inference leaves no trace."""

import dataclasses
import functools
import operator
import random
import threading
import warnings

import numpy as np
import pytest

from guardcache import jit, stats
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.frameworks import describe_tensor
from guardcache.frameworks.capture import Call, CannotCaptureError, Same, capture_of
from guardcache.sir import MetaInfo, Op, Symbol, SymbolicSize
from guardcache.sir._sizes import evaluate

paddle = pytest.importorskip("paddle")
nn, F = paddle.nn, paddle.nn.functional
CAPTURE = capture_of(paddle.add)
RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<": operator.lt}

# Dtypes of tensors, and plain arguments.
SIGNATURES = [
    ("float32",),
    ("float64",),
    ("int64",),
    ("bool",),
    ("complex64",),
    ("float32", "float32"),
    ("float32", "float64"),
    ("int32", "int32"),
    ("int64", "float32"),
    ("float32", "int64"),
    ("float32", 1),
    ("int64", 2),
    ("float32", 0.5),
    ("float32", [1, 0]),
    ("float32", "float32", "float32"),
]


def operators():
    modules = paddle, F, paddle.linalg, paddle.fft
    functions = {getattr(module, name) for module in modules for name in module.__all__}
    found = [Op.of_function(f, name) for f in functions if (name := CAPTURE.function_name(f))]
    methods = [n for n in dir(paddle.Tensor) if CAPTURE.member_kind(paddle.Tensor, n) == "method"]
    methods.remove("copy_")  # Paddle crashes when it is called without a source
    return sorted(found + list(map(Op.of_method, methods)), key=str)


def argument(kind, rng, shape=(3, 3)):
    if type(kind) is not str:
        return kind
    values = rng.uniform(0.1, 0.9, shape) if kind[0] in "fc" else rng.integers(1, 3, shape)
    tensor = paddle.to_tensor(values.astype(kind))
    tensor.stop_gradient = kind[0] not in "fc" or bool(rng.random() < 0.3)
    return tensor.clone()


def leaves(result):
    is_sequence = isinstance(result, tuple | list)
    return [leaf for part in result for leaf in leaves(part)] if is_sequence else [result]


def meta_of(tensor):
    return CAPTURE.meta_of(describe_tensor(tensor))


def assert_describes(inferred, real, operands):
    if isinstance(inferred, Same):
        assert real is operands[inferred.name]
    elif isinstance(real, paddle.Tensor):
        assert inferred == meta_of(real)
    elif isinstance(real, tuple | list):
        assert type(inferred) is type(real)
        for pair in zip(inferred, real, strict=True):
            assert_describes(*pair, operands)
    else:
        assert inferred == real


def check(op, signature, rng):
    """Whether the call is valid and is captured. If so, what was inferred must be true."""
    args = [argument(kind, rng) for kind in signature]
    operands = {f"a{n}": arg for n, arg in enumerate(args) if isinstance(arg, paddle.Tensor)}
    before = {name: (meta_of(each), each.numpy().tobytes()) for name, each in operands.items()}
    symbols = [
        Symbol(f"a{n}", meta_of(arg)) if f"a{n}" in operands else arg for n, arg in enumerate(args)
    ]
    try:
        real = op(*args)
    except Exception:
        return None
    call = Call(CAPTURE, op, tuple(symbols), {}, {})
    try:
        inference = CAPTURE.run_inference(call)
        if inference.needs_strides:
            strides = {name: tuple(operands[name].strides) for name in inference.needs_strides}
            inference = CAPTURE.run_inference(Call(CAPTURE, op, call.args, {}, strides))
    except (CannotCaptureError, NotSupportedTensorArgumentError):
        return False
    assert_describes(inference.result, real, operands)
    for name, (meta, contents) in before.items():
        assert meta_of(operands[name]) == inference.changed.get(name, meta)
        assert name in inference.mutates or operands[name].numpy().tobytes() == contents
    return True


@pytest.mark.filterwarnings("ignore")
def test_metas_equal_those_of_real_results():
    choices, rng, outcomes = random.Random(0), np.random.default_rng(0), []
    for op in operators():
        for signature in choices.sample(SIGNATURES, 3):
            try:
                outcomes.append(check(op, signature, rng))
            except AssertionError as error:
                error.add_note(f"{op}{signature}")
                raise
    assert outcomes.count(True) > 600
    assert outcomes.count(False) < outcomes.count(True) / 4
    assert not paddle.static.default_main_program().global_block().ops


def test_inference_leaves_no_trace():
    model = nn.Sequential(nn.Linear(7, 13), nn.BatchNorm1D(13), nn.Dropout(), nn.RReLU())
    x, graphs = paddle.ones([11, 7]), []
    state = {name: each.numpy() for name, each in model.state_dict().items()}
    program = paddle.static.default_main_program()

    def never_run(sir, example_inputs):
        graphs.append(sir)
        return lambda *inputs: (x,)

    paddle.seed(3)
    expected = paddle.rand([4]).numpy()
    paddle.seed(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jit(lambda x: model(x) + paddle.rand([13]), backend=never_run, fullgraph=True)(x)

    assert len(graphs) == 1
    assert not caught
    np.testing.assert_array_equal(paddle.rand([4]).numpy(), expected)
    for name, each in model.state_dict().items():
        np.testing.assert_array_equal(each.numpy(), state[name])
    assert paddle.in_dynamic_mode()
    assert paddle.static.default_main_program() is program
    assert not program.global_block().ops


def test_other_threads_stay_in_dygraph_mode():
    from guardcache.frameworks._paddle.isolation import static_mode

    def compute():
        seen.append((paddle.in_dynamic_mode(), paddle.static.default_main_program()))
        seen.append((paddle.ones([2]) * 2).sum().item())

    seen, program = [], paddle.static.default_main_program()
    with static_mode():
        thread = threading.Thread(target=compute)
        thread.start()
        thread.join()
    assert seen == [(True, program), 4.0]


def test_static_mode_is_left_to_paddle():
    jitted = jit(lambda: paddle.ones([2]) + 1)
    assert jitted().tolist() == [2, 2]
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            assert isinstance(jitted(), paddle.pir.Value)
    finally:
        paddle.disable_static()
    assert stats(jitted).hits == 0


def check_sizes(op, signature, rng):
    """How many other sizes the inferred formulas cover. They must be right for each."""

    def arguments(size):
        return [argument(kind, rng, (size, 4)) for kind in signature]

    def symbol(name, tensor):
        return Symbol(name, dataclasses.replace(meta_of(tensor), shape=(rows, 4)))

    rows, covered = SymbolicSize.variable("s0", 4), 0
    symbols = [
        symbol(f"a{n}", arg) if isinstance(arg, paddle.Tensor) else arg
        for n, arg in enumerate(arguments(4))
    ]
    try:
        inference = CAPTURE.run_inference(Call(CAPTURE, op, tuple(symbols), {}, {}))
    except CannotCaptureError:
        return 0
    for size in () if inference.is_query else (2, 3, 7, 12):
        at = functools.partial(evaluate, values={"s0": size})
        if all(RELATIONS[test](at(left), at(right)) for left, test, right in inference.conditions):
            try:
                real = op(*arguments(size))
            except Exception:  # the statement raises the same
                continue
            for meta, tensor in zip(leaves(inference.result), leaves(real), strict=True):
                if isinstance(meta, MetaInfo):
                    assert list(map(at, meta.shape)) == tensor.shape, (op, signature, size)
                    covered += 1
    return covered


@pytest.mark.filterwarnings("ignore")
def test_symbolic_sizes_equal_those_of_real_results():
    choices, rng = random.Random(1), np.random.default_rng(1)
    signatures = [("float32",), ("float32", "float32"), ("float32", 1), ("float32", [1, 0])]
    assert sum(check_sizes(op, choices.choice(signatures), rng) for op in operators()) > 500


def test_new_parameters_are_made_for_real():
    jitted = jit(lambda: paddle.create_parameter([2], "float32") * 2)
    assert jitted().shape == [2]
    assert stats(jitted).breaks
    assert not paddle.static.default_startup_program().global_block().ops
