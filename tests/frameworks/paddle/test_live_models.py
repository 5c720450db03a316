"""Changes to a Paddle model that has been hitting for a while."""

import pytest

from tests.frameworks.live_models import check_changes, check_races, swapped, undone_by

paddle = pytest.importorskip("paddle")
nn = paddle.nn


def share(tensor, other):
    tensor.get_tensor()._share_data_with(other.get_tensor())


def model_and_changes():
    blocks = [nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout()) for _ in "abc"]
    model = nn.Sequential(*blocks)
    model.eval()

    def on_parameter(change):
        return lambda choices: change(choices.choice(model.parameters()))

    def on_block(change):
        return lambda choices: change(choices.choice(blocks))

    def replaced(change):
        def replace(p):
            old = p.detach().clone()
            change(p)
            return undone_by(lambda: share(p, old))

        return on_parameter(replace)

    def sharing(make):
        return replaced(lambda p: share(p, make(p.detach())))

    def in_training(block):
        block.train()
        return undone_by(block.eval)

    return model, [
        sharing(paddle.clone),
        sharing(lambda data: data.astype("float64")),
        sharing(lambda data: data[1:]),
        sharing(lambda data: paddle.concat([data, data], -1)[..., ::2]),
        replaced(lambda p: p.get_tensor()._clear()),
        replaced(lambda p: p.set_value(p.numpy() + 1)),
        on_parameter(lambda p: swapped(p, "stop_gradient", True)),
        on_block(in_training),
        on_block(lambda block: swapped(block, "0", nn.Linear(4, 4))),
        on_block(lambda block: swapped(block, "0", nn.Linear(4, 4, bias_attr=False))),
        on_block(lambda block: undone_by(block[1].register_forward_post_hook(print).remove)),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_get_the_verdict_of_the_full_checks(seed):
    model, changes = model_and_changes()
    check_changes(model, paddle.ones([2, 4]), changes, seed)


def test_changes_from_a_racing_thread():
    model, changes = model_and_changes()
    check_races(model, paddle.ones([2, 4]), changes)


def test_the_fields_are_found_in_any_mode():
    from guardcache.frameworks._paddle.fields import locate_fields

    fields = locate_fields()
    assert fields is not None
    for mode in (paddle.no_grad(), paddle.amp.auto_cast(), paddle.LazyGuard()):
        with mode:
            assert locate_fields() == fields
