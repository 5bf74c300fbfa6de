"""A bootstrap confidence interval for a correlation."""

import numpy as np


def kernel(x, y, n_boot, seed):
    rng = np.random.default_rng(seed)
    n = len(x)
    stats = []
    for b in range(n_boot):
        idx = rng.choice(n, size=n, replace=True)
        stats.append(np.corrcoef(x[idx], y[idx])[0, 1])
    stats = np.sort(stats)
    lo, hi = stats[int(0.025 * n_boot)], stats[int(0.975 * n_boot)]
    print("95% CI:", round(lo, 3), round(hi, 3))
    return lo, hi


def make_inputs(size, rng):
    n, n_boot = {"tiny": (20, 40), "large": (1000, 5000)}[size]
    x = rng.normal(size=n)
    return x, 0.5 * x + rng.normal(size=n), n_boot, 0
