"""Programs of torch and Paddle, saved with their weights and loaded again."""

import contextvars
import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, LoadError, SaveError, jit, stats

VERSION_2 = Path(__file__).with_name("version-2.zip")  # never write it again
VERSION_2_OF_PADDLE = VERSION_2.with_stem("version-2-paddle")  # nor this one


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def paddle():
    module = pytest.importorskip("paddle")
    module.seed(0)
    return module


@pytest.fixture(params=["torch", "paddle"])
def framework(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.zip"


def reloaded(fast, path, **options):
    guardcache.save({"f": fast}, path)
    return guardcache.load(path, **options).function("f")


def document_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("program.json"))


def rewrite(source, path, document):
    with zipfile.ZipFile(source) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"program.json": json.dumps(document)}).items():
            archive.writestr(name, content)


def convolutions(framework):
    nn, is_torch = framework.nn, framework.__name__ == "torch"
    convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if is_torch else (nn.Conv2D, nn.BatchNorm2D)
    return nn.Sequential(convolution(2, 3, 3), norm(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2))


def test_a_model_comes_back_with_its_weights_and_guards(framework, path):
    model, x = convolutions(framework).eval(), framework.rand([3, 2, 4, 4])
    fast = jit(model, fullgraph=True)
    fast(x), fast(x[:2])
    loaded, more = reloaded(fast, path), framework.rand([7, 2, 4, 4])
    assert loaded(x).tolist() == model(x).tolist()
    assert loaded(more).tolist() == model(more).tolist()
    assert (stats(loaded).hits, document_of(path)["version"]) == (2, 2)
    with pytest.raises(CacheMissError, match="dtype"):
        loaded(x.to(framework.float64))
    with pytest.raises(CacheMissError, match="shape"):
        loaded(framework.rand([3, 2, 5, 4]))
    with pytest.raises(CacheMissError, match="type"):
        loaded(x.numpy())


def test_the_grad_mode_of_an_entry_is_kept(framework, path):
    model, x = framework.nn.Linear(3, 2), framework.ones([2, 3])
    fast = jit(model, fullgraph=True)
    with framework.no_grad():
        expected = fast(x).tolist()
    loaded = reloaded(fast, path)
    with pytest.raises(CacheMissError, match=r"grad.*expected False, got True"):
        loaded(x)
    with framework.no_grad():
        assert loaded(x).tolist() == expected


def test_gradients_flow_through_a_loaded_program(framework, path):
    model, x = framework.nn.Linear(3, 2), framework.ones([2, 3])
    x.requires_grad = True
    fast = jit(model, fullgraph=True)
    fast(x).sum().backward()
    once = x.grad.clone()
    reloaded(fast, path)(x).sum().backward()
    assert x.grad.tolist() == (2 * once).tolist()


