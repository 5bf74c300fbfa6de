"""Static structure factor S(q) of a set of atoms, by direct summation over the atoms."""

import numpy as np

FAMILY = "reduction"
STYLE = "arrays"


def kernel(positions, lengths, q_vectors):
    phase = q_vectors @ positions.T  # (n_q, n_atoms)
    re = np.sum(lengths * np.cos(phase), axis=1)
    im = np.sum(lengths * np.sin(phase), axis=1)
    return (re**2 + im**2) / np.sum(lengths**2)


def inputs(size, rng):
    n_atoms, n_q = {"tiny": (31, 14), "small": (410, 150), "large": (5300, 1900)}[size]
    box = (n_atoms / 0.8) ** (1 / 3)
    positions = rng.uniform(0.0, box, (n_atoms, 3))
    lengths = rng.choice([0.58, 0.42, -0.37], n_atoms)
    q_vectors = 2 * np.pi / box * rng.integers(-12, 13, (n_q, 3))
    return positions, lengths, q_vectors
