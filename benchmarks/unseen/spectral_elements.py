"""Stiffness operator of hexahedral spectral elements, applied by sum factorisation."""

import numpy as np

FAMILY = "contraction"
STYLE = "arrays"


def kernel(D, G, u):
    # Derivatives along the three reference directions, scaled by the metric terms.
    ur = G[0] * np.einsum("il,eljk->eijk", D, u)
    us = G[1] * np.einsum("jl,eilk->eijk", D, u)
    ut = G[2] * np.einsum("kl,eijl->eijk", D, u)

    Au = np.einsum("li,eljk->eijk", D, ur)
    Au += np.einsum("lj,eilk->eijk", D, us)
    Au += np.einsum("lk,eijl->eijk", D, ut)
    return Au


def inputs(size, rng):
    n_elem, p = {"tiny": (3, 5), "small": (45, 7), "large": (4700, 9)}[size]
    D = rng.standard_normal((p, p)) / np.sqrt(p)
    D -= D.mean(axis=1, keepdims=True)
    G = rng.uniform(0.5, 1.5, (3, n_elem, p, p, p))
    u = rng.standard_normal((n_elem, p, p, p))
    return D, G, u
