"""Level-set front moving along its normal at a given speed, with Godunov upwinding."""

import math

import numpy as np

FAMILY = "stencil"
STYLE = "loops"


def kernel(phi, speed, dx, dt, nt):
    nx, ny, nz = phi.shape
    old = phi.copy()
    new = phi.copy()
    for _ in range(nt):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    p = old[i, j, k]
                    # The speed is positive, so information comes from the lower neighbour.
                    gx = max(p - min(old[i - 1, j, k], old[i + 1, j, k]), 0.0)
                    gy = max(p - min(old[i, j - 1, k], old[i, j + 1, k]), 0.0)
                    gz = max(p - min(old[i, j, k - 1], old[i, j, k + 1]), 0.0)
                    slope = math.sqrt(gx * gx + gy * gy + gz * gz) / dx
                    new[i, j, k] = p - dt * speed[i, j, k] * slope
        old, new = new, old
    return old


def inputs(size, rng):
    shape, nt = {
        "tiny": ((9, 10, 13), 3),
        "small": ((27, 31, 38), 9),
        "large": ((115, 125, 145), 11),
    }[size]
    dx = 1.0 / max(shape)
    x, y, z = np.meshgrid(*[dx * (np.arange(n) - 0.47 * n) for n in shape], indexing="ij")
    phi = np.sqrt(x**2 + y**2 + z**2) - 0.2
    speed = rng.uniform(0.5, 1.5, shape)
    return phi, speed, dx, 0.3 * dx, nt
