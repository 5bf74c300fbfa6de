"""The best split of a regression tree, from histograms of the gradients."""

from collections import namedtuple

import numpy as np

Split = namedtuple("Split", "feature threshold gain")
N_BINS = 16


def kernel(X, grad, reg_lambda):
    best = None
    for f in range(X.shape[1]):
        edges = np.quantile(X[:, f], np.linspace(0, 1, N_BINS + 1)[1:-1])
        bins = np.searchsorted(edges, X[:, f])
        G = np.bincount(bins, weights=grad, minlength=N_BINS).cumsum()
        H = np.bincount(bins, minlength=N_BINS).cumsum()
        gain = G[:-1] ** 2 / (H[:-1] + reg_lambda) + (G[-1] - G[:-1]) ** 2 / (H[-1] - H[:-1] + reg_lambda)
        i = gain.argmax()
        if best is None or gain[i] > best.gain:
            best = Split(f, edges[i], gain[i])
    return best.feature, best.threshold, best.gain


def make_inputs(size, rng):
    n, d = {"tiny": (80, 3), "large": (200_000, 20)}[size]
    X = rng.normal(size=(n, d))
    return X, np.sign(X[:, 1] - 0.3) + rng.normal(size=n), 1.0
