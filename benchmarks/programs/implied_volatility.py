"""Implied volatilities of call options by Newton's method."""

import numpy as np
from scipy.stats import norm


def black_scholes(S, K, T, r, sigma):
    d1 = (np.log(S / K) + (r + sigma**2 / 2) * T) / (sigma * np.sqrt(T))
    d2 = d1 - sigma * np.sqrt(T)
    price = S * norm.cdf(d1) - K * np.exp(-r * T) * norm.cdf(d2)
    return price, S * norm.pdf(d1) * np.sqrt(T)


def kernel(quotes, S, K, T, r):
    sigma = np.full_like(quotes, 0.3)
    for _ in range(20):
        price, vega = black_scholes(S, K, T, r, sigma)
        if np.allclose(price, quotes, rtol=0, atol=1e-9):
            break
        sigma -= (price - quotes) / vega
    return sigma


def make_inputs(size, rng):
    n = {"tiny": 10, "large": 300_000}[size]
    K, T = rng.uniform(90, 110, n), rng.uniform(0.5, 2, n)
    return black_scholes(100.0, K, T, 0.02, rng.uniform(0.15, 0.5, n))[0], 100.0, K, T, 0.02
