"""Forces and distances between all pairs of particles."""

import numpy as np

from ._registry import kernel


@kernel(lambda rng: (rng.random((250, 3)), np.zeros((250, 3)), rng.random(250), 10))
def n_body(position, velocity, mass, steps, dt=0.001):
    for _ in range(steps):
        offset = position[np.newaxis] - position[:, np.newaxis]
        inverse_cube = (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
        velocity = velocity + dt * np.einsum("ijk,ij,j->ik", offset, inverse_cube, mass)
        position = position + dt * velocity
    return position, velocity


@kernel(lambda rng: (rng.uniform(0, 6, (120, 3)), 2.5))
def lennard_jones(position, cutoff):
    force, energy = np.zeros_like(position), 0.0
    for i in range(len(position)):
        for j in range(i):
            offset = position[i] - position[j]
            squared = np.dot(offset, offset)
            if squared < cutoff**2:
                sixth = 1 / squared**3
                energy += 4 * sixth * (sixth - 1)
                push = 24 * sixth * (2 * sixth - 1) / squared * offset
                force[i] += push
                force[j] -= push
    return force, energy


@kernel(lambda rng: (*rng.random((3, 220)), rng.normal(size=220)))
def coulomb_energy(x, y, z, charge):
    energy = 0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            dx, dy, dz = x[i] - x[j], y[i] - y[j], z[i] - z[j]
            energy += charge[i] * charge[j] / (dx * dx + dy * dy + dz * dz) ** 0.5
    return energy


@kernel(lambda rng: (rng.uniform(-1.5, 1.5, 800), rng.uniform(-3, 3, 800)))
def great_circles(latitude, longitude, radius=6371.0):
    north, east = latitude[:, None] - latitude, longitude[:, None] - longitude
    scale = np.cos(latitude)[:, None] * np.cos(latitude)
    haversine = np.sin(north / 2) ** 2 + scale * np.sin(east / 2) ** 2
    return 2 * radius * np.arcsin(np.sqrt(haversine))
