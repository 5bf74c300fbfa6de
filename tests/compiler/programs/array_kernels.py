"""Whole-array kernels: each covers one family of NumPy features."""

import numpy as np
from numpy import newaxis, sqrt
from numpy.linalg import norm

from tests.compiler.programs.cases import (
    combine_factories,
    make_booleans,
    make_integers,
    make_normal,
    make_permutation,
    make_uniform,
    register_case,
)

LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
CORNERS = np.array([0, -1, 2])


@register_case(make_normal(23, (7, 11)))
def stepped_slices(v, a):
    return v[::2] + v[::-2], v[-3:2:-4] * 2.0, a[1:-1:2, ::-3] - a[-2:0:-2, 1::3]


@register_case(make_normal(13))
def slices_past_the_ends(v):
    v[9:100] *= 2.0
    v[5:2] = 7.0
    return v[-100:4] + v[9:], v[20:].sum(), v[100:-100:-5] + 1.0


@register_case(make_normal((3, 5, 7), 5, 3))
def new_axes_and_ellipsis(t, v, w):
    t[..., 0] += v
    return t * v[:, None] + w[:, newaxis, np.newaxis], t[1, ..., None] - t[None, ..., -1, :2].sum()


@register_case(make_normal((5, 1, 7), (3, 1), 7, (1, 1, 1)))
def broadcast_every_way(a, b, c, d):
    return a * b + c - d


@register_case(make_normal((3, 5, 7), (5, 3)))
def transposes(t, a):
    return (
        t.T + a,
        t.transpose(1, 0, 2) * a[:, :, None],
        np.transpose(t, (2, 0, 1)) - a.transpose(),
        np.swapaxes(t, 0, -1) * 2.0,
    )


@register_case(make_normal((6, 10), 60))
def reshapes(a, v):
    pooled = a.reshape(3, 2, 5, 2).max(axis=(1, 3))
    return pooled, a.T.reshape(-1) + v, np.reshape(v, (5, -1))[:, ::5] * 2, a.ravel() - a.flatten()


@register_case(make_normal((5, 7)))
def writes_through_views(a):
    flat = a.reshape(-1)
    flat[::8] = 1.0
    column = a.T[3]
    column += flat[:5]
    inner = a[1:, ::-1][::2, 1:4]
    inner[...] = -inner
    return column.sum()


@register_case(make_normal((5, 7)))
def copies_do_not_alias(a):
    kept, flat, rows, later = a.copy(), a.T.reshape(-1), a[CORNERS], np.copy(a[0])
    same_type = a.astype(np.float64)
    a *= 3.0
    flat[0] = 5.0
    rows[1] = 6.0
    return kept, flat, rows, later, same_type


@register_case(make_normal(17, 17, (7, 7)))
def overlapping_assignments(u, v, a):
    u[:-2] = u[2:]
    u[3:] += u[:-3]
    v[:] = v[::-1]
    a += a.T
    a -= a[2]
    a[1:, 1:] = a[:-1, :-1]


@register_case(
    combine_factories(make_uniform(1, 2, (3, 7), 7), make_integers(1, 99, 11, 11, dtype=np.int32))
)
def in_place_operators(a, b, p, q):
    a += b
    a *= b
    a -= 0.5
    a /= b[::-1]
    a **= 2
    p <<= 3
    p |= q
    p ^= 0x55
    p //= q
    p %= 13
    q >>= 1
    q &= p


@register_case(
    combine_factories(
        make_normal(13, dtype=np.float32), make_normal(13), make_integers(-9, 9, 13, dtype=np.int16)
    )
)
def assignment_casts(single, double, short):
    single += double
    double[:] = short
    short[:] = single * 10.0
    short[::2] = double[::2] > 0


@register_case(make_normal(11, 11, 11))
def out_arguments(a, b, c):
    np.multiply(a, b, out=c)
    np.add(c, 1.0, out=c)
    np.maximum(a[1:], b[:-1], out=a[1:])


@register_case(
    combine_factories(
        make_normal((7, 5)),
        make_integers(-7, 7, 11),
        make_integers(0, 5, 11, (2, 3), dtype=np.int32),
    )
)
def gathers(a, rows, columns, grid):
    return a[rows], a[:, columns], a[rows, columns], a[rows[:, None], columns], a[1:4, grid]


