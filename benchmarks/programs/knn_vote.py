"""k nearest neighbours by cosine similarity."""

import numpy as np


def normalize(x, eps=1e-12):
    return x / np.linalg.norm(x, axis=-1, keepdims=True).clip(min=eps)


def kernel(train, labels, queries, k=5):
    sims = normalize(queries) @ normalize(train).T
    top = np.argpartition(-sims, k, axis=1)[:, :k]
    votes = labels[top]
    predictions = np.array([np.bincount(row).argmax() for row in votes])
    confidence = np.take_along_axis(sims, top, axis=1).mean(axis=1)
    return predictions, confidence


def make_inputs(size, rng):
    n, q, d = {"tiny": (30, 7, 6), "large": (10000, 1000, 64)}[size]
    return rng.normal(size=(n, d)), rng.integers(0, 4, n), rng.normal(size=(q, d))
