"""Cloud-in-cell deposition of particle charges onto a periodic 2-D mesh, added to rho."""

import numpy as np

FAMILY = "irregular"
STYLE = "loops"


def kernel(pos, charge, cell, rho):
    nx, ny = rho.shape
    for p in range(pos.shape[0]):
        sx = pos[p, 0] / cell
        sy = pos[p, 1] / cell
        i = int(sx)
        j = int(sy)
        fx = sx - i
        fy = sy - j
        i1 = (i + 1) % nx
        j1 = (j + 1) % ny
        q = charge[p] / cell**2
        rho[i, j] += q * (1.0 - fx) * (1.0 - fy)
        rho[i, j1] += q * (1.0 - fx) * fy
        rho[i1, j] += q * fx * (1.0 - fy)
        rho[i1, j1] += q * fx * fy


def inputs(size, rng):
    n, nx, ny = {
        "tiny": (150, 9, 11),
        "small": (21_000, 60, 75),
        "large": (3_300_000, 300, 380),
    }[size]
    cell = 0.25
    pos = rng.random((n, 2)) * (cell * np.array([nx, ny]))
    charge = rng.uniform(0.5, 1.5, n)
    return pos, charge, cell, np.zeros((nx, ny))
