"""Stencils in time loops."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.random((250, 250)), rng.random((250, 250)), 60))
def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@kernel(lambda rng: (rng.random(4000), np.zeros(3999), 2000))
def wave(electric, magnetic, steps):
    for _ in range(steps):
        magnetic += 0.5 * (electric[1:] - electric[:-1])
        electric[1:-1] += 0.5 * (magnetic[1:] - magnetic[:-1])


@kernel(lambda rng: (rng.random((70, 70)), 10))
def gauss_seidel(a, sweeps):
    rows, columns = a.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4


@kernel(lambda rng: (rng.random((48, 48, 48)), 0.1, 25))
def heat_3d(u, alpha, steps):
    for _ in range(steps):
        old = u.copy()
        centre = old[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] = centre + alpha * (
            (old[2:, 1:-1, 1:-1] - 2 * centre + old[:-2, 1:-1, 1:-1])
            + (old[1:-1, 2:, 1:-1] - 2 * centre + old[1:-1, :-2, 1:-1])
            + (old[1:-1, 1:-1, 2:] - 2 * centre + old[1:-1, 1:-1, :-2])
        )
        u[0], u[-1] = u[1], u[-2]
    return u


def periodic_laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


@kernel(lambda rng: (1 - rng.random((128, 128)) / 2, rng.random((128, 128)) / 4, 80))
def gray_scott(u, v, steps, feed=0.035, kill=0.06):
    for _ in range(steps):
        reaction = u * v**2
        u += 0.16 * periodic_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * periodic_laplacian(v) + reaction - (feed + kill) * v
    return u, v
