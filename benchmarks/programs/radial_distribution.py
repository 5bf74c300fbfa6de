"""g(r) of particles in a periodic box."""

import numpy as np


def kernel(pos, box, nbins):
    N = pos.shape[0]
    i, j = np.triu_indices(N, k=1)
    d = pos[i] - pos[j]
    d -= box * np.rint(d / box)  # minimum image
    r = np.linalg.norm(d, axis=1)
    hist, edges = np.histogram(r, bins=nbins, range=(0, box / 2))
    centers = 0.5 * (edges[1:] + edges[:-1])
    shell = 4.0 / 3.0 * np.pi * np.diff(edges**3)
    rho = N / box**3
    return centers, 2 * hist / (N * rho * shell)


def make_inputs(size, rng):
    N = {"tiny": 30, "large": 2000}[size]
    return rng.uniform(0, 10, (N, 3)), 10.0, 50
