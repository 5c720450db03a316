"""Metas and aliases are those of the real results, however the operands lie in memory."""

import pytest

from guardcache import jit, stats
from tests.frameworks.checked_metas import checking_backend

torch = pytest.importorskip("torch")
LAST = torch.channels_last
FLATTEN = torch.nn.Flatten()
OPERATORS = [
    lambda w: w.contiguous(),
    lambda w: w.contiguous(memory_format=LAST),
    lambda w: (w.to(memory_format=LAST), w.float(memory_format=LAST), w.cpu(memory_format=LAST)),
    lambda w: (w.to(memory_format=torch.contiguous_format), w.clone(memory_format=LAST)),
    lambda w: (w.reshape(-1), w.flatten(2), w.ravel(), FLATTEN(w)),
    lambda w: (w.float().contiguous(), w.to(w.device).contiguous()),
    lambda w: (w.permute(0, 2, 3, 1).contiguous(), w.mT.reshape(-1), w[0].flatten()),
    lambda w: [part.contiguous() for part in w.chunk(2)],
    lambda w: (torch.dropout(w, 0.5, False), w.conj(), w.expand_as(w), w + 1),
]


def layouts():
    dense, thin = torch.rand(2, 3, 4, 4), torch.rand(2, 3, 1, 1)
    yield from (dense, dense.contiguous(memory_format=LAST), dense.mT)
    yield from (
        dense.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
        dense[:1].expand_as(dense),
    )
    yield from (torch.rand(2, 3, 4, 8)[..., ::2], thin, thin.clone(memory_format=LAST))


def facts_of(tensor):
    return type(tensor), tuple(tensor.shape), tensor.dtype, tensor.requires_grad


@pytest.mark.parametrize("function", OPERATORS)
@pytest.mark.parametrize(
    ("mode", "make"),
    [
        (torch.enable_grad, torch.nn.Parameter),
        (torch.inference_mode, torch.nn.Parameter),
        (torch.no_grad, lambda x: x.detach().requires_grad_()),
    ],
)
def test_metas_and_aliases_are_true(function, mode, make):
    wrong, operands = [], list(map(make, layouts()))
    backend = checking_backend(facts_of, torch._C._is_alias_of, wrong)
    wrapper = jit(function, backend=backend, fullgraph=True, dynamic=False)
    with mode():
        for operand in operands * 2:
            torch.testing.assert_close(wrapper(operand), function(operand), rtol=0, atol=0)
    assert wrong == []
    assert stats(wrapper).hits >= len(operands)


def test_the_class_of_a_result_follows_the_layout():
    def is_parameter(w):
        return isinstance(w.contiguous(), torch.nn.Parameter), type(
            w.contiguous(memory_format=LAST)
        )

    wrapper = jit(is_parameter)
    for w in [*map(torch.nn.Parameter, layouts())] * 2:
        assert wrapper(w) == is_parameter(w)
    assert stats(wrapper).graphs > 0


def test_strides_that_change_in_place_are_read_anew():
    def function(w):
        w.t_()
        return type(w.contiguous())

    wrapper, w = jit(function), torch.nn.Parameter(torch.ones(3, 3), requires_grad=False)
    assert [wrapper(w), wrapper(w)] == [torch.Tensor, torch.nn.Parameter]
    assert stats(wrapper).breaks > 0
