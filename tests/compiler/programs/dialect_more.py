"""Programs in DaCe's Python dialect. This file is parsed and never imported.

`dialect_more_expected.py` holds their inputs and NumPy equivalents.
"""

# Tasklets name their inputs and outputs with `<<` and `>>`, which a linter cannot follow.
# ruff: noqa: F821, F841

import math

import dace
import dace as dc
import numpy as np

M = dace.symbol("M")
N = dace.symbol("N", dtype=dace.int64, positive=True)
BINS, NNZ, STEPS = (dc.symbol(name, dtype=dc.int32) for name in ("BINS", "NNZ", "STEPS"))


@dace.program
def scaled_sum(alpha: dace.float64, x: dace.float64[N], y: dace.float64[N]):
    """The map's range is the annotation of its index."""

    @dace.map
    def element(i: _[0:N]):
        a << alpha
        xi << x[i]
        yi << y[i]
        out >> y[i]
        out = a * xi + yi


@dc.program
def gemm(alpha: dc.float32, C: dc.float32[M, M], A: dc.float32[M, N], B: dc.float32[N, M]):
    C[:] = alpha * A @ B + C / N


@dace.program
def jacobi(A: dace.float64[M, N]):
    """No shape determines STEPS."""
    B = dace.define_local([M, N], A.dtype)
    for _t in range(STEPS):
        for i, j in dace.map[1 : M - 1, 1 : N - 1]:
            B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
        A[1:-1, 1:-1] = B[1:-1, 1:-1]


@dace.program
def count_levels(image: dace.uint8[M, N], counts: dace.int32[BINS]):
    """Updates that collide inside a map are all kept."""
    counts[:] = 0
    for i, j in dace.map[0:M, 0:N]:
        counts[image[i, j]] += 1


@dace.program
def weighted_histogram(x: dace.float64[N], weights: dace.float64[N], bins: dace.float64[BINS]):
    """The tasklet picks the element of its output."""

    @dace.map(_[0:N])
    def deposit(i):
        value << x[i]
        weight << weights[i]
        out >> bins(1, lambda a, b: a + b)[:]
        out[min(int(value * BINS), BINS - 1)] = weight


@dace.program
def sparse_product(
    pointers: dace.int32[M + 1],
    columns: dace.int32[NNZ],
    values: dace.float64[NNZ],
    x: dace.float64[N],
    y: dace.float64[M],
):
    for i in dace.map[0:M]:
        for j in dace.map[pointers[i] : pointers[i + 1]]:
            with dace.tasklet:
                a << values[j]
                b << x[columns[j]]
                out >> y(1, lambda p, q: p + q)[i]
                out = a * b


@dace.program
def permute_rows(A: dace.float32[M, N], order: dace.int64[M], B: dace.float32[M, N]):
    for i in dace.map[0:M]:
        B[order[i], :] = A[i, :] * 2


@dace.program
def row_and_column_extremes(A: dace.int32[M, N], lowest: dace.int32[M], highest: dace.int32[N]):
    @dace.map
    def visit(i: _[0:M], j: _[0:N]):
        a << A[i, j]
        low >> lowest(1, lambda p, q: min(p, q))[i]
        high >> highest(1, lambda p, q: max(p, q))[j]
        low = a
        high = a


@dace.program
def keep_positive(x: dace.float64[N], y: dace.float64[N], count: dace.int64[1]):
    """An output of volume -1 is written only where the tasklet assigns to it."""
    for i in dace.map[0:N]:
        with dace.tasklet:
            a << x[i]
            kept >> y(-1)[i]
            one >> count(-1, lambda p, q: p + q)[0]
            if a > 0:
                kept = math.sqrt(a)
                one = 1


@dace.program
def three_point_window(x: dace.float64[N], y: dace.float64[N]):
    """A map with a step, whose tasklet reads a range."""
    for i in dace.map[1 : N - 1 : 2]:
        with dace.tasklet:
            window << x[i - 1 : i + 2]
            out >> y[i]
            out = window[0] - 2 * window[1] + window[2]


@dace.program
def unusual_reductions(T: dace.int64[3, M, N], parity: dace.int64[M], product: dace.int64[M, N]):
    dace.reduce(lambda a, b: a ^ b, T, parity, axis=(0, 2), identity=0)
    product[:] = dace.reduce(lambda a, b: a * b, T, axis=0, identity=1)
    return dace.reduce(lambda a, b: a | b, T[1], axis=1, identity=64)


@dace.program
def lower_gram(A: dace.float64[M, N], G: dace.float64[M, M]):
    """Nested maps over a triangle."""

    @dace.mapscope
    def row(i: _[0:M]):
        @dace.map
        def term(j: _[0 : i + 1], k: _[0:N]):
            a << A[i, k]
            b << A[j, k]
            out >> G(1, lambda p, q: p + q)[i, j]
            out = a * b


@dace.program
def unit_length(v: dace.float64[N]):
    square = dace.define_local_scalar(dace.float64)
    square = 0
    for k in range(N):
        square += v[k] * v[k]
    return v / np.sqrt(square)


@dace.program(auto_optimize=True)
def unit_rows(A: dace.float64[M, N]):
    """One program calls another."""
    out = np.ndarray((M, N), dtype=np.float64)
    for i in dace.map[0:M]:
        out[i] = unit_length(A[i])
    return out
