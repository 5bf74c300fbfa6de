"""Welch's t statistic per gene, with a Benjamini-Hochberg correction."""

import numpy as np
from scipy.special import erfc


def bh_adjust(p):
    order = np.argsort(p)
    ranked = p[order] * len(p) / np.arange(1, len(p) + 1)
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(ranked[::-1])[::-1]
    return adjusted.clip(max=1)


def kernel(counts, treated):
    cpm = counts / counts.sum(axis=0, keepdims=True) * 1e6
    expr = np.log2(cpm + 1)
    a, b = expr[:, treated], expr[:, ~treated]
    lfc = a.mean(1) - b.mean(1)
    se = np.sqrt(a.var(1, ddof=1) / a.shape[1] + b.var(1, ddof=1) / b.shape[1])
    p = erfc(np.abs(lfc / se) / np.sqrt(2))
    return lfc, bh_adjust(p)


def make_inputs(size, rng):
    genes, samples = {"tiny": (25, 8), "large": (30000, 96)}[size]
    return rng.negative_binomial(5, 0.02, (genes, samples)), np.arange(samples) % 2 == 0