@register_case(
    combine_factories(make_normal((3, 5, 7)), make_integers(0, 3, 2), make_integers(0, 7, 2))
)
def separated_index_arrays(t, first, last):
    return t[first, :, last], t[:, first, last], t[0, :, last], t[..., [6, 0, 3]]


@register_case(
    combine_factories(make_normal((7, 5), (7, 5)), make_permutation(7), make_integers(0, 5, 7))
)
def scatters(a, b, order, labels):
    a[order] = b
    b[np.arange(7), labels] -= 1.0
    a[:, CORNERS] = 0.0


@register_case(combine_factories(make_normal(5, 19, 5), make_integers(0, 5, 19)))
def repeated_indices_count_once(bins, weights, last, index):
    bins[index] += 1.0
    last[index] = weights


@register_case(combine_factories(make_normal((7, 11), (7, 11)), make_booleans(7)))
def masked_assignments(a, b, rows):
    a[a < -1.0] = 0.0
    chosen = (a > 0) & ~(b > 1)
    b[chosen] *= 2.0
    a[chosen] = b[chosen] + 1.0
    b[rows] = -1.0
    a[rows, 2] = 4.0


@register_case(combine_factories(make_uniform(-0.9, 0.9, 19), make_uniform(0.5, 3.0, 19)))
def trigonometry(x, y):
    return (
        np.sin(x) + np.cos(y) * np.tan(x),
        np.arcsin(x) + np.arccos(x) * np.arctan(y),
        np.sinh(x) + np.cosh(y) * np.tanh(x),
        np.arctan2(x, -y) + np.hypot(x, y),
    )


@register_case(make_uniform(0.5, 3.0, 19, 19, dtype=np.float32))
def powers_and_logarithms(x, y):
    return (
        np.exp(-x) + np.exp2(y) + np.expm1(x),
        np.log(x) + np.log2(y) + np.log10(x) + np.log1p(y) + 4,
        sqrt(x) + np.cbrt(y) + np.square(x) + np.reciprocal(y),
        x**y + np.power(x, 3) + y**-2 + x**0.5 + 2**x,
    )


@register_case(make_integers(-20, 20, 37, dtype=np.float64))
def rounding_at_halves(whole):
    x = whole / 4
    return np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.round(x), x.astype(np.int32)


@register_case(
    combine_factories(
        make_integers(-20, 20, 29, dtype=np.float32), make_integers(1, 6, 29, dtype=np.int8)
    )
)
def signs_and_remainders(x, d):
    return np.sign(x), abs(x), np.copysign(d, x), x % -d, x // d, np.fmod(x, d), np.mod(-d, 3)


@register_case(
    lambda rng: (np.array([1.5, np.nan, -np.inf, 0.0, np.inf, -2.0, np.nan]), rng.random(7))
)
def non_finite_values(x, y):
    cleaned = np.where(np.isfinite(x), x, 0.0)
    return cleaned, np.isnan(x), np.isinf(x), x != x, np.minimum(y, x), x.argmax(), x.min()


@register_case(combine_factories(make_integers(-3, 3, (5, 7), 7), make_booleans((5, 7))))
def comparisons_and_logic(a, b, m):
    return (
        (a == b) | (a >= 2) ^ m,
        np.logical_and(a, m) | np.logical_not(b),
        np.logical_or(a < b, np.logical_xor(m, a != 0)),
        m + m,
        m * a,
    )


@register_case(
    combine_factories(
        make_normal((5, 7), 7, dtype=np.float32), make_integers(-300, 300, 7, dtype=np.int16)
    )
)
def where_and_clip(a, b, n):
    return (
        np.where(a > b, a, 0),
        np.where(n > 0, n, a),
        np.where(b > 0, 1, -1.5),
        np.clip(a, -0.5, 0.5) + a.clip(None, b),
        n.clip(0, 255).astype(np.uint8),
    )


