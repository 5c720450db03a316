"""Convolutions and filters."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.random((8, 32, 32, 3), np.float32), rng.random((3, 3, 3, 16), np.float32)))
def convolution(images, weights):
    size = weights.shape[0]
    batch, height, width, _ = images.shape
    output = np.empty((batch, height - size + 1, width - size + 1, weights.shape[3]), np.float32)
    for i in range(output.shape[1]):
        for j in range(output.shape[2]):
            patch = images[:, i : i + size, j : j + size, :, np.newaxis]
            output[:, i, j] = np.sum(patch * weights, axis=(1, 2, 3))
    return np.maximum(output, 0)


@kernel(lambda rng: (rng.random((64, 64)), rng.random((5, 5))))
def blur_by_hand(image, weights):
    height, width = image.shape
    reach = len(weights) // 2
    output = np.zeros_like(image)
    for i in range(reach, height - reach):
        for j in range(reach, width - reach):
            total = 0.0
            for di in range(-reach, reach + 1):
                for dj in range(-reach, reach + 1):
                    total += weights[di + reach, dj + reach] * image[i + di, j + dj]
            output[i, j] = total
    return output


@kernel(lambda rng: (rng.integers(256, size=(900, 900), dtype=np.uint8), 200))
def sobel_edges(image, threshold):
    p = np.pad(image.astype(np.float32), 1, mode="edge")
    across = p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:] - p[:-2, :-2] - 2 * p[1:-1, :-2] - p[2:, :-2]
    down = p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:] - p[:-2, :-2] - 2 * p[:-2, 1:-1] - p[:-2, 2:]
    strength = np.sqrt(across**2 + down**2)
    return np.where(strength > threshold, strength, 0), np.arctan2(down, across)
