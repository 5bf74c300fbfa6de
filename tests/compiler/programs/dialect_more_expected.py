"""Inputs and NumPy equivalents for `dialect_more.py`.

CASES maps a program's name to (NumPy equivalent, maker of arguments, sizes that the
arguments' shapes do not determine).
"""

import numpy as np

from tests.compiler.programs.cases import (
    combine_factories,
    make_csr_matrix,
    make_integers,
    make_normal,
    make_permutation,
    make_uniform,
)

STEPS = 3


def scaled_sum(alpha, x, y):
    y += alpha * x


def gemm(alpha, C, A, B):
    C[:] = alpha * A @ B + C / A.shape[1]


def jacobi(A):
    for _ in range(STEPS):
        A[1:-1, 1:-1] = 0.25 * (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:])


def count_levels(image, counts):
    counts[:] = np.bincount(image.ravel(), minlength=len(counts))


def weighted_histogram(x, weights, bins):
    np.add.at(bins, np.minimum((x * len(bins)).astype(int), len(bins) - 1), weights)


def sparse_product(pointers, columns, values, x, y):
    np.add.at(y, np.repeat(np.arange(len(y)), np.diff(pointers)), values * x[columns])


def permute_rows(A, order, B):
    B[order] = A * 2


def row_and_column_extremes(A, lowest, highest):
    np.minimum(lowest, A.min(axis=1), out=lowest)
    np.maximum(highest, A.max(axis=0), out=highest)


def keep_positive(x, y, count):
    y[x > 0] = np.sqrt(x[x > 0])
    count += (x > 0).sum()


def three_point_window(x, y):
    y[1:-1:2] = (x[:-2] - 2 * x[1:-1] + x[2:])[::2]


def unusual_reductions(T, parity, product):
    parity[:] = np.bitwise_xor.reduce(T, axis=(0, 2))
    product[:] = T.prod(axis=0)
    return np.bitwise_or.reduce(T[1], axis=1, initial=64)


def lower_gram(A, G):
    G += np.tril(A @ A.T)


def unit_length(v):
    return v / np.linalg.norm(v)


def unit_rows(A):
    return A / np.linalg.norm(A, axis=1, keepdims=True)


CASES = {
    "scaled_sum": (scaled_sum, combine_factories(1.5, make_normal(37, 37)), {}),
    "gemm": (
        gemm,
        combine_factories(np.float32(1.5), make_normal((7, 7), (7, 11), (11, 7), dtype="f4")),
        {},
    ),
    "jacobi": (jacobi, make_normal((11, 13)), {"STEPS": STEPS}),
    "count_levels": (
        count_levels,
        combine_factories(
            make_integers(0, 7, (11, 13), dtype="u1"), make_integers(0, 9, 7, dtype="i4")
        ),
        {},
    ),
    "weighted_histogram": (
        weighted_histogram,
        combine_factories(make_uniform(0, 1, 101), make_normal(101, 7)),
        {},
    ),
    "sparse_product": (
        sparse_product,
        combine_factories(make_csr_matrix(13, 11), make_normal(11, 13)),
        {},
    ),
    "permute_rows": (
        permute_rows,
        combine_factories(
            make_normal((11, 7), dtype="f4"), make_permutation(11), make_normal((11, 7), dtype="f4")
        ),
        {},
    ),
    "row_and_column_extremes": (
        row_and_column_extremes,
        make_integers(-99, 99, (5, 7), 5, 7, dtype="i4"),
        {},
    ),
    "keep_positive": (
        keep_positive,
        combine_factories(make_normal(37, 37), make_integers(1, 9, 1)),
        {},
    ),
    "three_point_window": (three_point_window, make_normal(23, 23), {}),
    "unusual_reductions": (unusual_reductions, make_integers(0, 19, (3, 5, 2), 5, (5, 2)), {}),
    "lower_gram": (lower_gram, make_normal((7, 11), (7, 7)), {}),
    "unit_length": (unit_length, make_normal(19), {}),
    "unit_rows": (unit_rows, make_normal((7, 11)), {}),
}
