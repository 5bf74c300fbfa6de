"""The routines of linear algebra. They call the LAPACK drivers that NumPy and SciPy call."""

from .bindings import Routine
from .blas_threads import BlasGufunc
from .lapack import Lapack

_SINGULAR = "LinAlgError", "Singular matrix"
_NOT_DEFINITE = "LinAlgError", "Matrix is not positive definite"
_NO_EIGENVALUES = "LinAlgError", "Eigenvalues did not converge"
_NO_SINGULAR_VALUES = "LinAlgError", "SVD did not converge"
_NO_MEMORY = "MemoryError", "cannot allocate the workspace of a matrix function"

_COPY = {"A": ("scalar", "m * n")}
_PIVOTS = {"P": ("int", "n")}

ROUTINES: dict[str, Routine] = {
    "linalg.solve": Lapack(
        "tw_matrix b, tw_matrix x",
        """LOAD(A, a, ld); LOAD(B, b, ld);
    info = LAPACKE_?gesv(n, (int)b.columns, A, ld, P, B, ld);
    STORE(x, B, ld);""",
        factor=1,
        buffers={**_COPY, **_PIVOTS, "B": ("scalar", "n * b.columns")},
        error=_SINGULAR,
    ),
    # The product of these pivots is the determinant.
    "linalg.signed_pivots": Lapack(
        "tw_matrix pivots",
        """LOAD(A, a, ld);
    info = LAPACKE_?getrf(n, n, A, ld, P);
    for (long i = 0; i < n; i++)
      ((scalar *)pivots.data)[i] = P[i] == i + 1 ? A[i * ld + i] : -A[i * ld + i];
    info = info < 0;""",
        factor=0.7,
        buffers=_COPY | _PIVOTS,
        error=_NO_MEMORY,
    ),
    "linalg.cholesky": Lapack(
        "long is_upper, tw_matrix factor",
        """LOAD(A, a, ld);
    info = LAPACKE_?potrf(is_upper ? 'U' : 'L', n, A, ld);
    for (long j = 0; j < n; j++)
      for (long i = is_upper ? j + 1 : 0; i < (is_upper ? n : j); i++) A[j * ld + i] = 0;
    STORE(factor, A, ld);""",
        factor=0.4,
        buffers=_COPY,
        error=_NOT_DEFINITE,
    ),
    # Replaces `b` by the solution. BLAS sees the transposes, and so solves `x @ a = b`.
    "linalg.solve_triangular": Lapack(
        "long is_lower, tw_matrix b",
        """int sizes[] = {b.columns, n, a.row_stride, b.row_stride}, *size = sizes;
    char *flag = is_lower ? "RUN" : "RLN";
    scalar one = 1;
    if (n && b.columns)
      ?trsm_(flag, flag + 1, flag + 2, flag + 2,
             size, size + 1, &one, a.data, size + 2, b.data, size + 3);
    info = 0;""",
        factor=1,
        buffers={},
        is_strided=False,
    ),
    # For sizes from data, whose loops cannot be tiled. BLAS sees the transposes.
    "linalg.gemm": Lapack(
        "tw_matrix b, tw_matrix product",
        """int sizes[] = {b.columns, m, n, b.row_stride, a.row_stride ?: 1, product.row_stride};
    int *size = sizes;
    char *flag = "N";
    scalar one = 1, zero = 0;
    if (m && b.columns)
      ?gemm_(flag, flag, size, size + 1, size + 2, &one, b.data, size + 3, a.data, size + 4,
             &zero, product.data, size + 5);
    info = 0;""",
        factor=2,
        buffers={},
        is_strided=False,
    ),
    "linalg.qr_reflectors": Lapack(
        "tw_matrix reflectors, tw_matrix scales",
        """LOAD(A, a, ld);
    info = LAPACKE_?geqrf(m, n, A, ld, scales.data);
    STORE(reflectors, A, ld);""",
        factor=2,
        buffers=_COPY,
        error=_NO_MEMORY,
    ),
    "linalg.qr_basis": Lapack(
        "tw_matrix scales, tw_matrix q",
        """LOAD(A, a, ld); LOAD(T, scales, k);
    info = LAPACKE_?orgqr(m, (int)q.columns, k, A, ld, T);
    STORE(q, A, ld);""",
        factor=2,
        buffers={"A": ("scalar", "m * tw_larger_size(n, q.columns)"), "T": ("scalar", "k")},
        error=_NO_MEMORY,
    ),
    "linalg.eigvalsh": Lapack(
        "long is_lower, tw_matrix w",
        """LOAD(A, a, ld);
    info = LAPACKE_?syevd('N', is_lower ? 'L' : 'U', n, A, ld, w.data);""",
        factor=4,
        buffers=_COPY,
        error=_NO_EIGENVALUES,
    ),
    "linalg.eigh": Lapack(
        "long is_lower, tw_matrix w, tw_matrix v",
        """LOAD(A, a, ld);
    info = LAPACKE_?syevd('V', is_lower ? 'L' : 'U', n, A, ld, w.data);
    STORE(v, A, ld);""",
        factor=10,
        buffers=_COPY,
        error=_NO_EIGENVALUES,
    ),
    # SciPy's default driver, whose vectors have other signs. `v` starts at eigenvalue `first`.
    "linalg.eigh_range": Lapack(
        "long is_lower, int first, tw_matrix w, tw_matrix v",
        """int found_count, last = first + v.columns;
    real zero = 0;
    LOAD(A, a, ld);
    info = LAPACKE_?syevr('V', 'I', is_lower ? 'L' : 'U', n, A, ld, zero, zero,
                          first + 1, last, zero, &found_count, w.data, V, ld, P);
    STORE(v, V, ld);""",
        factor=10,
        buffers={**_COPY, "V": ("scalar", "n * v.columns"), "P": ("int", "2 * n")},
        error=_NO_EIGENVALUES,
    ),
    "linalg.svdvals": Lapack(
        "tw_matrix s",
        """LOAD(A, a, ld);
    info = LAPACKE_?gesdd('N', m, n, A, ld, s.data, A, 1, A, 1);""",
        factor=8,
        buffers=_COPY,
        error=_NO_SINGULAR_VALUES,
    ),
    "linalg.svd": Lapack(
        "tw_matrix u, tw_matrix s, tw_matrix vh",
        """int is_full = u.columns == m && vh.rows == n, ldv = vh.rows;
    LOAD(A, a, ld);
    info = LAPACKE_?gesdd(is_full ? 'A' : 'S', m, n, A, ld, s.data, U, ld, V, ldv);
    STORE(u, U, ld); STORE(vh, V, ldv);""",
        factor=20,
        buffers={**_COPY, "U": ("scalar", "m * u.columns"), "V": ("scalar", "n * vh.rows")},
        error=_NO_SINGULAR_VALUES,
    ),
    # The rows of `x` after the first `n` have the norm of the residual.
    "linalg.lstsq": Lapack(
        "tw_matrix b, double rcond, tw_matrix x, tw_matrix rank, tw_matrix s",
        """int ldb = tw_larger_size(ld, n);
    LOAD(A, a, ld); LOAD(B, b, ldb);
    info = LAPACKE_?gelsd(m, n, (int)b.columns, A, ld, B, ldb, s.data, (real)rcond, rank.data);
    STORE(x, B, ldb);""",
        factor=10,
        buffers={**_COPY, "B": ("scalar", "tw_larger_size(ld, n) * b.columns")},
        error=_NO_SINGULAR_VALUES,
    ),
    # NumPy's wrappers also unpack LAPACK's pairs of complex conjugates.
    **{
        f"linalg.{name}": BlasGufunc(
            "numpy.linalg._umath_linalg",
            name,
            error=_NO_EIGENVALUES,
            work=lambda matrix, *results: 1000 + 25 * matrix[0] ** 3,
        )
        for name in ("eig", "eigvals")
    },
}
