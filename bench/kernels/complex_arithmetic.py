"""Complex arithmetic, on arrays and on scalars."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (300, 60))
def mandelbrot(n, limit):
    y, x = np.ogrid[-1.2 : 1.2 : n * 1j, -2 : 0.6 : n * 1j]
    c = x + 1j * y
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for iteration in range(limit):
        inside = np.abs(z) < 2
        counts[inside] = iteration
        z[inside] = z[inside] ** 2 + c[inside]
    return counts


@kernel(lambda rng: (np.linspace(-1.5, 1.5, 100), -0.4 + 0.6j, 60))
def julia(axis, c, limit):
    counts = np.zeros((len(axis), len(axis)), dtype=np.int32)
    for i, y in enumerate(axis):
        for j, x in enumerate(axis):
            z, n = complex(x, y), 0
            while n < limit and z.real**2 + z.imag**2 < 4:
                z = z * z + c
                n += 1
            counts[i, j] = n
    return counts


@kernel(lambda rng: (np.sin(np.linspace(0, 2 * np.pi, 2048, endpoint=False)), 400))
def spectral_burgers(u, steps, dt=1e-4):
    k = np.fft.rfftfreq(len(u), 1 / len(u))
    spectrum = np.fft.rfft(u)
    for _ in range(steps):
        flux = np.fft.rfft(np.fft.irfft(spectrum) ** 2 / 2)
        spectrum = (spectrum - dt * 1j * k * flux) / (1 + dt * 0.1 * k**2)
    return np.fft.irfft(spectrum)


@kernel(lambda rng: (rng.normal(size=2**17) + 1j * rng.normal(size=2**17), 17))
def radix_2_fft(x, levels):
    spectrum = x.reshape(1, -1)
    for level in range(levels):
        size, half = 2**level, spectrum.shape[1] // 2
        twiddle = np.exp(-1j * np.pi * np.arange(size) / size)[:, None]
        even, odd = spectrum[:, :half], twiddle * spectrum[:, half:]
        spectrum = np.vstack((even + odd, even - odd))
    return spectrum.ravel()
