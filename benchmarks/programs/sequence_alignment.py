"""Needleman-Wunsch with a traceback."""

import numpy as np


def kernel(a, b, match=2, mismatch=-1, gap=-2):
    n, m = len(a), len(b)
    F = np.zeros((n + 1, m + 1), dtype=int)
    F[:, 0] = gap * np.arange(n + 1)
    F[0, :] = gap * np.arange(m + 1)
    move = np.zeros_like(F)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            options = [
                F[i - 1, j - 1] + (match if a[i - 1] == b[j - 1] else mismatch),
                F[i - 1, j] + gap,
                F[i, j - 1] + gap,
            ]
            F[i, j] = max(options)
            move[i, j] = np.argmax(options)
    i, j, identical = n, m, 0
    while i and j:
        if move[i, j] == 0:
            identical += int(a[i - 1] == b[j - 1])
            i, j = i - 1, j - 1
        elif move[i, j] == 1:
            i -= 1
        else:
            j -= 1
    return F[n, m], identical / max(n, m)


def make_inputs(size, rng):
    n = {"tiny": 14, "large": 400}[size]
    return rng.integers(0, 4, n), rng.integers(0, 4, n + 3)
