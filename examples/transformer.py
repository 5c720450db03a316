"""A small GPT-style transformer in ordinary NumPy. It knows nothing of guardcache."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Config:
    vocabulary: int = 100
    context: int = 32
    width: int = 32
    heads: int = 4
    layers: int = 2
    epsilon: float = 1e-5
    temperature: float = 1.0


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x: np.ndarray) -> np.ndarray:
    exponentials = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return exponentials / np.sum(exponentials, axis=-1, keepdims=True)


def random_matrix(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.standard_normal((rows, columns), dtype=np.float32) / math.sqrt(rows)


class Linear:
    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        self.weight = random_matrix(rng, inputs, outputs)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight + self.bias


class LayerNorm:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.gain = np.ones(config.width, np.float32)
        self.bias = np.zeros(config.width, np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        mean = np.mean(x, axis=-1, keepdims=True)
        variance = np.var(x, axis=-1, keepdims=True)
        return self.gain * (x - mean) / np.sqrt(variance + self.config.epsilon) + self.bias


class Attention:
    def __init__(self, rng: np.random.Generator, config: Config) -> None:
        self.config = config
        self.project_in = Linear(rng, config.width, 3 * config.width)
        self.project_out = Linear(rng, config.width, config.width)

    def split_heads(self, x: np.ndarray) -> np.ndarray:
        batch, tokens, _ = x.shape
        return x.reshape(batch, tokens, self.config.heads, -1).transpose(0, 2, 1, 3)

    def __call__(self, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        parts = np.split(self.project_in(x), 3, axis=-1)
        query, key, value = [self.split_heads(part) for part in parts]
        scores = query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1]) + mask
        mixed = softmax(scores) @ value
        return self.project_out(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class Block:
    def __init__(self, rng: np.random.Generator, config: Config) -> None:
        self.attention_norm = LayerNorm(config)
        self.attention = Attention(rng, config)
        self.mlp_norm = LayerNorm(config)
        self.expand = Linear(rng, config.width, 4 * config.width)
        self.contract = Linear(rng, 4 * config.width, config.width)

    def __call__(self, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        x = x + self.attention(self.attention_norm(x), mask)
        return x + self.contract(gelu(self.expand(self.mlp_norm(x))))


class Transformer:
    def __init__(self, config: Config, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.config = config
        self.embeddings = random_matrix(rng, config.vocabulary, config.width)
        self.positions = random_matrix(rng, config.context, config.width)
        self.causal_mask = np.triu(np.full((config.context,) * 2, -1e9, np.float32), 1)
        self.blocks = [Block(rng, config) for _ in range(config.layers)]
        self.norm = LayerNorm(config)

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """Give the probabilities of the next token, for tokens of shape (batch, length)."""
        length = tokens.shape[1]
        x = self.embeddings[tokens] + self.positions[:length]
        mask = self.causal_mask[:length, :length]
        for block in self.blocks:
            x = block(x, mask)
        return softmax(self.norm(x) @ self.embeddings.T / self.config.temperature)
