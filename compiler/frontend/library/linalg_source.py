"""The functions of `numpy.linalg` that are written in the kernel language.

As in `composites`, the names of variables that hold arrays are part of stored keys.
"""

import math
from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import (
    as_matrices,
    as_square_matrices,
    call_routine,
    create_result_tuple,
    get_real_type,
    get_result_type,
    get_working_type,
    is_constant,
    refuse_call,
    specialize_integer,
)

# A larger or variable exponent takes a loop.
_MAX_UNROLLED_EXPONENT = 16


def _convert_operand(a: Any) -> Any:
    return np.asarray(a, get_working_type(get_result_type(a)))


def _combine_pivots(pivots: Any) -> Any:
    """Return the sign and the logarithm of the magnitude of the product of `pivots`."""
    magnitudes, is_singular = np.abs(pivots), np.any(pivots == 0, -1)
    signs = pivots / magnitudes if pivots.dtype.kind == "c" else np.where(pivots < 0, -1.0, 1.0)
    sign, logarithm = np.prod(signs, -1), np.sum(np.log(magnitudes), -1)
    return np.where(is_singular, 0, sign), np.where(is_singular, -np.inf, logarithm)


def _factorize_qr(a: Any, mode: str) -> Any:
    """Return what `qr` returns for `mode`, as a plain tuple and in the dtype of `a`."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    outputs: Any = (a.dtype, a.shape), (a.dtype, (*batch, min(m, n)))
    reflectors, tau = call_routine("linalg.qr_reflectors", (a,), outputs, len(batch))
    if mode == "raw":
        return reflectors.mT, tau
    is_complete = mode == "complete" and m > n
    r = np.triu(reflectors if is_complete else reflectors[..., : min(m, n), :])
    if mode == "r":
        return (r,)
    outputs = ((a.dtype, (*batch, m, r.shape[-2])),)
    (q,) = call_routine("linalg.qr_basis", (reflectors, tau), outputs, len(batch))
    return q, r


def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError("`mode` must be 'reduced', 'complete', 'r' or 'raw'")
    dtype = get_result_type(as_matrices(a))
    factors = tuple(np.asarray(part, dtype) for part in _factorize_qr(_convert_operand(a), mode))
    if mode == "r":
        return factors[0]
    return factors if mode == "raw" else create_result_tuple("QRResult", *factors)


def _decompose_hermitian(a: Any, is_lower: bool, has_vectors: bool) -> Any:
    """Return the eigenvalues and, with `has_vectors`, the eigenvectors, in the dtype of `a`."""
    values = get_real_type(a.dtype), a.shape[:-1]
    outputs = (values, (a.dtype, a.shape)) if has_vectors else (values,)
    routine = "linalg.eigh" if has_vectors else "linalg.eigvalsh"
    return call_routine(routine, (a, np.int64(is_lower)), outputs, a.ndim - 2)


def _is_lower_triangle(UPLO: Any) -> Any:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError("`UPLO` must be 'L' or 'U'")
    return UPLO in ("L", "l")


def eigh(a: Any, UPLO: Any = "L") -> Any:
    dtype = get_result_type(as_square_matrices(a))
    w, v = _decompose_hermitian(_convert_operand(a), _is_lower_triangle(UPLO), True)
    return create_result_tuple(
        "EighResult", np.asarray(w, get_real_type(dtype)), np.asarray(v, dtype)
    )


def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    dtype = get_result_type(as_square_matrices(a))
    (w,) = _decompose_hermitian(_convert_operand(a), _is_lower_triangle(UPLO), False)
    return np.asarray(w, get_real_type(dtype))


def _decompose_general(a: Any, has_vectors: bool) -> Any:
    """Return the complex eigenvalues and, with `has_vectors`, the eigenvectors."""
    a = as_square_matrices(a)
    if not np.all(np.isfinite(a)):
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
    outputs = ((np.complex128, a.shape[:-1]), (np.complex128, a.shape))[: 1 + has_vectors]
    routine = "linalg.eig" if has_vectors else "linalg.eigvals"
    results = call_routine(routine, (_convert_operand(a),), outputs, a.ndim - 2)
    return [np.asarray(part, np.result_type(get_result_type(a), 1j)) for part in results]


def eig(a: Any) -> Any:
    return create_result_tuple("EigResult", *_decompose_general(a, True))


def eigvals(a: Any) -> Any:
    return _decompose_general(a, False)[0]


def _decompose_singular(a: Any, full_matrices: Any, compute_uv: Any) -> Any:
    """Return what `svd` returns, as a plain tuple or an array, and in the dtype of `a`."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    values = get_real_type(a.dtype), (*batch, min(m, n))
    if not compute_uv:
        return call_routine("linalg.svdvals", (a,), (values,), len(batch))[0]
    left = a.dtype, (*batch, m, m if full_matrices else min(m, n))
    right = a.dtype, (*batch, n if full_matrices else min(m, n), n)
    if m == 0 or n == 0:
        u, vh = (
            np.broadcast_to(np.eye(*shape[-2:], dtype=dtype), shape).copy()
            for dtype, shape in (left, right)
        )
        return u, np.zeros(values[1], values[0]), vh
    return call_routine("linalg.svd", (a,), (left, values, right), len(batch))


