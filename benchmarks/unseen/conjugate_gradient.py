"""A fixed number of Jacobi-preconditioned conjugate gradient steps for (c - Laplacian) x = b."""

import numpy as np

FAMILY = "solver"
STYLE = "arrays"


def apply_operator(diagonal, v):
    """Five-point operator with zero values outside the grid."""
    out = diagonal * v
    out[1:, :] -= v[:-1, :]
    out[:-1, :] -= v[1:, :]
    out[:, 1:] -= v[:, :-1]
    out[:, :-1] -= v[:, 1:]
    return out


def kernel(c, b, n_iter):
    diagonal = 4.0 + c
    x = np.zeros_like(b)
    r = b.copy()
    p = r / diagonal
    rz = np.sum(r * p)
    for _ in range(n_iter):
        Ap = apply_operator(diagonal, p)
        alpha = rz / np.sum(p * Ap)
        x += alpha * p
        r -= alpha * Ap
        z = r / diagonal
        rz_new = np.sum(r * z)
        p = z + (rz_new / rz) * p
        rz = rz_new
    return x, np.sqrt(np.sum(r * r))


def inputs(size, rng):
    shape, n_iter = {
        "tiny": ((13, 18), 5),
        "small": ((125, 155), 15),
        "large": ((690, 830), 25),
    }[size]
    return rng.uniform(0.02, 0.2, shape), rng.standard_normal(shape), n_iter
