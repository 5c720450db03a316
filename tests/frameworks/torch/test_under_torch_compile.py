"""`torch.compile` around a decorated function does not trace guardcache."""

from pathlib import Path

import pytest

import guardcache
from guardcache import jit, specialize, stats

torch = pytest.importorskip("torch")


def with_a_break(x):
    y = x + 1
    return y * 2 if y.sum() > 0 else y


@pytest.mark.parametrize(
    "decorate", [jit, specialize(lambda request: request.function)], ids=["jit", "specialize"]
)
def test_dynamo_sees_none_of_our_frames(decorate, monkeypatch):
    from torch._dynamo.convert_frame import ConvertFrame

    seen, convert = [], ConvertFrame.__call__

    def record(self, frame, *args, **kwargs):
        seen.append(Path(frame.f_code.co_filename))
        return convert(self, frame, *args, **kwargs)

    monkeypatch.setattr(ConvertFrame, "__call__", record)
    torch.compiler.reset()
    f = decorate(with_a_break)
    compiled = torch.compile(lambda x: f(x) - 1, backend="eager")
    with guardcache.profile():
        for x in (torch.ones(2), torch.ones(2), torch.ones(2, dtype=torch.float64)):
            assert torch.equal(compiled(x), with_a_break(x) - 1)
    assert (stats(f).hits, stats(f).misses) == (1, 2)
    assert Path(__file__) in seen
    assert not [path for path in seen if Path(guardcache.__file__).parent in path.parents]


def test_a_slice_of_layers_is_captured_after_torch_compile_has_changed_their_class():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    layers, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()), torch.ones(2)
    wrapper = jit(lambda x: layers[:1](x), fullgraph=True)
    for _ in range(2):
        assert torch.equal(wrapper(x), layers[0](x))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
