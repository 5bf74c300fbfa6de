"""Metropolis sampling of the 2D Ising model."""

import numpy as np


def sweep(spins, beta, rng):
    L = len(spins)
    for _ in range(L * L):
        i, j = rng.integers(0, L), rng.integers(0, L)
        nb = spins[(i + 1) % L, j] + spins[i - 1, j] + spins[i, (j + 1) % L] + spins[i, j - 1]
        dE = 2 * spins[i, j] * nb
        if dE <= 0 or rng.random() < np.exp(-beta * dE):
            spins[i, j] *= -1


def kernel(spins, beta, n_sweeps):
    rng = np.random.default_rng(1234)
    spins = spins.copy()
    mags = []
    for step in range(n_sweeps):
        sweep(spins, beta, rng)
        if step >= n_sweeps // 4:
            mags.append(abs(spins.mean()))
    return np.mean(mags), np.std(mags), spins


def make_inputs(size, rng):
    L, n_sweeps = {"tiny": (8, 8), "large": (64, 60)}[size]
    return rng.choice([-1, 1], size=(L, L)), 0.44, n_sweeps
