"""Dynamic programming, mostly over scalars."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.integers(4, size=170), rng.integers(4, size=180)))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@kernel(lambda rng: (rng.integers(1, 40, size=80), rng.random(80), 700))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for item, weight in enumerate(weights):
        for room in range(capacity, weight - 1, -1):
            candidate = best[room - weight] + values[item]
            if candidate > best[room]:
                best[room] = candidate
    return best[capacity]


@kernel(lambda rng: (rng.normal(size=600), rng.normal(size=600), 25))
def time_warping(x, y, window):
    n, m = len(x), len(y)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - window), min(m, i + window) + 1):
            step = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(x[i - 1] - y[j - 1]) + step
    return cost[n, m]


@kernel(lambda rng: (-rng.random((32, 32)), -rng.random((32, 8)), rng.integers(8, size=2500)))
def viterbi(log_transition, log_emission, observed):
    steps = len(observed)
    came_from = np.zeros((steps, len(log_transition)), dtype=np.int64)
    score = log_emission[:, observed[0]]
    for t in range(1, steps):
        candidates = score[:, None] + log_transition
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_emission[:, observed[t]]
    path = np.empty(steps, dtype=np.int64)
    path[-1] = score.argmax()
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


@kernel(lambda rng: (rng.random((220, 220)),))
def floyd_warshall(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, np.add.outer(distance[:, k], distance[k]))
    return distance