@register_case(combine_factories(make_uniform(0, 100, 17), make_integers(-1000, 1000, 17)))
def casts(x, n):
    return (
        x.astype(int),
        x.astype("float32"),
        n.astype(np.int8),
        n.astype(np.uint16),
        (n % 3).astype(bool),
        n.astype(x.dtype),
        x.astype(np.complex64),
    )


@register_case(
    combine_factories(
        make_integers(-128, 128, 19, dtype=np.int8),
        make_integers(0, 256, 19, dtype=np.uint8),
        make_integers(0, 2**16, 19, dtype=np.uint16),
        make_integers(0, 2**32, 19, dtype=np.uint32),
        make_integers(0, 2**40, 19, dtype=np.uint64),
    )
)
def integer_promotion(i8, u8, u16, u32, u64):
    return i8 * i8, i8 + u8, u8 - 200, u16 * u16, u32 + i8, u64 + i8, -u32, i8 < u64, u8 / 2


@register_case(
    combine_factories(
        make_normal(7, dtype=np.float32), make_integers(-9, 9, 7, dtype=np.int16), 0.1, 3
    )
)
def weak_and_strong_scalars(x, n, step, count):
    return x * step, x * np.float64(step), n * count, n * np.int64(count), n * step, x + n, x * 1j


@register_case(make_integers(0, 2**32, 23, dtype=np.uint32))
def hash_mixing(h):
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h << 13) | (h >> 19)
    return ~h & 0xFFFF, np.bitwise_xor(h, h[::-1]), h.astype(np.uint64) * 0x9E3779B97F4A7C15


@register_case(
    combine_factories(make_normal((3, 7), dtype=np.complex128), make_normal(7, dtype=np.complex64))
)
def complex_arithmetic(z, w):
    return z * w.conj(), w / (w + 9), np.abs(w), z.real - np.imag(z), np.exp(1j * z.real), z**2


@register_case(combine_factories(make_normal((5, 7), 7, dtype=np.complex64), make_normal(5)))
def complex_reductions(z, w, phase):
    return z @ w, z.sum(axis=1) * phase, z.mean(), norm(w), np.angle(w), z.var(axis=0)


@register_case(make_normal((3, 5, 7)))
def sums_and_products(t):
    return (
        t.sum(),
        np.sum(t, axis=(0, 2)),
        t.sum(-1, keepdims=True),
        np.sum(t, keepdims=True),
        t.prod(axis=0),
        np.prod(t[0], 1, keepdims=True),
    )


@register_case(
    combine_factories(
        make_integers(-100, 100, (5, 7), dtype=np.int8), make_integers(0, 256, 7, dtype=np.uint8)
    )
)
def narrow_integer_reductions(a, u):
    return a.sum(0), u.prod(), a.mean(1), u.max(), np.cumsum(u), a.sum(dtype=np.int8), u.std()


@register_case(make_normal((3, 5, 7), dtype=np.float32))
def extremes(t):
    return t.max(), np.min(t, axis=1), t.max(axis=(0, -1), keepdims=True), np.amax(t, 2), t.min(0)


@register_case(make_normal((11, 7)))
def moments(a):
    scaled = (a - a.mean(axis=0)) / np.std(a, axis=0)
    return scaled, np.mean(a), a.var(axis=1, ddof=1), np.var(a, 0, keepdims=True), a.std()


@register_case(make_integers(0, 4, (3, 5, 7), dtype=np.int32))
def positions_of_extremes(t):
    return t.argmax(), np.argmin(t, axis=1), t.argmax(-1, keepdims=True), np.argmax(t[0].T)


@register_case(make_integers(0, 5, (5, 7)))
def any_and_all(a):
    return a.any(), np.all(a), (a > 3).any(axis=0), np.all(a > 0, axis=1, keepdims=True)


@register_case(make_normal((5, 7)))
def running_sums(a):
    return a.cumsum(), np.cumsum(a, axis=0).cumsum(axis=1), (a > 0).cumsum(-1), a[0, ::-1].cumsum()


@register_case(make_normal((5, 7), 11))
def norms(a, v):
    unit = a / np.linalg.norm(a, axis=1, keepdims=True)
    return unit, norm(a), norm(v), norm(v, 1), norm(a, ord=np.inf, axis=0)


