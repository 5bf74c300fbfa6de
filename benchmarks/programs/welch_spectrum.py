"""Welch's power spectral density, translated from pwelch."""

import numpy as np


def kernel(x, Fs, nfft=32):
    w = np.hanning(nfft)
    noverlap = nfft // 2
    K = int(np.fix((len(x) - noverlap) / (nfft - noverlap)))
    Pxx = np.zeros(nfft // 2 + 1)
    for k in range(K):
        i1 = k * (nfft - noverlap)
        seg = x[i1 : i1 + nfft]
        X = np.fft.rfft((seg - np.mean(seg)) * w)
        Pxx = Pxx + np.abs(X) ** 2
    Pxx = Pxx / (K * Fs * np.sum(w**2))
    Pxx[1:-1] = 2 * Pxx[1:-1]
    f = np.arange(0, nfft // 2 + 1) * Fs / nfft
    return f, 10 * np.log10(Pxx), f[np.argmax(Pxx)]


def make_inputs(size, rng):
    n = {"tiny": 200, "large": 1_000_000}[size]
    return np.sin(2 * np.pi * 125 * np.arange(n) / 1000) + rng.normal(size=n), 1000.0
