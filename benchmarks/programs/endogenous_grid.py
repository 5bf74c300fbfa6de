"""A household's savings problem, by the endogenous grid method."""

from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    β: float
    γ: float
    R: float
    Π: np.ndarray
    y: np.ndarray
    grid: np.ndarray


def kernel(model, tol=1e-6, max_iter=500):
    β, γ, R, Π, y, grid = model
    c = R * grid[None, :] + y[:, None]
    for it in range(max_iter):
        c_endo = (β * R * Π @ c ** (-γ)) ** (-1 / γ)
        a_endo = (c_endo + grid - y[:, None]) / R
        c_new = np.empty_like(c)
        for z in range(len(y)):
            a_next = np.interp(grid, a_endo[z], grid)
            c_new[z] = R * grid + y[z] - a_next
        error = np.max(np.abs(c_new - c))
        c = c_new
        if error < tol:
            break
    else:
        print("Failed to converge!")
    return c, it


def make_inputs(size, rng):
    n = {"tiny": 12, "large": 20000}[size]
    Π = np.array([[0.8, 0.2], [0.1, 0.9]])
    return (Model(0.94, 2.0, 1.02, Π, np.array([0.4, 1.0]), np.linspace(0, 16, n)),)
