"""Kernel-language source of NumPy's polynomials, whose coefficients start at the highest power."""

from typing import Any

import numpy as np


def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("`x` must be one-dimensional")
    column_count = len(x) if N is None else N
    powers = np.ones((len(x), column_count), np.result_type(x, np.int64))
    columns = powers if increasing else powers[:, ::-1]
    for row in range(len(x)):
        for degree in range(1, column_count):
            columns[row, degree] = columns[row, degree - 1] * x[row]
    return powers


def polyder(p: Any, m: Any = 1) -> Any:
    if m < 0:
        raise ValueError("the order `m` must not be negative")
    p = np.asarray(p)
    for _ in tuple(range(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        raise ValueError("`m` must not be negative, and `k` must have 1 or at least `m` elements")
    for order in tuple(range(m)):
        p = np.append(p / np.arange(len(p), 0, -1), constants[min(order, len(constants) - 1)])
    return p


def _pad_to_same_degree(first: Any, second: Any) -> Any:
    first, second = np.atleast_1d(first), np.atleast_1d(second)
    length = max(len(first), len(second))
    return np.pad(first, (length - len(first), 0)), np.pad(second, (length - len(second), 0))


def polyadd(a1: Any, a2: Any) -> Any:
    return np.add(*_pad_to_same_degree(a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    return np.subtract(*_pad_to_same_degree(a1, a2))


def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    if deg < 0:
        raise ValueError("`deg` must not be negative")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) == 0 or len(x) != len(y):
        raise TypeError("`x` must be a vector that is not empty, and `y` must have its length")
    powers = vander(x, deg + 1)
    if w is not None:
        weights = np.asarray(w) + 0.0
        powers *= weights[:, None]
        y *= weights if y.ndim == 1 else weights[:, None]
    norms = np.sqrt((powers * powers).sum(0))
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    coefficients = np.linalg.lstsq(powers / norms, y, cutoff)[0]
    return coefficients / (norms if y.ndim == 1 else norms[:, None])
