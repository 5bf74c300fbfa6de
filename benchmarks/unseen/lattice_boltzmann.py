"""D2Q9 lattice Boltzmann flow with BGK collisions on a periodic grid."""

import numpy as np

FAMILY = "stencil"
STYLE = "arrays"

CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
W = (4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36)


def equilibrium(q, rho, ux, uy):
    cu = CX[q] * ux + CY[q] * uy
    return W[q] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))


def kernel(f, omega, n_steps):
    for _ in range(n_steps):
        rho = f.sum(axis=0)
        ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho
        uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho
        for q in range(9):
            relaxed = f[q] + omega * (equilibrium(q, rho, ux, uy) - f[q])
            f[q] = np.roll(np.roll(relaxed, CX[q], axis=1), CY[q], axis=0)


def inputs(size, rng):
    ny, nx, n_steps = {
        "tiny": (11, 14, 3),
        "small": (70, 105, 8),
        "large": (420, 750, 12),
    }[size]
    y, x = np.meshgrid(
        2 * np.pi * np.arange(ny) / ny, 2 * np.pi * np.arange(nx) / nx, indexing="ij"
    )
    rho = 1 + 0.01 * rng.standard_normal((ny, nx))
    ux = 0.05 * np.cos(x) * np.sin(y)
    uy = -0.05 * np.sin(x) * np.cos(y)
    return np.stack([equilibrium(q, rho, ux, uy) for q in range(9)]), 1.2, n_steps
