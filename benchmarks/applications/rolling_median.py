"""The median of each window of 15 samples."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def kernel(samples):
    return np.median(sliding_window_view(samples, 15), axis=1)


def make_inputs(size, rng):
    return (rng.standard_normal({"tiny": 51, "large": 1_000_000}[size]),)