def _compute_hermitian_svd(a: Any, compute_uv: Any) -> Any:
    if not compute_uv:
        return np.sort(np.abs(eigvalsh(a)))[..., ::-1]
    w, u = eigh(a)
    order = np.argsort(np.abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
    vh = (u * np.copysign(1.0, w)[..., None, :]).mT.conj()
    return create_result_tuple("SVDResult", u, np.abs(w), vh)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if hermitian:
        return _compute_hermitian_svd(a, compute_uv)
    dtype = get_result_type(as_matrices(a))
    factors = _decompose_singular(_convert_operand(a), full_matrices, compute_uv)
    if not compute_uv:
        return np.asarray(factors, get_real_type(dtype))
    u, s, vh = factors
    return create_result_tuple(
        "SVDResult",
        np.asarray(u, dtype),
        np.asarray(s, get_real_type(dtype)),
        np.asarray(vh, dtype),
    )


def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _solve_least_squares(a: Any, b: Any, rcond: Any) -> Any:
    """Return the solutions, residuals, ranks and singular values, for one batch shape."""
    batch, (m, n) = a.shape[:-2], a.shape[-2:]
    outputs = (
        (a.dtype, (*batch, max(m, n), b.shape[-1])),
        (np.int32, batch),
        (get_real_type(a.dtype), (*batch, min(m, n))),
    )
    rows, rank, s = call_routine("linalg.lstsq", (a, b, np.float64(rcond)), outputs, len(batch))
    if m == 0:
        rows[...] = 0
    residual_rows = rows[..., n:, :]
    return rows[..., :n, :], np.sum((residual_rows * residual_rows.conj()).real, -2), rank, s


def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("`a` must have 2 dimensions, and `b` 1 or 2")
    if len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    dtype, (m, n) = get_result_type(a, b), a.shape
    columns = b[:, None] if b.ndim == 1 else b
    column_count = columns.shape[1]
    # LAPACK needs a right-hand side.
    columns = columns if column_count else np.zeros((m, 1), b.dtype)
    x, residuals, rank, s = _solve_least_squares(
        np.asarray(a, get_working_type(dtype)),
        np.asarray(columns, get_working_type(dtype)),
        np.finfo(np.float64).eps * max(m, n) if rcond is None else rcond,
    )
    residuals = np.asarray(residuals, get_real_type(dtype))
    return (
        (x[:, 0] if b.ndim == 1 else x[:, :column_count]).astype(dtype),
        residuals[: (column_count if rank == n else 0) if m > n else 0],
        rank[()],
        np.asarray(s, get_real_type(dtype)),
    )


def _invert_singular_values(u: Any, s: Any, vh: Any, cutoff: Any) -> Any:
    """Return the pseudo-inverse from the SVD of a matrix's conjugate."""
    reciprocals = np.where(s > cutoff, 1 / s, 0)
    return vh.mT @ (reciprocals[..., None] * u.mT)


def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = "unset") -> Any:
    a = as_matrices(a)
    if rcond is not None and not isinstance(rtol, str):
        raise ValueError("`rtol` and `rcond` cannot both be set")
    if rcond is not None:
        ratio = rcond
    elif rtol is None:
        ratio = max(a.shape[-2:]) * np.finfo(get_result_type(a)).eps
    else:
        ratio = 1e-15 if isinstance(rtol, str) else rtol
    u, s, vh = svd(a.conj(), False, True, hermitian)
    cutoff = np.asarray(ratio)[..., None] * np.max(s, -1, keepdims=True, initial=0)
    return _invert_singular_values(u, s, vh, cutoff)


