"""Weighted Gini coefficient, decile shares and a progressive tax."""

import numpy as np

BRACKETS = np.array([0, 10_000, 40_000, 90_000])
RATES = np.array([0.0, 0.15, 0.3, 0.45])


def gini(x, w):
    idx = x.argsort()
    x, w = x[idx], w[idx]
    pop = np.insert(np.cumsum(w) / w.sum(), 0, 0)
    lorenz = np.insert(np.cumsum(x * w) / np.dot(x, w), 0, 0)
    shares = np.diff(np.interp(np.arange(11) / 10, pop, lorenz))
    return 1 - 2 * np.trapezoid(lorenz, pop), shares


def kernel(income, weight):
    widths = np.append(np.diff(BRACKETS), np.inf)
    tax = np.clip(income[:, None] - BRACKETS, 0, widths) @ RATES
    before, _ = gini(income, weight)
    after, shares = gini(income - tax, weight)
    return before, after, shares, np.average(tax / income, weights=weight)


def make_inputs(size, rng):
    n = {"tiny": 50, "large": 1_000_000}[size]
    return rng.lognormal(10.3, 0.8, n), rng.uniform(0.5, 2, n)
