"""Displacements of a plane truss by the direct stiffness method."""

import numpy as np


def kernel(nodes, elems, F, EA):
    ndof = 2 * np.size(nodes, 0)
    K = np.zeros([ndof, ndof])
    for e in range(np.size(elems, 0)):
        n1, n2 = elems[e, :]
        d = nodes[n2, :] - nodes[n1, :]
        L = np.sqrt(d[0] ** 2 + d[1] ** 2)
        T = np.hstack((-d, d)) / L
        dofs = [2 * n1, 2 * n1 + 1, 2 * n2, 2 * n2 + 1]
        K[np.ix_(dofs, dofs)] += EA / L * np.outer(T, T)
    free = np.setdiff1d(np.arange(ndof), [0, 1, 2, 3])
    U = np.zeros((ndof, 1))
    U[free] = np.linalg.solve(K[np.ix_(free, free)], F[free])
    return U.reshape(-1, 2), K @ U - F


def make_inputs(size, rng):
    n = {"tiny": 8, "large": 200}[size]
    nodes = np.array([[i // 2, i % 2] for i in range(n)], dtype=float)
    elems = np.array([[i, j] for i in range(n) for j in (i + 1, i + 2) if j < n])
    return nodes, elems, rng.normal(size=(2 * n, 1)), 1e6
