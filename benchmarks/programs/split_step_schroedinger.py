"""A wave packet that hits a barrier, by the split-step Fourier method."""

import numpy as np
from numpy.fft import fft, fftfreq, ifft

hbar = 1.0
m = 1.0


def kernel(x, V, k0, dt, nsteps):
    dx = x[1] - x[0]
    k = 2 * np.pi * fftfreq(len(x), d=dx)
    psi = np.exp(-((x + 10) ** 2) / 4) * np.exp(1j * k0 * x)
    psi /= np.sqrt(np.trapezoid(np.abs(psi) ** 2, x))
    half = np.exp(-0.5j * V * dt / hbar)
    kinetic = np.exp(-0.5j * hbar * k**2 * dt / m)
    for n in range(nsteps):
        psi = half * ifft(kinetic * fft(half * psi))
    density = (psi.conj() * psi).real
    transmitted = density[x > 1].sum() * dx
    return density, transmitted


def make_inputs(size, rng):
    n, nsteps = {"tiny": (64, 10), "large": (8192, 1000)}[size]
    x = np.linspace(-40, 40, n, endpoint=False)
    return x, np.where(np.abs(x) < 1, 2.0, 0.0), 2.0, 0.01, nsteps