def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` cannot both be set")
    A = np.asarray(A)
    if A.ndim < 2:
        return int(np.any(A != 0))
    s = svd(A, False, False, hermitian)
    if tol is not None:
        return np.count_nonzero(s > np.asarray(tol)[..., None], -1)
    ratio = (
        max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else np.asarray(rtol)[..., None]
    )
    return np.count_nonzero(s > np.max(s, -1, keepdims=True, initial=0) * ratio, -1)


def cond(x: Any, p: Any = None) -> Any:
    x = as_matrices(x)
    if x.shape[-2] == 0 or x.shape[-1] == 0:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    identity = np.eye(x.shape[-2], x.shape[-1], dtype=x.dtype)
    if p is None or p in (2, -2):
        is_invalid = ~np.all(np.isfinite(x), (-2, -1))
        s = svdvals(np.where(np.asarray(is_invalid)[..., None, None], identity, x))
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        is_invalid = np.linalg.slogdet(x)[0] == 0
        regular = np.where(np.asarray(is_invalid)[..., None, None], identity, x)
        ratio = matrix_norm(regular, ord=p) * matrix_norm(np.linalg.inv(regular), ord=p)
    replacement = np.where(np.any(np.isnan(x), (-2, -1)), np.nan, np.inf).astype(ratio.dtype)
    return np.where(is_invalid | np.isnan(ratio), replacement, ratio)[()]


def _compute_spectral_norm(x: Any, ord: Any, axes: Any, keepdims: Any) -> Any:
    """Return the matrix norm of order 2, -2 or "nuc", for the handler of `norm`."""
    s = svdvals(np.moveaxis(x, axes, (-2, -1)))
    norm = np.sum(s, -1) if ord == "nuc" else np.max(s, -1, initial=0) if ord == 2 else s.min(-1)
    return np.expand_dims(norm, axes) if keepdims else norm


def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = np.asarray(x)
    if axis is not None and not isinstance(axis, tuple):
        return np.linalg.norm(x, ord, axis, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else axis
    moved = np.moveaxis(x, axes, tuple(range(len(axes))))
    norm = np.linalg.norm(moved.reshape((-1, *moved.shape[len(axes) :])), ord, 0)
    return np.expand_dims(norm, axes) if keepdims else norm


def _multiply_repeatedly(a: Any, n: int) -> Any:
    if n == 1:
        return a
    root = _multiply_repeatedly(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


def matrix_power(a: Any, n: Any) -> Any:
    a, n = as_square_matrices(a), specialize_integer(n)
    if np.asarray(n).dtype.kind not in "iu":
        raise TypeError("the exponent must be an integer")
    is_negative = bool(n < 0)
    if a.dtype.kind in "biu" and not is_constant(is_negative):
        refuse_call(
            "the dtype of this power of an integer matrix depends on the sign of the exponent",
            "Convert the matrix with `.astype(np.float64)`, or pass the exponent as an argument.",
        )
    base = np.linalg.inv(a) if is_negative else a
    if is_constant(n) and 0 < abs(n) <= _MAX_UNROLLED_EXPONENT:
        return _multiply_repeatedly(base, abs(n))
    power = np.broadcast_to(np.eye(a.shape[-1], dtype=base.dtype), a.shape).copy()
    square, remaining, is_identity = base.copy(), int(abs(n)), True
    while remaining:
        if remaining & 1:
            # A product with the identity would turn an infinity into NaNs.
            if is_identity:
                power[...] = square
            else:
                power[...] = power @ square
            is_identity = False
        remaining >>= 1
        if remaining:
            square[...] = square @ square
    return power


def tensorinv(a: Any, ind: Any = 2) -> Any:
    if ind <= 0:
        raise ValueError("`ind` must be positive")
    inverse = np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


def tensorsolve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    return np.vecdot(x1, x2, axis=axis)


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


def outer(x1: Any, x2: Any, /) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("`outer` needs two vectors")
    return np.outer(x1, x2)


def cross(x1: Any, x2: Any, /) -> Any:
    return np.cross(x1, x2)


def diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: Any = 0) -> Any:
    return np.trace(x, offset, -2, -1)
