"""The Lomb-Scargle periodogram of an unevenly sampled light curve, with Numba's prange."""

import numba as nb
import numpy as np


@nb.njit(fastmath=True, inline="always")
def power_at(t, y, omega):
    tau = np.arctan2(np.sin(2 * omega * t).sum(), np.cos(2 * omega * t).sum()) / (2 * omega)
    c, s = np.cos(omega * (t - tau)), np.sin(omega * (t - tau))
    return 0.5 * ((y * c).sum() ** 2 / (c * c).sum() + (y * s).sum() ** 2 / (s * s).sum())


def kernel(t, flux, freqs):
    y = (flux - flux.mean()) / flux.std()
    power = np.empty(freqs.shape[0], dtype=flux.dtype)
    for k in nb.prange(freqs.shape[0]):
        power[k] = power_at(t, y, 2 * np.pi * freqs[k])
    peaks = np.where((power[1:-1] > power[:-2]) & (power[1:-1] > power[2:]))[0] + 1
    return power, freqs[peaks]


def make_inputs(size, rng):
    n, m = {"tiny": (30, 20), "large": (2000, 3000)}[size]
    t = np.sort(rng.uniform(0, 50, n))
    return t, np.sin(2 * np.pi * 0.4 * t) + rng.normal(0, 0.5, n), np.linspace(0.05, 2, m)
