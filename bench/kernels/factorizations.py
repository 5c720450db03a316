"""Triangular solvers and factorizations, with slices that depend on the index."""

import numpy as np

from ._registry import kernel, positive_definite


@kernel(lambda rng: (positive_definite(rng, 180),))
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


@kernel(lambda rng: (rng.normal(size=(280, 280)),))
def lu(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            order[k], order[pivot] = order[pivot], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order, np.tril(a, -1) + np.eye(n), np.triu(a)


@kernel(lambda rng: (np.triu(positive_definite(rng, 300)), rng.random((50, 300))))
def back_substitution(upper, right_sides):
    solutions = np.zeros_like(right_sides)
    for x, b in zip(solutions, right_sides):  # noqa: B905
        for i in reversed(range(len(b))):
            x[i] = (b[i] - upper[i, i + 1 :] @ x[i + 1 :]) / upper[i, i]
    return solutions


@kernel(lambda rng: (rng.normal(size=(200, 110)),))
def gram_schmidt(a):
    columns = a.shape[1]
    q, r = a.copy(), np.zeros((columns, columns))
    for k in range(columns):
        r[k, k] = np.linalg.norm(q[:, k])
        q[:, k] /= r[k, k]
        for j in range(k + 1, columns):
            r[k, j] = q[:, k] @ q[:, j]
            q[:, j] -= r[k, j] * q[:, k]
    return q, r


@kernel(lambda rng: (rng.random(20000), 4 + rng.random(20000), *rng.random((2, 20000))))
def tridiagonal(below, diagonal, above, b):
    n = len(b)
    for i in range(1, n):
        factor = below[i] / diagonal[i - 1]
        diagonal[i] -= factor * above[i - 1]
        b[i] -= factor * b[i - 1]
    x = np.empty(n)
    x[-1] = b[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (b[i] - above[i] * x[i + 1]) / diagonal[i]
    return x
