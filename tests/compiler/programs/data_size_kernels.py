"""Kernels with sizes from data. `a` and `b` are vectors, `A` is a matrix, `t` a positive float."""

import numpy as np


def select_by_masks(a, b, A, t):
    mask = a > t
    kept = a[mask]
    return (
        (kept, kept, a[mask] + b[mask], np.nonzero(mask), np.where(mask)[0], a[a > 99]),
        (A[t < A], np.argwhere(t < A), np.argwhere(A[0, 0]), A[:, A[0] > t]),
        (A[A[:, 0] > -t][:, A[0] > t], a[: mask.sum()], A[1:, mask.sum() // 4 :: 2]),
    )


def allocate_computed_shapes(a, b, A, t):
    k = int(a.max() * 3 + t) + 1
    square, wide = np.zeros((k, k)), np.ones((3, k))
    for i in range(k):
        for j in range(k):
            square[i, j] = i * 2.0 + j
    wide[1] = 2
    square.ravel()[-1] = -1
    return (
        (square, square.sum(), square.sum(axis=0), wide @ square, square.T, square[1:, ::2]),
        (square @ square.T, np.ones((k, k - k)) @ np.ones((k - k, 5), np.complex64)),
        (wide[:, 0], np.eye(k), np.zeros(int(7 / (t + 1)) ** 2 + 1, np.int32)),
        np.full(int(3000 / t), np.float32(0.1)).sum(),
    )


def create_ranges(a, b, A, t):
    n = int(t * 40)
    counts = (np.abs(a) * 2).astype(np.int64)
    return (
        (np.arange(0, 3.0, t), np.arange(t, -1, -0.3), np.arange(t, 0.0), np.arange(0, t, np.inf)),
        (np.linspace(0, t, n), np.linspace(0, 1, n // n), np.arange(n), np.arange(50, 2, -n)),
        (np.repeat(a, counts), np.repeat(A, n, axis=1), np.repeat(A[:2], [1, 3], axis=0)),
        (a[:: n // 4], a[-2 : 3 : -n // 5], A[::-n, 1::n]),
        (np.tile(a, n), np.tile(a[a > 0], 2)),
    )


def shrink_and_grow(a, b, A, t):
    above, rounds = a, 0
    while len(above) > 3:
        above = above[above > above.mean()]
        rounds += 1
    tail = b
    while tail.size and tail[0] < 1.2:
        tail[-1] += tail.sum()
        tail = tail[1:] if tail[0] > -1 else tail[2:]
    grown, rows, columns = np.empty(0), np.empty((0, A.shape[1])), np.empty((len(A), 0))
    for i in range(len(a)):
        if a[i] > t:
            grown = np.append(grown, a[i])
            rows = np.vstack((rows, A[i % 2]))
            columns = np.hstack((columns, A[:, :1] * i))
    return above, rounds, tail, grown, rows, columns


def allocate_in_loop(a, b, A, t):
    totals = np.zeros(len(a))
    for i in range(len(a)):
        k = int(abs(a[i]) * 5)
        block = np.ones((k, k + 1))
        steps = np.arange(k) * t if a[i] > 0 else np.zeros(2)
        totals[i] = block.sum() + steps.sum() + len(steps)
    u = np.sin(np.linspace(0, 1, int(10 / t) + 1))
    for _ in range(30):
        v = u.copy()
        v[1:-1] = u[1:-1] + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u = v
    return totals, block, steps, u


def filter_escaped_points(a, b, A, t):
    rows, columns = np.mgrid[0:9, 0:7]
    c = np.linspace(-2, 1, 9)[rows] + np.linspace(-1, 1, 7)[columns] * 1j
    counts = np.zeros(c.shape, np.int64)
    rows.shape = columns.shape = c.shape = 63
    z = np.zeros(c.shape, np.complex128)
    for i in range(20):
        if not len(z):
            break
        np.multiply(z, z, z)
        np.add(z, c, z)
        has_escaped = abs(z) > 2 + t
        counts[rows[has_escaped], columns[has_escaped]] = i + 1
        np.logical_not(has_escaped, has_escaped)
        z, c = z[has_escaped], c[has_escaped]
        rows, columns = rows[has_escaped], columns[has_escaped]
    return counts.T, z


def reshape_and_join(a, b, A, t):
    x, B = a[a > t], A[A[:, 0] > -t]
    k = len(x) // 2
    pairs = x[: 2 * k].reshape(-1, 2)
    pairs[:, 0] = 5
    return (
        (pairs, x, B.reshape(-1), B.T.ravel(), x[: 2 * k].reshape(2, k), B.reshape(-1, len(B))),
        (np.concatenate((x, a, x)), np.vstack((B, A)), np.array([x, x + 1]), np.outer(x, a)),
    )


def broadcast_unit_sizes(a, b, A, t):
    largest, x, k = a[a == a.max()], a[a > t], int(t * 10)
    filled, shifted = np.zeros(len(a)), x.copy()
    filled[:] = largest
    shifted += largest
    row = A[A[:, 0] == A[:, 0].max()]
    return largest + x, x * largest, largest + b, filled, shifted, row * A, a[:k] + b[1:][:k]


def apply_functions(a, b, A, t):
    x = a[a > -t]
    return (
        (np.cumsum(x), np.diff(x), np.roll(x, 2), x[::-1], np.convolve(x, np.ones(3), "valid")),
        (
            np.convolve(x, np.array([t, 1 - t])),
            np.pad(x, 2),
            np.pad(x, 3, "edge"),
            np.pad(x, 30, "wrap"),
        ),
        (np.pad(x, 30, "reflect"), np.pad(x, 33, "symmetric"), np.diag(x), x.std(), x @ x),
    )


KERNELS = [
    select_by_masks,
    allocate_computed_shapes,
    create_ranges,
    shrink_and_grow,
    allocate_in_loop,
    filter_escaped_points,
    reshape_and_join,
    broadcast_unit_sizes,
    apply_functions,
]
