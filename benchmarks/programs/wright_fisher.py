"""Allele frequencies under drift and selection."""

import numpy as np


def kernel(p0, N, s, generations):
    np.random.seed(42)
    p = p0.copy()
    heterozygosity = np.zeros(generations)
    for g in range(generations):
        w_bar = p * (1 + s) + (1 - p)
        p = np.random.binomial(2 * N, p * (1 + s) / w_bar) / (2 * N)
        heterozygosity[g] = np.mean(2 * p * (1 - p))
    fixed = np.sum(p == 1)
    lost = np.sum(p == 0)
    print(f"fixed: {fixed}, lost: {lost}, mean frequency: {p.mean():.3f}")
    return p, heterozygosity


def make_inputs(size, rng):
    loci, generations = {"tiny": (12, 10), "large": (5000, 400)}[size]
    return rng.uniform(0.05, 0.5, loci), 100, 0.01, generations
