"""Posterior state probabilities of a hidden Markov model, in log space."""

import numpy as np
from scipy import special


def kernel(log_pi, log_A, means, obs):
    T, K = len(obs), len(log_pi)
    log_B = -0.5 * (obs[:, None] - means) ** 2 - 0.5 * np.log(2 * np.pi)
    alpha = np.full((T, K), -np.inf)
    beta = np.zeros((T, K))
    alpha[0] = log_pi + log_B[0]
    for t in range(1, T):
        alpha[t] = special.logsumexp(alpha[t - 1][:, None] + log_A, axis=0) + log_B[t]
    for t in reversed(range(T - 1)):
        beta[t] = special.logsumexp(log_A + log_B[t + 1] + beta[t + 1], axis=1)
    loglik = special.logsumexp(alpha[-1])
    return np.exp(alpha + beta - loglik), loglik


def make_inputs(size, rng):
    T, K = {"tiny": (15, 3), "large": (3000, 8)}[size]
    A = rng.dirichlet(np.ones(K), K)
    return np.log(np.full(K, 1 / K)), np.log(A), np.arange(K, dtype=float), rng.normal(1, 2, T)
