"""Band structure and density of states of a chain with several sites per cell."""

import numpy as np


def hamiltonian(k, onsite, t):
    n = len(onsite)
    H = np.diag(onsite).astype(complex)
    H += -t * (np.eye(n, k=1) + np.eye(n, k=-1))
    H[0, -1] += -t * np.exp(-1j * k)
    H[-1, 0] += -t * np.exp(1j * k)
    return H


def kernel(onsite, ks, t):
    bands = np.array([np.linalg.eigvalsh(hamiltonian(k, onsite, t)) for k in ks])
    dos, _ = np.histogram(bands.ravel(), bins=np.linspace(-4, 4, 41), density=True)
    gap = bands[:, 1].min() - bands[:, 0].max()
    return bands, dos, gap


def make_inputs(size, rng):
    n, nk = {"tiny": (4, 9), "large": (12, 4000)}[size]
    return rng.uniform(-1, 1, n), np.linspace(-np.pi, np.pi, nk), 1.0
