"""Iteration to convergence, often on only the items that still move."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.uniform(0, 2 * np.pi, 100000), rng.uniform(0, 0.9, 100000)))
def kepler(mean_anomaly, eccentricity):
    anomaly = np.full_like(mean_anomaly, np.pi)
    active = np.ones(len(anomaly), dtype=bool)
    while active.any():
        e, guess = eccentricity[active], anomaly[active]
        step = (guess - e * np.sin(guess) - mean_anomaly[active]) / (1 - e * np.cos(guess))
        anomaly[active] = guess - step
        active[active] = np.abs(step) > 1e-10
    return anomaly


@kernel(lambda rng: (rng.uniform(1, 100, 40000),))
def bisection(target):
    low, high = np.zeros_like(target), np.full_like(target, 5.0)
    while np.max(high - low) > 1e-12:
        middle = (low + high) / 2
        above = middle * np.exp(middle) > target
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


@kernel(lambda rng: (np.cov(rng.normal(size=(600, 900))), rng.random(600)))
def conjugate_gradient(a, b):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    squared = residual @ residual
    while np.sqrt(squared) > 1e-10:
        image = a @ direction
        step = squared / (direction @ image)
        x += step * direction
        residual -= step * image
        previous, squared = squared, residual @ residual
        direction = residual + squared / previous * direction
    return x


@kernel(lambda rng: (rng.random((5000, 4)), 10, 12))
def k_means(points, k, rounds):
    centres = points[:k].copy()
    for _ in range(rounds):
        nearest = np.argmin(((points[:, None] - centres) ** 2).sum(axis=-1), axis=1)
        for cluster in range(k):
            centres[cluster] = points[nearest == cluster].mean(axis=0)
    return centres
