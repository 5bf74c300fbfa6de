"""The functions of `scipy.linalg` that are written in the kernel language.

The `overwrite` parameters only permit a change of the arguments, so they are ignored. As in
`composites`, the names of variables that hold arrays are part of stored keys.
"""

from typing import Any

import numpy as np
import scipy.linalg

from compiler.frontend.library.intrinsics import (
    as_matrices,
    as_square_matrices,
    call_routine,
    check_finite_array,
    get_real_type,
    get_scipy_result_type,
    get_working_type,
    refuse_call,
)
from compiler.frontend.library.linalg_source import (
    _convert_operand,
    _decompose_hermitian,
    _decompose_singular,
    _factorize_qr,
    _invert_singular_values,
    _solve_least_squares,
)


def _as_operand(a: Any, check_finite: Any) -> Any:
    a = np.asarray(a)
    if check_finite:
        check_finite_array(a)
    return np.asarray(a, get_scipy_result_type(a))


def _as_matrices(a: Any, check_finite: Any) -> Any:
    return _as_operand(as_matrices(a, "ValueError"), check_finite)


def _as_square_matrices(a: Any, check_finite: Any) -> Any:
    return _as_operand(as_square_matrices(a, "ValueError"), check_finite)


def _get_lower_mask(a: Any) -> Any:
    return np.tri(a.shape[-1], dtype=bool)


def _mirror_triangle(a: Any, lower: Any, conjugates: bool) -> Any:
    """Return the symmetric or, with `conjugates`, Hermitian matrix with a triangle of `a`."""
    mask = _get_lower_mask(a) if lower else _get_lower_mask(a).T
    if not conjugates:
        return np.where(mask, a, a.mT)
    return np.where(mask & mask.T, a.real, np.where(mask, a, a.mT.conj()))


def _solve_structured(a: Any, b: Any, assume_a: Any, lower: Any, transposed: Any) -> Any:
    """Solve, and read only the elements of `a` that the structure `assume_a` has."""
    if assume_a in ("pos", "positive definite"):
        factor = np.linalg.cholesky(a, upper=not lower)
        return scipy.linalg.cho_solve((factor, lower), b, check_finite=False)
    if assume_a in ("upper triangular", "lower triangular"):
        is_lower = assume_a == "lower triangular"
        return scipy.linalg.solve_triangular(a, b, int(transposed), is_lower, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirror_triangle(a, lower, assume_a in ("her", "hermitian"))
    elif assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        a = np.triu(np.tril(a, width), -width)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError("`assume_a` is not a matrix structure")
    return np.linalg.solve(a.mT if transposed else a, b)


def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    a, b = _as_square_matrices(np.atleast_2d(a), check_finite), _as_operand(b, check_finite)
    if transposed and np.result_type(a, b).kind == "c":
        raise NotImplementedError("`transposed` is not supported for complex matrices")
    return _solve_structured(a, np.atleast_1d(b), assume_a, lower, transposed)


def inv(
    a: Any,
    overwrite_a: Any = False,
    check_finite: Any = True,
    *,
    assume_a: Any = None,
    lower: Any = False,
) -> Any:
    a = _as_square_matrices(a, check_finite)
    return _solve_structured(a, np.eye(a.shape[-1], dtype=a.dtype), assume_a, lower, False)


def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.det(_convert_operand(_as_square_matrices(a, check_finite)))


def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.cholesky(_as_square_matrices(np.atleast_2d(a), check_finite), upper=not lower)


def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    factor = cholesky(a, lower, overwrite_a, check_finite)
    return factor, np.full(factor.shape[:-2], lower)


def qr(a: Any, overwrite_a: Any = False, *, mode: Any = "full", check_finite: Any = True) -> Any:
    if mode not in ("full", "economic", "r"):
        refuse_call("this `mode` of `qr` is not supported", "Use 'full', 'economic' or 'r'.")
    a = _as_matrices(a, check_finite)
    factors = _factorize_qr(_convert_operand(a), "reduced" if mode == "economic" else "complete")
    return tuple(np.asarray(part, a.dtype) for part in factors[mode == "r" :])


def svd(
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
) -> Any:
    return _decompose_singular(_as_matrices(a, check_finite), full_matrices, compute_uv)


def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return svd(a, False, False, overwrite_a, check_finite)


def _solve_generalized(a: Any, b: Any, lower: Any, has_vectors: bool) -> Any:
    """Reduce `a @ v = w * b @ v` to a standard problem and solve that, as LAPACK's `sygvd` does."""
    factor = np.linalg.cholesky(b if lower else b.mT.conj())
    half = scipy.linalg.solve_triangular(factor, _mirror_triangle(a, lower, True), 0, True)
    reduced = scipy.linalg.solve_triangular(factor, half.mT.conj(), 0, True)
    results = _decompose_hermitian(reduced, lower, has_vectors)
    if not has_vectors:
        return results
    return results[0], scipy.linalg.solve_triangular(factor, results[1], "C", True)


def _compute_eigenpairs(a: Any, lower: Any, first: Any, count: Any) -> Any:
    """Return `count` eigenvalues from index `first`, and their vectors with SciPy's signs."""
    outputs = (get_real_type(a.dtype), a.shape[:-1]), (a.dtype, (*a.shape[:-1], count))
    inputs = a, np.int64(lower), np.int64(first)
    w, v = call_routine("linalg.eigh_range", inputs, outputs, a.ndim - 2)
    return w[..., :count].copy(), v


def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    a = _as_square_matrices(a, check_finite)
    if driver not in ((None, "evr", "evd") if b is None else (None, "gvd")):
        refuse_call("this `driver` of `eigh` is not supported", "Omit it.")
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else subset_by_index
    if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise ValueError("`subset_by_index` is not a range of eigenvalue indices")
    if b is None and not eigvals_only and driver != "evd" and a.shape[-1] > 0:
        results = _compute_eigenpairs(a, lower, first, last - first + 1)
    elif subset_by_index is not None and not eigvals_only:
        refuse_call("`subset_by_index` is not supported with `b` or `driver`", "Slice the results.")
    elif b is None:
        results = _decompose_hermitian(a, lower, not eigvals_only)
    else:
        results = _solve_generalized(
            a, _as_square_matrices(b, check_finite), lower, not eigvals_only
        )
    if eigvals_only:
        return results[0][..., first : last + 1].copy()
    return list(results) if a.ndim > 2 else results


def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
    )


