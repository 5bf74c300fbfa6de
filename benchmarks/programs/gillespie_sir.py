"""Stochastic SIR epidemics by Gillespie's direct method."""

import numpy as np


def simulate(params, rng):
    S, I, R = params["N"] - params["I0"], params["I0"], 0
    t, peak = 0.0, I
    while I > 0:
        infection = params["beta"] * S * I / params["N"]
        recovery = params["gamma"] * I
        total = infection + recovery
        t += rng.exponential(1 / total)
        if rng.uniform() < infection / total:
            S, I = S - 1, I + 1
        else:
            I, R = I - 1, R + 1
        peak = max(peak, I)
    return t, peak, R


def kernel(params, n_runs):
    rng = np.random.default_rng(params["seed"])
    results = np.array([simulate(params, rng) for _ in range(n_runs)])
    return results.mean(axis=0), np.percentile(results[:, 2], [5, 50, 95])


def make_inputs(size, rng):
    N, n_runs = {"tiny": (40, 5), "large": (2000, 100)}[size]
    return {"N": N, "I0": 3, "beta": 0.3, "gamma": 0.1, "seed": 7}, n_runs
