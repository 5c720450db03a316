"""Small neural networks."""

import numpy as np

from ._registry import kernel


def softmax(x):
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def weights(rng, *shapes):
    return [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in shapes]


@kernel(
    lambda rng: (
        rng.normal(size=(256, 20)),
        rng.integers(5, size=256),
        *weights(rng, (20, 32), (32, 5)),
        120,
    )
)
def train_perceptron(x, labels, first, second, epochs, rate=0.1):
    n = len(x)
    losses = np.empty(epochs)
    for epoch in range(epochs):
        hidden = np.maximum(x @ first, 0)
        error = softmax(hidden @ second)
        losses[epoch] = -np.log(error[np.arange(n), labels]).mean()
        error[np.arange(n), labels] -= 1
        back = (error @ second.T) * (hidden > 0)
        second -= rate / n * hidden.T @ error
        first -= rate / n * x.T @ back
    return losses


@kernel(lambda rng: (rng.normal(size=(1200, 16)), *weights(rng, (128, 16), (128, 32), (128,))))
def lstm(inputs, from_input, from_state, bias):
    n = from_state.shape[1]
    state, cell, outputs = np.zeros(n), np.zeros(n), np.empty((len(inputs), n))
    for t, x in enumerate(inputs):
        z = from_input @ x + from_state @ state + bias
        gates = 1 / (1 + np.exp(-z[: 3 * n]))
        cell = gates[:n] * cell + gates[n : 2 * n] * np.tanh(z[3 * n :])
        state = gates[2 * n :] * np.tanh(cell)
        outputs[t] = state
    return outputs


@kernel(lambda rng: tuple(rng.standard_normal((3, 32, 256, 32), np.float32)))
def attention(queries, keys, values):
    scores = queries @ keys.transpose(0, 2, 1) / queries.shape[-1] ** 0.5
    mixed = softmax(scores) @ values
    centred = mixed - mixed.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(centred.var(axis=-1, keepdims=True) + 1e-5)
