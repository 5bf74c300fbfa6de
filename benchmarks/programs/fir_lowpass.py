"""A windowed-sinc low-pass filter, with the envelope and the phase of its response."""

from numpy import abs, angle, arange, convolve, exp, hamming, log10, outer, pi, sinc, sum, unwrap, linspace


def fir1(N, Wn):
    n = arange(N + 1) - N / 2
    h = Wn * sinc(Wn * n) * hamming(N + 1)
    return h / sum(h)


def kernel(x, Wn):
    b = fir1(20, Wn)
    y = convolve(x, b, "same")
    w = linspace(0, Wn * pi, 32)
    H = exp(-1j * outer(w, arange(len(b)))) @ b
    return y[::4], 20 * log10(abs(H)), unwrap(angle(H))


def make_inputs(size, rng):
    return rng.normal(size={"tiny": 100, "large": 4_000_000}[size]), 0.25
