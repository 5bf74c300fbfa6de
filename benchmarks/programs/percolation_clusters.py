"""Cluster sizes on a lattice by flood fill, in the style that Numba accepts."""

import numpy as np
from numba import njit


@njit(cache=True)
def fill(grid, labels, i0, j0, label):
    stack = [(i0, j0)]
    labels[i0, j0] = label
    size = 0
    while len(stack) > 0:
        i, j = stack.pop()
        size += 1
        for di, dj in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            a, b = i + di, j + dj
            if 0 <= a < grid.shape[0] and 0 <= b < grid.shape[1] and grid[a, b] and labels[a, b] == 0:
                labels[a, b] = label
                stack.append((a, b))
    return size


def kernel(grid):
    labels = np.zeros(grid.shape, dtype=np.int32)
    count = largest = 0
    for i, j in np.ndindex(grid.shape):
        if grid[i, j] and not labels[i, j]:
            count += 1
            largest = max(largest, fill(grid, labels, i, j, count))
    return labels, count, largest


def make_inputs(size, rng):
    n = {"tiny": 12, "large": 700}[size]
    return (rng.random((n, n)) < 0.55,)