def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: Any = False,
    check_finite: Any = True,
) -> Any:
    u, s, vh = svd(np.conj(a), False, check_finite=check_finite)
    offset = 0.0 if atol is None else atol
    ratio = max(np.shape(a)[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
    if offset < 0 or ratio < 0:
        raise ValueError("`atol` and `rtol` must not be negative")
    cutoff = offset + np.max(s, -1, keepdims=True, initial=0) * ratio
    inverse = _invert_singular_values(u, s, vh, cutoff)
    return (inverse, np.sum(s > cutoff, -1)) if return_rank else inverse


def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a, b = _as_matrices(a, check_finite), _as_operand(b, check_finite)
    dtype, (m, n) = np.result_type(a, b), a.shape[-2:]
    columns = b[:, None] if b.ndim == 1 else b
    if columns.shape[-2] != m:
        raise ValueError("`a` and `b` differ in their number of rows")
    batch = (a[..., :1, :1] + columns[..., :1, :1]).shape[:-2]
    x, residuals, rank, s = _solve_least_squares(
        np.broadcast_to(np.asarray(a, get_working_type(dtype)), (*batch, m, n)),
        np.broadcast_to(
            np.asarray(columns, get_working_type(dtype)), (*batch, *columns.shape[-2:])
        ),
        np.finfo(dtype).eps if cond is None else cond,
    )
    if m > n:
        residuals = np.where(rank[..., None] < n, np.nan, residuals).astype(dtype)
        residuals = residuals[..., 0].copy() if b.ndim == 1 else residuals
    else:
        residuals = np.zeros((*batch, 0), dtype)
    x = x[..., 0] if b.ndim == 1 else x
    return x.astype(dtype), residuals, rank.astype(np.int64)[()], s.astype(get_real_type(dtype))


def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    a = np.asarray(a)
    if check_finite:
        check_finite_array(a)
    result = np.linalg.norm(a, ord, axis, keepdims)
    # For these, SciPy calls BLAS or LAPACK, whose wrappers return a Python float.
    is_native = ord in (None, 2) if a.ndim == 1 else a.ndim == 2 and ord in (1, np.inf)
    is_whole = axis is None and not keepdims and a.size > 0 and a.dtype.kind in "fc"
    return float(result) if is_native and is_whole else result
