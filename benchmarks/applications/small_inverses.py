"""The inverses of many 3x3 matrices."""

import numpy as np


def kernel(matrices):
    return np.linalg.inv(matrices)


def make_inputs(size, rng):
    matrix_count = {"tiny": 37, "large": 300_000}[size]
    return (rng.standard_normal((matrix_count, 3, 3)),)
