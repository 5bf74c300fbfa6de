"""Gauss-Legendre quadrature of Planck's law, with nodes by Newton's method."""

import sys
from math import cos, expm1, pi

import numpy as np

EPS = 100 * sys.float_info.epsilon


def gauleg(x1, x2, x, w, n):
    xm, xl = 0.5 * (x2 + x1), 0.5 * (x2 - x1)
    for i in range(1, (n + 1) // 2 + 1):
        z, z1 = cos(pi * (i - 0.25) / (n + 0.5)), 2.0
        while abs(z - z1) > EPS:
            p1, p2 = 1.0, 0.0
            for j in range(1, n + 1):
                p1, p2 = ((2 * j - 1) * z * p1 - (j - 1) * p2) / j, p1
            pp = n * (z * p1 - p2) / (z * z - 1.0)
            z1, z = z, z - p1 / pp
        x[i - 1], x[n - i] = xm - xl * z, xm + xl * z
        w[i - 1] = w[n - i] = 2.0 * xl / ((1.0 - z * z) * pp * pp)


def kernel(limits, n):
    x, w = np.empty(n), np.empty(n)
    result = np.empty(len(limits))
    planck = lambda t: t**3 / expm1(t)
    for k, upper in enumerate(limits):
        gauleg(0.0, upper, x, w, n)
        result[k] = sum(wi * planck(xi) for xi, wi in zip(x, w))
    return result * 15 / pi**4


def make_inputs(size, rng):
    count, n = {"tiny": (4, 8), "large": (300, 64)}[size]
    return rng.uniform(1, 20, count), n
