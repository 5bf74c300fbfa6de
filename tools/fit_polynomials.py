"""Derives the polynomials of the vector functions, with the Remez exchange algorithm on a grid.

python tools/fit_polynomials.py > compiler/codegen/c/simd/coefficients.py && ruff format compiler/c
"""

import sys
from itertools import groupby

import numpy as np
from mpmath import mp

GRID_SIZE, EXCHANGE_COUNT = 400, 8
mp.dps = 60


def _substitute_sqrt(function):
    """Return `function` as a function of its squared argument, for even polynomials."""
    return lambda z: function(mp.sqrt(z))


# Each function returns the polynomial's ideal value, and the relative error of the result per unit
# of error in that value.
def _exp(r):
    return mp.expm1(r) / r, r / mp.exp(r)


def _exp2(r):
    return (2**r - 1) / r, r / 2**r


def _expm1(r):
    return (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)


@_substitute_sqrt
def _atanh(s):
    return 2 * (mp.atanh(s) - s) / s**3, s**3 / (2 * mp.atanh(s))


@_substitute_sqrt
def _sin(r):
    return (mp.sin(r) - r) / r**3, r**3 / mp.sin(r)


@_substitute_sqrt
def _cos(r):
    return (mp.cos(r) - 1) / r**2, r**2 / mp.cos(r)


@_substitute_sqrt
def _atan(t):
    return (mp.atan(t) - t) / t**3, t**3 / mp.atan(t)


def _erf(x):
    return -mp.log(mp.erfc(x)) / x - 1, x * mp.erfc(x) / mp.erf(x)


# The function, its interval, and the number of coefficients.
FITS = {
    "float32": {
        "exp": (_exp, -0.3467, 0.3467, 5),
        "exp2": (_exp2, -0.5, 0.5, 5),
        "expm1": (_expm1, -0.3467, 0.3467, 5),
        "atanh": (_atanh, 0, 0.04, 3),
        "sin": (_sin, 0, 0.62, 3),
        "cos": (_cos, 0, 0.62, 3),
        "atan": (_atan, 0, 1, 8),
        "erf": (_erf, 0, 4, 8),
    },
    "float64": {
        "exp": (_exp, -0.3467, 0.3467, 11),
        "exp2": (_exp2, -0.5, 0.5, 11),
        "expm1": (_expm1, -0.3467, 0.3467, 10),
        "atanh": (_atanh, 0, 0.04, 7),
        "short_exp2": (_exp2, -0.5, 0.5, 6),
        "short_atanh": (_atanh, 0, 0.04, 4),
        "long_atanh": (_atanh, 0, 0.04, 8),
        "sin": (_sin, 0, 0.62, 6),
        "cos": (_cos, 0, 0.62, 6),
        "atan": (_atan, 0, 1, 19),
        "erf": (_erf, 0, 6, 24),
    },
}


def fit_polynomial(function, lower_bound, upper_bound, coefficient_count):
    """Return the minimax coefficients in ascending powers, and the maximum relative error."""
    points = [
        lower_bound + (upper_bound - lower_bound) * mp.sinpi((n + 0.5) / GRID_SIZE / 2) ** 2
        for n in range(GRID_SIZE)
    ]
    values, weights = zip(*map(function, points), strict=True)
    nodes = [
        int((n + 0.3) * GRID_SIZE / (coefficient_count + 1)) for n in range(coefficient_count + 1)
    ]
    for _ in range(EXCHANGE_COUNT):
        rows = [
            [
                *(points[node] ** power for power in range(coefficient_count)),
                (-1) ** n / abs(weights[node]),
            ]
            for n, node in enumerate(nodes)
        ]
        coefficients = list(mp.lu_solve(rows, [values[node] for node in nodes]))[:coefficient_count]
        errors = [
            (mp.polyval(coefficients[::-1], point) - value) * abs(weight)
            for point, value, weight in zip(points, values, weights, strict=True)
        ]
        magnitudes = list(map(abs, errors))
        runs = groupby(range(GRID_SIZE), [error > 0 for error in errors].__getitem__)
        nodes = [max(run, key=magnitudes.__getitem__) for _, run in runs]
        while len(nodes) > coefficient_count + 1:
            nodes.pop(0 if magnitudes[nodes[0]] < magnitudes[nodes[-1]] else -1)
    return coefficients, max(magnitudes)


def main():
    print('"""Polynomials from the constant up. Written by tools/fit_polynomials.py."""\n')
    print("COEFFICIENTS = {")
    for dtype, fits in FITS.items():
        print(f'"{dtype}": {{')
        for name, problem in fits.items():
            coefficients, error = fit_polynomial(*problem)
            print(f"{dtype} {name}: {float(error / np.finfo(dtype).eps):.3f} eps", file=sys.stderr)
            print(f'"{name}": ({", ".join(str(np.dtype(dtype).type(c)) for c in coefficients)}),')
        print("},")
    print("}")


if __name__ == "__main__":
    main()
