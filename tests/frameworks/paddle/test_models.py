"""Paddle's own models are captured whole, and give the same values and gradients."""

import copy

import numpy as np
import pytest

from guardcache import explain, jit, stats

paddle = pytest.importorskip("paddle")
nn, models = paddle.nn, paddle.vision.models

pytestmark = pytest.mark.filterwarnings("ignore:When training")
IMAGES, SEQUENCES = (2, 3, 16, 16), (2, 5, 8)


class Recurrent(nn.Layer):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)[0].tanh()


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.transformer = nn.Transformer(8, 2, 1, 1, 16)

    def forward(self, x):
        mask = self.transformer.generate_square_subsequent_mask(x.shape[1])
        return self.transformer(x, x, tgt_mask=mask)


class CallsKernels(nn.Layer):
    """These layers call their kernels without a public function."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2D(3, 3, 1), nn.BatchNorm(3, act="relu")
        self.distance = nn.MSELoss("none")

    def forward(self, x):
        return self.distance(self.norm(self.first(x)), x)


def mobilenet_v2():
    """One block of each kind: later ones repeat them at other widths."""
    model = models.mobilenet_v2(scale=0.25, num_classes=0)
    model.features = model.features[:5]
    return model


def mobilenet_v3():
    model = models.mobilenet_v3_small(scale=0.25, num_classes=0)
    model.blocks, model.lastconv = model.blocks[:5], nn.Identity()
    return model


def resnet():
    """The wide stages would only make the test slow."""
    model = models.resnet18(num_classes=0)
    model.layer3 = model.layer4 = nn.Identity()
    return model


MODELS = {
    "resnet": (resnet, IMAGES),
    "mobilenet v1": (lambda: models.mobilenet_v1(scale=0.125, num_classes=4), IMAGES),
    "mobilenet v2": (mobilenet_v2, IMAGES),
    "mobilenet v3": (mobilenet_v3, IMAGES),
    "kernels": (CallsKernels, IMAGES),
    "transformer": (Translator, SEQUENCES),
    "lstm": (lambda: Recurrent(nn.LSTM(8, 4, 2, dropout=0.5)), SEQUENCES),
    "gru": (lambda: Recurrent(nn.GRU(8, 4, direction="bidirect")), SEQUENCES),
    "cells": (lambda: Recurrent(nn.BiRNN(nn.LSTMCell(8, 4), nn.LSTMCell(8, 4))), (2, 3, 8)),
}


def loss_of(model, x):
    return (model(x) - 1).abs().mean()


def history(function, model, shape):
    """Two steps of training and two of inference, with all that they compute."""
    paddle.seed(0)
    optimizer, seen = paddle.optimizer.SGD(0.01, parameters=model.parameters()), []
    for _ in range(2):
        loss = function(model, paddle.randn(shape))
        loss.backward()
        seen += [loss, *(each.grad.clone() for each in model.parameters() if each.grad is not None)]
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    with paddle.no_grad():
        seen += [function(model, paddle.randn(shape)) for _ in range(2)]
    return [each.numpy() for each in (*seen, *model.state_dict().values())]


def compare(name, assert_equal, **options):
    make, shape = MODELS[name]
    paddle.seed(0)
    model, jitted = make(), jit(loss_of, fullgraph=True, **options)
    twin = copy.deepcopy(model)
    for pair in zip(history(jitted, model, shape), history(loss_of, twin, shape), strict=True):
        assert_equal(*pair)
    assert (stats(jitted).graphs, stats(jitted).hits) == (2, 2), explain(jitted)
    return str(explain(jitted))


@pytest.mark.parametrize("name", MODELS)
def test_the_default_backend_gives_the_same_bits(name):
    compare(name, np.testing.assert_array_equal)


@pytest.mark.parametrize("name", ["resnet", "kernels", "transformer"])
def test_a_model_is_one_static_program(name):
    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)

    report = compare(name, assert_close, backend="paddle_static")
    assert report.count("# compiled by paddle_static") == 2
    assert "not compiled" not in report
    assert "uncompiled" not in report


def test_one_entry_serves_every_image_size():
    model = resnet()
    model.eval()
    jitted = jit(model, fullgraph=True)
    for shape in (2, 3, 20, 20), (3, 3, 21, 24), (2, 3, 33, 18), (4, 3, 26, 27):
        x = paddle.randn(shape)
        np.testing.assert_array_equal(jitted(x).numpy(), model(x).numpy())
    assert stats(jitted).hits == 2