@register_case(make_normal((5, 7), (7, 3), 7, 5))
def matrix_products(a, b, x, y):
    return a @ b, a @ x, y @ a, x @ x, np.dot(b.T, a.T), y.dot(a).dot(x), np.matmul(a, a.T)


@register_case(
    combine_factories(
        make_normal((2, 1, 5, 7), dtype=np.float32), make_integers(-9, 9, (3, 7, 2), dtype=np.int8)
    )
)
def stacked_products(a, b):
    return a @ b, b[0].T @ b[1], np.dot(a[0], b), (b[0] > 0) @ (b[1] > 0).T


@register_case(combine_factories(make_normal(5, 7), make_integers(0, 9, 3)))
def outer_products(x, y, n):
    return np.outer(x, y), np.add.outer(n, y), np.subtract.outer(x, x), np.maximum.outer(n, n)


@register_case(make_normal((3, 5, 7), (5, 7, 2), (7, 3)))
def tensor_contractions(s, t, a):
    return (
        np.tensordot(s, t),
        np.tensordot(s, a, axes=1),
        np.tensordot(s, a, axes=([0, 2], [1, 0])),
        np.tensordot(a[0], a[1], 0),
    )


@register_case(make_normal((5, 5), (3, 5, 7), (3, 7, 2), 5))
def einsums(a, s, t, v):
    return (
        np.einsum("bij,bjk->bik", s, t),
        np.einsum("ii", a),
        np.einsum("ii->i", a) * v,
        np.einsum("i,ij,j->", v, a, v),
        np.einsum("kj,ji", a, s[0]),
        np.einsum("...j,...j->...", s, s),
    )


@register_case(make_normal((3, 5), dtype=np.float32))
def constructors(a):
    scratch, twin = np.empty((2, *a.shape), a.dtype), np.empty_like(a)
    scratch[0], scratch[1] = a, 2.0
    twin.fill(1.5)
    return (
        scratch + twin,
        np.zeros(a.shape) + np.ones(5, dtype=np.int32),
        np.full((2, 3), 7),
        np.full_like(a, 0.1) + np.ones_like(a),
        np.zeros_like(a, dtype=bool),
    )


@register_case(make_normal(7))
def ranges_and_grids(v):
    n = v.size
    return (
        np.arange(n) * v,
        np.arange(20, 0, -3, dtype=np.int32),
        np.arange(0.0, 1.75, 0.25) + np.linspace(-1, 1, n),
        np.linspace(0, 2 * np.pi, 5, endpoint=False),
        np.eye(n) * v + np.eye(n, k=1),
        np.eye(3, 5, dtype=np.float32),
    )


@register_case(make_normal((5, 7)))
def rolls_and_flips(a):
    laplacian = np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 8, axis=1) - 3 * a
    return laplacian, np.roll(a, 3), np.roll(a, (1, -2), (0, 1)), np.flip(a) + np.flip(a, axis=1)


@register_case(combine_factories(make_normal((3, 5)), make_integers(0, 9, 7, dtype=np.uint8)))
def paddings(a, v):
    return (
        np.pad(a, 1),
        np.pad(a, ((0, 2), (1, 0)), constant_values=-1.0),
        np.pad(a, 2, mode="edge"),
        np.pad(v, (2, 3), mode="wrap"),
        np.pad(v, 3, "reflect"),
    )


@register_case(
    combine_factories(make_normal((3, 5), (2, 5), dtype=np.float32), make_integers(0, 9, (3, 2)))
)
def joins(a, b, n):
    return (
        np.concatenate([a, b, a[:0]]),
        np.concatenate((a, n), axis=1),
        np.stack([a[0], b[1], a[2] * 2]),
        np.stack((a, -a), axis=-1),
    )


@register_case(make_normal((5, 7), (2, 3, 3)))
def triangles(a, t):
    return np.tril(a), np.triu(a, 2), np.tril(a.T, k=-1), np.triu(t)


@register_case(make_integers(0, 256, (5, 7, 3), dtype=np.uint8))
def grey_levels(image):
    return (image * LUMA).sum(axis=-1), image[..., ::-1] // 2 + 1, image.ndim + len(image)
