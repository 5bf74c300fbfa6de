"""Edit: the percentiles are an array."""

import math

import numba
import numpy as np


@numba.njit
def kernel(generator, path_count, step_count, volatility, barrier):
    payoffs = np.zeros(path_count)
    scale = volatility / math.sqrt(step_count)
    for path in range(path_count):
        price = 100.0 + generator.uniform(-1.0, 1.0)
        for _ in range(step_count):
            price *= math.exp(scale * generator.standard_normal() - 0.5 * scale * scale)
            if price > barrier:
                break
        else:
            payoffs[path] = max(price - 100.0, 0.0)
    return payoffs.mean(), np.percentile(payoffs, np.array([50, 90, 99]))
