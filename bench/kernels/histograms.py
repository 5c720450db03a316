"""Histograms, and other statistics of samples."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.normal(size=50000), 64, -3.0, 3.0))
def histogram_by_hand(samples, bins, low, high):
    counts = np.zeros(bins, dtype=np.int64)
    for sample in samples:
        if sample < low or sample >= high:
            continue
        counts[int((sample - low) / (high - low) * bins)] += 1
    return counts


@kernel(lambda rng: (rng.random((700, 700)), 100))
def radial_profile(image, bins):
    y, x = np.indices(image.shape)
    radius = np.hypot(x - image.shape[1] / 2, y - image.shape[0] / 2)
    totals, _ = np.histogram(radius, bins, weights=image)
    counts, _ = np.histogram(radius, bins)
    return totals / counts


@kernel(lambda rng: (rng.random((700, 3)), 1.0, 50))
def pair_distribution(position, box, bins):
    counts = np.zeros(bins)
    for i in range(len(position) - 1):
        offset = position[i + 1 :] - position[i]
        offset -= box * np.round(offset / box)
        distance = np.sqrt((offset**2).sum(axis=1))
        shells = (distance[distance < box / 2] * 2 * bins / box).astype(np.int64)
        np.add.at(counts, shells, 2)
    return counts / len(position)


@kernel(lambda rng: (rng.normal(size=(20000, 60)),))
def principal_components(data):
    standard = (data - data.mean(axis=0)) / data.std(axis=0)
    variances, directions = np.linalg.eigh(np.cov(standard, rowvar=False))
    return variances, np.histogram(np.abs(standard @ directions[:, -1]), 20)
