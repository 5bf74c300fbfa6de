"""Vorticity, divergence and the Okubo-Weiss parameter of a velocity field with a land mask."""

import numpy as np


def kernel(u, v, land, dx, dy):
    u = np.where(land, np.nan, u)
    v = np.where(land, np.nan, v)
    dudy, dudx = np.gradient(u, dy, dx)
    dvdy, dvdx = np.gradient(v, dy, dx)
    zeta = dvdx - dudy
    div = dudx + dvdy
    W = (dudx - dvdy) ** 2 + (dvdx + dudy) ** 2 - zeta**2
    eddies = W < -0.2 * np.nanstd(W)
    return {
        "zeta": zeta,
        "rms_div": np.sqrt(np.nanmean(div**2)),
        "eddy_fraction": eddies.sum() / np.count_nonzero(~np.isnan(W)),
    }


def make_inputs(size, rng):
    shape = {"tiny": (12, 15), "large": (1200, 1500)}[size]
    return rng.normal(size=shape), rng.normal(size=shape), rng.random(shape) < 0.03, 2.5, 2.0
