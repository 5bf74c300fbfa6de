"""Leaky integrate-and-fire neuron: spike times and their intervals."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Neuron:
    tau: float = 10.0
    v_rest: float = -65.0
    v_threshold: float = -50.0
    resistance: float = 10.0


def kernel(neuron, current, dt):
    v = neuron.v_rest
    spikes = []
    for i, I in enumerate(current):
        v += dt * (neuron.v_rest - v + neuron.resistance * I) / neuron.tau
        if v >= neuron.v_threshold:
            spikes.append(i * dt)
            v = neuron.v_rest
    isi = np.diff(spikes)
    return np.array(spikes), isi.std() / isi.mean()


def make_inputs(size, rng):
    n = {"tiny": 600, "large": 2_000_000}[size]
    return Neuron(), rng.normal(2.5, 2.0, n), 0.1
