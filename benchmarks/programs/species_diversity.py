"""Diversity indices of sites, and the Bray-Curtis dissimilarities between them."""

import numpy as np
from scipy.special import gammaln, xlogy


def log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def kernel(abundance, depth):
    totals = abundance.sum(axis=1)
    p = abundance / totals[:, np.newaxis]
    shannon = -xlogy(p, p).sum(axis=1)
    simpson = 1 - np.square(p).sum(axis=1)
    others = totals[:, None] - abundance
    rarefied = np.sum(1 - np.exp(log_choose(others, depth) - log_choose(totals, depth)[:, None]), axis=1)
    shared = np.minimum(abundance[:, None, :], abundance[None, :, :]).sum(-1)
    bray_curtis = 1 - 2 * shared / np.add.outer(totals, totals)
    return shannon, simpson, rarefied, bray_curtis


def make_inputs(size, rng):
    shape = {"tiny": (6, 15), "large": (300, 400)}[size]
    return rng.poisson(4.0, shape), 10
