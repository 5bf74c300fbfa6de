"""Calls of the functions that sort. Each line is a kernel: statements, then a result."""

# ruff: noqa: E501

import re

import numpy as np

_random = np.random.default_rng(0)


def _create_values(shape, nan_fraction=0.0):
    values = _random.standard_normal(shape)
    values[_random.random(shape) < nan_fraction] = np.nan
    return values


_ARGUMENTS = {
    "x": _create_values(300),
    "v": _create_values(7),
    "A": _create_values((37, 9)),
    "B": _create_values((300, 4), 0.3),
    "W": _create_values((45, 50), 0.01),
    "R": _create_values((3, 5000), 0.0002),
    "T": _create_values((4, 9, 6)).astype(np.float32),
    "H": _create_values((5, 200)).round(1).astype(np.float16),
    "z": _create_values(40).round() + 1j * _create_values(40),
    "odd": np.array([np.nan, 1.5, -np.inf, -0.0, np.inf, 0.0, np.nan, -0.0]),
    "empty": np.zeros(0),
    "I": _random.integers(-20, 20, (11, 200)),
    "J": _random.integers(0, 3, (40, 3)).astype(np.int32),
    "K": _random.integers(0, 1 << 64, 100, np.uint64),
    "u": _random.integers(0, 60, (19, 23)).astype(np.uint8),
    "h": _random.integers(-3000, 3000, 5000).astype(np.int16),
    "m": _random.random(300) < 0.4,
    "n": 3,
    "s": 0.3,
}
# These need no library routine, so they also run on a GPU.
NETWORK_CALLS = """
np.median(sliding_window_view(x, 15), axis=-1), np.nanmedian(B, 1), np.median(W, 1), np.sort(B), np.sort(odd), J.argsort(kind="stable")
""".strip().split("\n")
ROUTINE_CALLS = """
np.median(R, 1), np.nanpercentile(R, [5, 50], 1), np.sort(x[m]), np.argsort(I), np.partition(I, 5), np.argpartition(I, [n, -2])
*np.unique(u, True, True, True), *np.unique(I, True, True, True), np.isin(I, J), np.isin(x, x[m])
""".strip().split("\n")
RARE_SORTING_CALLS = """
np.nanmedian(W, 0, keepdims=True), np.median(v), np.median(I), np.median(h), np.median(m), np.median(x[m]), np.median(empty), np.median(T, (0, 2)), np.median(H, 1)
np.sort(A, 0), np.sort(I, descending=True), np.sort(z), np.sort(T, None), np.sort(u[:, :5]), np.sort(H), np.sort(h), np.sort(W, 0, "mergesort"), np.sort(empty)
np.argsort(I, 0), np.argsort(I, kind="stable"), np.argsort(odd, stable=True, descending=True), np.argsort(H), np.argsort(z), np.argsort(W), np.argsort(s)
np.partition(v, n)[n], np.partition(R, -n), W.argpartition(3, 0), np.partition(u, [2, 9]), np.argpartition(H, 7), np.partition(empty, 1)
np.percentile(R[1], [50, 90, 99]), np.quantile(B, s, 1), np.nanquantile(B, (0.1, 0.8), 1), np.percentile(T, 30, (0, 2), keepdims=True), np.quantile(T, [s])
np.quantile(B, np.linspace(0, 1, 11), 1), np.nanpercentile(R, np.array([[1, 2], [70, 100]]), 1), np.quantile(u, 1), np.quantile(u, np.float32(s), 0)
A.sort(); x[::2].sort(); I.partition(7, axis=1); np.lexsort(J.T), np.lexsort((x, m)), *np.top_k(W[:9, :9], 3), np.searchsorted(v, x, sorter=np.argsort(v))
o = np.zeros(300); for i in range(300): o[i] = np.median(x[max(0, i - 3) : i + 4]) + np.median(x[: i + 1]) + np.sort(x[i:])[0]; o
k = int(abs(x[0]) * 20) + 1; np.median(W[:k]), np.sort(W[:k], 0), np.argsort(W[W[:, 0] > 0]), np.median(A[A[:, 0] > 0], 1), np.median(x[x > 9])
*np.unique(h, True, True, True), np.unique(m), *np.unique(odd, return_counts=True), np.unique(odd, equal_nan=False), np.unique(z), np.unique(empty), *np.unique(J, True, True, True, 0)
*np.unique_all(v), np.unique_counts(J).counts, np.unique_inverse(odd).values
np.intersect1d(I, K), np.union1d(J, v), np.setdiff1d(h, u), np.setxor1d(I, J), *np.intersect1d(I, h, return_indices=True)
np.isin(h, u, invert=True), np.isin(K, K[:50]), np.isin(n, I), np.isin(I, I[I > 99]), np.isin(W, W[:9]), np.isin(x, x[x > 9]), np.isin(u, [1, 5])
""".strip().split("\n")


def build_call_case(line):
    """Return the kernel of `line` and the arguments that it uses."""
    *statements, last = line.split("; ")
    names = [name for name in _ARGUMENTS if re.search(rf"(?<![\w.]){name}\b", line)]
    body = "".join(f"    {statement}\n" for statement in [*statements, f"return {last}"])
    header = "from numpy.lib.stride_tricks import sliding_window_view"
    source = f"{header}\ndef kernel({', '.join(names)}):\n{body}"
    return source, tuple(_ARGUMENTS[name] for name in names)
