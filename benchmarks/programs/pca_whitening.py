"""PCA by the SVD, keeping the components that explain 90% of the variance."""

import numpy as np


def kernel(X):
    X = X - X.mean(axis=0)
    U, S, Vt = np.linalg.svd(X, full_matrices=False)
    variance = S**2 / (X.shape[0] - 1)
    ratio = variance / variance.sum()
    n_components = int(np.searchsorted(np.cumsum(ratio), 0.9) + 1)
    components = Vt[:n_components]
    reconstruction = X @ components.T @ components
    error = np.linalg.norm(X - reconstruction, "fro") / np.linalg.norm(X, "fro")
    return ratio, n_components, error


def make_inputs(size, rng):
    n, d = {"tiny": (25, 6), "large": (20000, 100)}[size]
    return (rng.normal(size=(n, d)) * np.geomspace(1, 0.05, d),)
