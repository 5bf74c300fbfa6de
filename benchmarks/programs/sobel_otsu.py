"""Edges of an image, with Otsu's threshold."""

import numpy as np
from scipy import ndimage


def graythresh(I):
    counts, edges = np.histogram(I.flatten(), 32)
    p = counts / np.sum(counts)
    omega = np.cumsum(p)
    mu = np.cumsum(p * np.arange(1, 33))
    with np.errstate(divide="ignore", invalid="ignore"):
        sigma_b = (mu[-1] * omega - mu) ** 2 / (omega * (1 - omega))
    return edges[np.nanargmax(sigma_b[:-1]) + 1]


def kernel(I):
    I = np.double(I) / 255
    h = np.array([[1, 2, 1], [0, 0, 0], [-1, -2, -1]])
    G = np.hypot(ndimage.convolve(I, h), ndimage.convolve(I, h.T))
    return G > graythresh(G)


def make_inputs(size, rng):
    shape = {"tiny": (14, 17), "large": (1500, 2000)}[size]
    return (rng.integers(0, 256, shape, dtype=np.uint8),)
