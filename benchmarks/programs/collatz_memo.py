"""The longest Collatz chain below a limit, with a cache of known lengths."""

import numpy as np


def kernel(limit):
    known = {1: 1}
    for start in range(2, limit):
        path = []
        n = start
        while n not in known:
            path.append(n)
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        length = known[n]
        for value in reversed(path):
            length += 1
            known[value] = length
    lengths = np.array([known[i] for i in range(1, limit)])
    return int(lengths.argmax()) + 1, lengths.max()


def make_inputs(size, rng):
    return ({"tiny": 50, "large": 300_000}[size],)
