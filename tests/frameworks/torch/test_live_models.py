"""Changes to a torch model that has been hitting for a while."""

import copy

import pytest

from tests.frameworks.live_models import check_changes, check_races, swapped, undone_by

torch = pytest.importorskip("torch")
nn = torch.nn


def model_and_changes():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.frozen = 2, nn.Parameter(torch.ones(4), requires_grad=False)
            self.base = torch.ones(2, 4)
            self.register_buffer("row", self.base[0])
            self.register_buffer("many", torch.ones(1, 1, 1, 1, 1, 4))

        def forward(self, x):
            return x * self.gain * self.frozen + self.row + self.many.sum()

    blocks = [nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(), Scale()) for _ in "abc"]
    model = nn.Sequential(*blocks).eval()

    def on_parameter(change):
        return lambda choices: change(choices.choice(list(model.parameters())))

    def on_block(change):
        return lambda choices: change(choices.choice(blocks))

    def new_data(make):
        return on_parameter(lambda p: swapped(p, "data", make(p.data)))

    def twice(action, *args):
        action(*args)
        return undone_by(lambda: action(*args))

    def freed(p):
        size = p.untyped_storage().nbytes()
        p.untyped_storage().resize_(0)
        return undone_by(lambda: p.untyped_storage().resize_(size))

    def hooked(register):
        return undone_by(register(lambda *args: None).remove)

    def with_history(tensor):
        tensor.add_(torch.ones(1, requires_grad=True))
        return undone_by(tensor.detach_)

    def reloaded(**options):
        model.load_state_dict(copy.deepcopy(model.state_dict()), **options)
        return undone_by(lambda: None)

    def swap_with(make):
        return on_parameter(lambda p: twice(torch.utils.swap_tensors, p, make(p)))

    return model, [
        new_data(torch.clone),
        new_data(lambda data: data.double()),
        new_data(lambda data: data[1:]),
        new_data(lambda data: data.repeat_interleave(2, -1)[..., ::2]),
        new_data(lambda data: data._neg_view()),
        swap_with(lambda p: nn.Parameter(p.data.clone(), p.requires_grad)),
        swap_with(lambda p: nn.Parameter(p.data.to("meta"))),
        swap_with(lambda p: p.data.clone()),
        on_parameter(lambda p: swapped(p, "requires_grad", not p.requires_grad)),
        on_parameter(freed),
        on_block(lambda block: twice(block[0].weight.data.t_)),
        on_block(lambda block: twice(block[3].many.transpose_, 0, 5)),
        on_block(lambda block: with_history(block[3].many)),
        on_block(lambda block: swapped(block[3].base, "requires_grad", True)),
        on_block(lambda block: undone_by(block.to(torch.float64).float)),
        on_block(lambda block: undone_by(block.train().eval)),
        on_block(lambda block: swapped(block, "0", nn.Linear(4, 4))),
        on_block(lambda block: swapped(block, "0", nn.Linear(4, 4, bias=False))),
        on_block(lambda block: swapped(block[0], "__class__", nn.Identity)),
        on_block(lambda block: swapped(block[3], "gain", 3)),
        on_block(lambda block: hooked(block[1].register_forward_hook)),
        on_block(lambda block: hooked(block.register_forward_pre_hook)),
        lambda _: hooked(nn.modules.module.register_module_forward_hook),
        lambda _: swapped(Scale, "forward", lambda self, x: x),
        lambda _: swapped(Scale.forward, "__code__", (lambda self, x: x).__code__),
        lambda _: reloaded(),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_get_the_verdict_of_the_full_checks(seed):
    model, changes = model_and_changes()
    check_changes(model, torch.ones(2, 4), changes, seed)


def test_changes_from_a_racing_thread():
    model, changes = model_and_changes()
    check_races(model, torch.ones(2, 4), changes)
