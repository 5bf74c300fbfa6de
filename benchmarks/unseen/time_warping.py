"""Dynamic time warping distance from one query series to each series in a library."""

import numpy as np

FAMILY = "solver"
STYLE = "loops"


def kernel(query, library):
    n = len(query)
    n_series, m = library.shape
    distances = np.empty(n_series)
    for s in range(n_series):
        cost = np.full((n + 1, m + 1), np.inf)
        cost[0, 0] = 0.0
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                gap = query[i - 1] - library[s, j - 1]
                best = min(cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1])
                cost[i, j] = gap * gap + best
        distances[s] = np.sqrt(cost[n, m])
    return distances


def inputs(size, rng):
    n_series, n, m = {
        "tiny": (5, 13, 17),
        "small": (420, 45, 90),
        "large": (450, 210, 250),
    }[size]
    query = np.cumsum(rng.standard_normal(n)) / np.sqrt(n)
    library = np.cumsum(rng.standard_normal((n_series, m)), axis=1) / np.sqrt(m)
    return query, library
