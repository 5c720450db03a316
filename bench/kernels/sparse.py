"""Products with sparse matrices, and walks over sparse graphs."""

import numpy as np

from ._registry import kernel


def compressed_rows(rng, n, per_row):
    """The row starts, columns and values of a random square matrix."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 2 * per_row, size=n))])
    return starts, rng.integers(n, size=starts[-1]), rng.random(starts[-1])


@kernel(lambda rng: (*compressed_rows(rng, 10000, 20), rng.random(10000)))
def sparse_by_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        first, last = starts[row], starts[row + 1]
        y[row] = values[first:last] @ x[columns[first:last]]
    return y


@kernel(lambda rng: (*compressed_rows(rng, 6000, 10), rng.random(6000)))
def sparse_transposed(starts, columns, values, x):
    y = np.zeros_like(x)
    for row in range(len(x)):
        for k in range(starts[row], starts[row + 1]):
            y[columns[k]] += values[k] * x[row]
    return y


@kernel(lambda rng: (*rng.integers(20000, size=(2, 200000)), 20000))
def page_rank(sources, targets, n, damping=0.85):
    degree = np.maximum(np.bincount(sources, minlength=n), 1)
    rank = np.full(n, 1 / n)
    for _ in range(100):
        flow = np.bincount(targets, weights=(rank / degree)[sources], minlength=n)
        new = (1 - damping) / n + damping * flow
        if np.abs(new - rank).sum() < 1e-12:
            break
        rank = new
    return rank


@kernel(lambda rng: (*compressed_rows(rng, 12000, 8)[:2], 0))
def breadth_first(starts, neighbours, source):
    n = len(starts) - 1
    depth, queue = np.full(n, -1), np.empty(n, dtype=np.int64)
    depth[source], queue[0] = 0, source
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for other in neighbours[starts[node] : starts[node + 1]]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue[tail] = other
                tail += 1
    return depth
