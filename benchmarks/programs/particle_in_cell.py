"""Cloud-in-cell deposition and a phase-space histogram for a two-stream instability."""

import numpy as np


def kernel(x, v, L, dt, nt, ng=16):
    dx = L / ng
    x, v = x.copy(), v.copy()
    for it in range(nt):
        cell = np.floor(x / dx).astype(np.int32)
        frac = x / dx - cell
        rho = np.zeros(ng)
        np.add.at(rho, cell % ng, 1 - frac)
        np.add.at(rho, (cell + 1) % ng, frac)
        rho = 1 - rho * ng / x.size
        E = np.cumsum(rho) * dx
        E -= E.mean()
        v -= dt * np.interp(x, (np.arange(ng) + 0.5) * dx, E, period=L)
        x = np.mod(x + v * dt, L)
    phase_space, _, _ = np.histogram2d(x, v, bins=(ng, 8), range=[[0, L], [-4, 4]])
    return phase_space, 0.5 * np.sum(v**2)


def make_inputs(size, rng):
    n, nt = {"tiny": (60, 3), "large": (200_000, 30)}[size]
    return rng.uniform(0, 12.0, n), rng.choice([-1.0, 1.0], n) + rng.normal(0, 0.1, n), 12.0, 0.1, nt