def test_buffers_that_training_updates_go_on_from_where_they_were(framework, path):
    model, x = convolutions(framework), framework.rand([3, 2, 4, 4])
    statistics = model[1].running_mean if framework.__name__ == "torch" else model[1]._mean
    step, read = jit(model, fullgraph=True), jit(lambda: statistics * 1)
    step(x), read()
    guardcache.save({"step": step, "read": read}, path)
    layer, before = guardcache.load(path), statistics.tolist()
    layer.function("step")(x)
    assert statistics.tolist() == before
    model(x)
    assert layer.function("read")().tolist() == statistics.tolist() != before


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "bool", "int8", "complex64"])
def test_dtypes_are_kept(framework, dtype, path):
    weights = (framework.rand([2, 3]) * 9).to(getattr(framework, dtype))
    empty, scalar = weights[:0].clone(), weights[0, 0].clone()
    fast = jit(lambda: (weights.clone(), empty.clone(), scalar.clone()), fullgraph=True)
    fast()
    for got, expected in zip(reloaded(fast, path)(), (weights, empty, scalar), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tolist() == expected.tolist()


def test_a_block_without_gradients_ends_even_on_an_error(framework, path):
    table = framework.rand([3, 2])

    @jit(fullgraph=True)
    def f(index):
        with framework.no_grad():
            return framework.nn.functional.embedding(index, table) * 2

    index = framework.ones([2], dtype=framework.int64)
    expected = f(index).tolist()
    loaded = reloaded(f, path)
    assert loaded(index).tolist() == expected
    with pytest.raises((IndexError, ValueError)):
        loaded(index * 9)
    assert framework.is_grad_enabled()


def test_a_function_that_no_grad_decorates(framework, path):
    model, x = framework.nn.Linear(2, 2), framework.ones([3, 2])
    fast = jit(framework.no_grad()(lambda x, gain: model(x) * gain))
    expected = fast(x, gain=2)
    result = reloaded(fast, path)(x, gain=2)
    assert (result.tolist(), result.requires_grad) == (expected.tolist(), False)
    assert framework.is_grad_enabled()


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer(framework, kind, path):
    model, x = getattr(framework.nn, kind)(3, 4, 2, dropout=0.5).eval(), framework.rand([2, 5, 3])
    fast = jit(lambda x: model(x)[0])
    fast(x)
    assert reloaded(fast, path)(x + 1).tolist() == model(x + 1)[0].tolist()


@pytest.mark.parametrize("ask", [lambda x: x.is_contiguous(), lambda x: x.stride(0)])
def test_what_a_program_asked_about_a_layout_is_guarded(framework, ask, path):
    fast, x = jit(lambda x: x * 2 + ask(x)), framework.ones([4, 4])
    fast(x[:, :2])
    loaded = reloaded(fast, path)
    assert loaded(x[:, 2:]).tolist() == [[2 + ask(x[:, 2:])] * 2] * 4
    with pytest.raises(CacheMissError):
        loaded(framework.ones([4, 2]))


def test_paddles_resnet(paddle, path):
    model, x = paddle.vision.models.resnet18(num_classes=0).eval(), paddle.rand([1, 3, 8, 8])
    model.layer2 = model.layer3 = model.layer4 = paddle.nn.Identity()  # they would only take time
    fast = jit(model)
    fast(x)
    assert reloaded(fast, path)(x + 1).tolist() == model(x + 1).tolist()


def test_arrays_and_tensors_in_one_program(framework, path):
    convert = framework.from_numpy if framework.__name__ == "torch" else framework.to_tensor
    weights, shift = framework.rand([3]), np.arange(3, dtype="float32")
    fast = jit(lambda a: (convert(a + shift) * weights).numpy().sum(), fullgraph=True)
    expected = fast(shift)
    assert reloaded(fast, path)(shift) == expected


def test_autocast_is_kept(framework, path):
    is_torch = framework.__name__ == "torch"
    model, x = framework.nn.Linear(3, 2), framework.ones([2, 3])
    fast = jit(model, fullgraph=True)

    def autocast():
        return framework.autocast("cpu") if is_torch else framework.amp.auto_cast(dtype="bfloat16")

    with autocast():
        expected = fast(x)
    loaded = reloaded(fast, path)
    with autocast():
        assert (loaded(x).dtype, loaded(x).tolist()) == (expected.dtype, expected.tolist())
    if is_torch:  # Paddle has no autocast on every CPU
        with pytest.raises(CacheMissError, match="autocast"):
            loaded(x)
        with pytest.raises(LoadError, match=r"uses autocast .* cannot run on 'meta'"):
            guardcache.load(path, device="meta")


def test_an_autocast_block_of_torch(torch, path):
    model, x = torch.nn.Linear(3, 2), torch.ones(2, 3)

    @jit(fullgraph=True)
    def f(x):
        with torch.autocast("cpu"):
            return model(x), x.shape

    expected, _ = f(x)
    result, shape = reloaded(f, path)(x)
    assert (result.dtype, torch.equal(result, expected)) == (torch.bfloat16, True)
    assert (type(shape), shape, torch.is_autocast_enabled("cpu")) == (torch.Size, (2, 3), False)


def test_tied_weights_and_views_share_their_memory_in_torch(torch, path):
    whole = torch.zeros(500, 4)
    tied, column = whole, whole.T[1]

    @jit(fullgraph=True)
    def f():
        column.add_(1)
        return whole.sum(0) + tied[0], column

    f()
    total, view = reloaded(f, path)()
    assert (total.tolist(), view.stride(), view.storage_offset()) == ([0, 1002, 0, 0], (4,), 1)
    assert document_of(path)["arrays"] == ["uint8"]


def test_the_layout_of_a_torch_argument_is_guarded(torch, path):
    fast, x = jit(lambda x: x * 1, fullgraph=True), torch.rand(4, 4)
    fast(x.T), fast(x[::2, ::2])
    loaded = reloaded(fast, path)
    assert torch.equal(loaded(x.T), x.T)
    assert torch.equal(loaded(x[::2, ::2]), x[::2, ::2])
    with pytest.raises(CacheMissError, match="layout"):
        loaded(x)


def test_load_places_torch_weights_arguments_and_new_tensors(torch, path):
    model = torch.nn.Linear(3, 2)

    @jit(fullgraph=True)
    def f(x):
        made = torch.ones(2), torch.ones(2, device=x.device), torch.ones(2, device="cpu")
        return model(x).to("cpu", torch.float64), *made

    f(torch.ones(3))
    loaded = reloaded(f, path, device="meta")
    assert {each.device.type for each in loaded(torch.ones(3, device="meta"))} == {"meta"}
    with pytest.raises(CacheMissError, match="expected meta, got cpu"):
        loaded(torch.ones(3))


def test_a_device_that_is_not_there_is_named(framework, path):
    fast = jit(lambda x: x + 1)
    fast(framework.ones([2]))
    with pytest.raises(LoadError, match="cannot use device 'abacus'") as caught:
        reloaded(fast, path, device="abacus")
    assert str(caught.value).isprintable()


def test_a_context_variable_that_is_reset_is_left_out(torch, path):
    current = contextvars.ContextVar("current")

    def f(x, resets):
        token = current.set({id(x): 1})
        y = x + len(current.get())
        if resets:
            current.reset(token)
        return y

    fast, x = jit(f, fullgraph=True), torch.ones(1)
    fast(x, True)
    assert reloaded(fast, path)(x, True).tolist() == [2]
    fast(x, False)
    with pytest.raises(SaveError):
        reloaded(fast, path)


def test_a_flag_that_is_put_back_is_left_out(path):
    state, x = type("State", (), {})(), np.ones(2)

    def function(x, done):
        state.busy = True
        y = x * (2 if state.busy else 3)
        state.busy = not done
        return y

    fast = jit(function)
    fast(x, True)
    assert reloaded(fast, path)(x, True).tolist() == [2, 2]
    fast(x, False)
    with pytest.raises(SaveError, match="side effect"):
        reloaded(fast, path)


def test_a_program_without_tensors_stays_version_1(torch, path):
    fast = jit(lambda x: x + 1)
    fast(np.ones(2))
    guardcache.save({"f": fast}, path)
    assert document_of(path)["version"] == 1


def test_torch_programs_that_are_refused(torch, path):
    model, x, log, array = torch.nn.Linear(3, 3), torch.ones(3), [], np.zeros(3, "float32")
    shared = torch.from_numpy(array)

    class Twice(torch.autograd.Function):
        forward = backward = staticmethod(lambda context, x: x * 2)

    cases = {
        "runs Python code": jit(lambda x: Twice.apply(model(x))),
        "layer that was not opened": jit(model, backend=guardcache.backends.eager.compile_graph),
        "side effect": jit(lambda x: log.append(model(x))),
        "graph break": jit(lambda x: x + 1 if model(x).sum() > 0 else None),
        "tensor is written to and shares memory": jit(lambda x: (shared.add_(x), array + 1)),
    }
    for reason, fast in cases.items():
        fast(x)
        with pytest.raises(SaveError, match=reason):
            guardcache.save({"f": fast}, path)
    fast = jit(lambda layer, x: layer(x))
    fast(model, x)
    with pytest.raises(SaveError, match=r"checks its arguments for `.*layer"):
        guardcache.save({"f": fast}, path)
    assert not path.exists()


def test_operators_of_torch_ops(torch, path):
    @torch.library.custom_op("guardcache_saved::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    triple.register_fake(torch.empty_like)
    fast, x = jit(lambda x: torch.ops.aten.add.Tensor(triple(x), x), fullgraph=True), torch.ones(2)
    fast(x)
    assert reloaded(fast, path)(x).tolist() == [4, 4]


def test_torch_logits_of_transformers_load_where_that_cannot_be_imported(torch, path):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 8, "vocab_size": 16, "n_positions": 16}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    logits, tokens = jit(lambda ids: model(ids).logits), [[1, 5, 2]]
    expected = logits(torch.tensor(tokens)).tolist()
    guardcache.save({"logits": logits}, path)
    program = (
        "import sys; sys.modules['transformers'] = None; import guardcache, torch;"
        f"print(guardcache.load(sys.argv[1]).function('logits')(torch.tensor({tokens})).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert json.loads(printed) == expected


def test_version_2_still_runs_in_torch(torch):
    f = guardcache.load(VERSION_2).function("f")
    result, calls = f(torch.ones(5, 2))
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [[3, 6, 9]] * 5)
    assert (calls.item(), f(torch.ones(2, 2))[1].item()) == (2, 3)


def test_version_2_still_runs_in_paddle(paddle):
    f = guardcache.load(VERSION_2_OF_PADDLE).function("f")
    scaled, states = f(paddle.ones([5, 2]))
    np.testing.assert_allclose(scaled.numpy(), [[3, 6, 9]] * 5, rtol=1e-4)
    np.testing.assert_allclose(states.numpy(), np.full((5, 1, 1), np.tanh(1.5)), rtol=1e-5)
    assert (scaled.stop_gradient, paddle.is_grad_enabled()) == (True, True)


@pytest.mark.parametrize(
    "name",
    [
        *("torch.load", "torch.from_file", "torch.ops.aten.from_file", "torch.Tensor.set_"),
        *("torch.Tensor.register_hook", "torch.Tensor.untyped_storage", "torch.ops.prim.Print"),
        *("torch._C._cuda_init", "torch.os.system", "torch.ops.aten.add.__call__", "os.system"),
    ],
)
def test_a_file_can_name_only_listed_torch_operators(torch, name, path):
    document = document_of(VERSION_2)
    document["functions"][0]["entries"][0]["statements"][0]["op"] = name
    rewrite(VERSION_2, path, document)
    with pytest.raises(LoadError, match=f"operator '{name[:12]}.* is unknown"):
        guardcache.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offset": 10**6}, "beyond its memory"),
        ({"shape": [2**40, 3]}, "beyond its memory"),
        ({"strides": [-1, 1]}, "cannot have shape"),
        ({"memory": 9}, "no array 9"),
        ({"dtype": "torch.strided"}, "no tensor of type"),
        ({"type": "jax.Array"}, "no framework"),
    ],
)
def test_a_damaged_torch_tensor_is_refused(torch, change, cause, path):
    document = document_of(VERSION_2)
    next(each for each in document["tensors"] if len(each["shape"]) == 2).update(change)
    rewrite(VERSION_2, path, document)
    with pytest.raises(LoadError, match=cause):
        guardcache.load(path)


def test_an_edited_torch_document_is_loaded_or_refused_in_one_line(torch, path):
    def places_in(data):
        for key in list(data) if type(data) is dict else range(len(data)):
            yield data, key
            if type(data[key]) in (dict, list):
                yield from places_in(data[key])

    chance, refusals = random.Random(0), []
    junk = [None, True, -1, 0, 10**30, 0.5, "", "\x1b", "torch.qint8", [], {}, {"tensor": 0}]
    for _ in range(80):
        document = document_of(VERSION_2)
        (holder, key), (other, other_key) = chance.sample(list(places_in(document)), 2)
        holder[key] = json.loads(json.dumps(chance.choice([other[other_key], *junk])))
        rewrite(VERSION_2, path, document)
        try:
            guardcache.load(path)
        except LoadError as error:
            refusals.append(str(error))
    assert 40 < len(refusals) < 80
    assert all(map(str.isprintable, refusals))
