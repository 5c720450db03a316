"""Scientific kernels in the usual styles: speed when warm, and the cost of a first call."""

import copy
import statistics
import time

import numpy as np
import pytest

import guardcache
from guardcache._ops import inference
from tests.conftest import assert_same

RNG = np.random.default_rng(0)
KERNELS = {}


def kernel(*args):
    """Register a kernel with its arguments. Those that it updates stay bounded over many runs."""

    def register(function):
        KERNELS[function.__name__] = function, args
        return function

    return register


def positive_definite(n):
    a = RNG.random((n, n))
    return a @ a.T + n * np.eye(n)


@kernel(RNG.random((150, 150)), RNG.random((150, 150)), 20)
def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@kernel(RNG.random(2000), np.zeros(1999), 100)
def wave(electric, magnetic, steps):
    for _ in range(steps):
        magnetic += 0.5 * (electric[1:] - electric[:-1])
        electric[1:-1] += 0.5 * (magnetic[1:] - magnetic[:-1])


@kernel(RNG.random((40, 40)), 3)
def gauss_seidel(a, sweeps):
    rows, columns = a.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4


@kernel(positive_definite(80))
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - np.dot(lower[i, :j], lower[j, :j])) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - np.dot(lower[i, :i], lower[i, :i]))
    return lower


@kernel(positive_definite(80))
def lu(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.tril(a, -1) + np.eye(len(a)), np.triu(a)


@kernel(RNG.random((100, 3)), np.zeros((100, 3)), RNG.random(100), 5)
def n_body(position, velocity, mass, steps, dt=0.01):
    for _ in range(steps):
        offset = position[np.newaxis] - position[:, np.newaxis]
        inverse_cube = (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
        velocity = velocity + dt * np.einsum("ijk,ij,j->ik", offset, inverse_cube, mass)
        position = position + dt * velocity
    return position, velocity


@kernel(RNG.random((4, 16, 16, 3), np.float32), RNG.random((3, 3, 3, 8), np.float32))
def convolution(images, weights):
    size = weights.shape[0]
    batch, height, width, _ = images.shape
    output = np.empty((batch, height - size + 1, width - size + 1, weights.shape[3]), np.float32)
    for i in range(output.shape[1]):
        for j in range(output.shape[2]):
            patch = images[:, i : i + size, j : j + size, :, np.newaxis]
            output[:, i, j] = np.sum(patch * weights, axis=(1, 2, 3))
    return np.maximum(output, 0)


@kernel(positive_definite(300), RNG.random(300))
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


@kernel(100, 30)
def mandelbrot(n, limit):
    y, x = np.ogrid[-1.2 : 1.2 : n * 1j, -2 : 0.6 : n * 1j]
    c = x + 1j * y
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for iteration in range(limit):
        inside = np.abs(z) < 2
        counts[inside] = iteration
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


@kernel(np.sin(np.linspace(0, 2 * np.pi, 512, endpoint=False)), 40)
def spectral_burgers(u, steps, dt=1e-4):
    k = np.fft.rfftfreq(len(u), 1 / len(u))
    spectrum = np.fft.rfft(u)
    for _ in range(steps):
        flux = np.fft.rfft(np.fft.irfft(spectrum) ** 2 / 2)
        spectrum = (spectrum - dt * 1j * k * flux) / (1 + dt * 0.1 * k**2)
    return np.fft.irfft(spectrum)


@kernel(RNG.random((100, 100)))
def floyd_warshall(distance):
    distance = distance.copy()
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, np.add.outer(distance[:, k], distance[k]))
    return distance


@kernel(RNG.random((1000, 4)), 5, 5)
def k_means(points, k, rounds):
    centres = points[:k].copy()
    for _ in range(rounds):
        nearest = np.argmin(((points[:, None] - centres) ** 2).sum(axis=-1), axis=1)
        for cluster in range(k):
            centres[cluster] = points[nearest == cluster].mean(axis=0)
    return centres


@kernel(RNG.normal(size=(2000, 40)))
def principal_components(data):
    standard = (data - data.mean(axis=0)) / data.std(axis=0)
    variances, directions = np.linalg.eigh(np.cov(standard, rowvar=False))
    return variances, np.histogram(standard @ directions[:, -1], 20)


@pytest.mark.parametrize("name", KERNELS)
def test_warm_speed(name, race, report):
    function, args = KERNELS[name]
    jitted = guardcache.jit(function)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    for _ in range(3):  # loops with breaks settle once their counters are dynamic
        assert_same((jitted(*ours), ours), (function(*theirs), theirs))
    names = {"jitted": jitted, "function": function, "args": ours}
    times = race(names, jit="jitted(*args)", plain="function(*args)")
    stats = guardcache.stats(jitted)
    how = "plain" if stats.fallbacks else "with breaks" if stats.breaks else "whole"
    report(f"speed of {name} ({how})", times["plain"] / times["jit"], "at least 0.9", times)


def first_call_seconds(function, args):
    jitted, args = guardcache.jit(function), copy.deepcopy(args)
    start = time.perf_counter()
    jitted(*args)
    return time.perf_counter() - start


def test_first_calls(benchmark, report):
    guardcache.jit(lambda x: x + 1)(np.ones(1))  # imports the executor, once for the process

    def run():
        seconds = {}
        for name, (function, args) in KERNELS.items():
            inference._cache.clear()  # or the other benchmarks have inferred every meta
            seconds[name] = first_call_seconds(function, args)
        return seconds

    seconds = benchmark.pedantic(run, rounds=1)
    median = statistics.median(seconds.values())
    report("median first call, in units of 30 ms", median / 0.030, "at most 1", seconds)
