"""k-mer counts and the GC content in windows of an encoded DNA sequence."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

K = 4
WINDOW = 20


def kernel(seq):
    # A=0, C=1, G=2, T=3
    codes = sliding_window_view(seq, K) @ (4 ** np.arange(K)[::-1])
    counts = np.bincount(codes, minlength=4**K)
    freq = counts[counts > 0] / counts.sum()
    entropy = -(freq * np.log2(freq)).sum()
    is_gc = np.isin(seq, [1, 2])
    gc = np.convolve(is_gc, np.ones(WINDOW) / WINDOW, mode="valid")
    return counts, entropy, gc


def make_inputs(size, rng):
    n = {"tiny": 200, "large": 3_000_000}[size]
    return (rng.integers(0, 4, n).astype(np.uint8),)
