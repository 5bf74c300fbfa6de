"""Kernels that call each function of linear algebra and each Fourier transform."""

# ruff: noqa: E501  Each line of a table is one kernel.

import re

import numpy as np

_random = np.random.default_rng(0)


def create_array(*shape, dtype=np.float64):
    values = _random.standard_normal(shape) + 1j * _random.standard_normal(shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def create_definite(*shape, dtype=np.float64):
    """Return positive definite matrices whose triangles differ, so that reading both is an error."""
    return create_array(*shape, dtype=dtype) + 3 * shape[-1] * np.eye(shape[-1], dtype=dtype)


# In upper case, square matrices: `A` to `Z` are unrolled, and `L` and `M` are too large for that.
ARGUMENTS = {
    "A": create_array(3, 3),
    "B": create_array(19, 3, 3),
    "F": create_definite(2, 2, dtype=np.float32),
    "I": np.array([[0, 2], [3, 1]]),
    "P": create_definite(19, 3, 3),
    "Z": create_definite(2, 2, 2, dtype=np.complex128),
    "L": create_definite(3, 9, 9),
    "M": create_definite(17, 17, dtype=np.complex128),
    "tall": create_array(9, 4),
    "wide": create_array(3, 21),
    "x": create_array(3),
    "y": create_array(9),
    "f": create_array(2, 5, 6, dtype=np.float32),
    "z": create_array(17, 6, dtype=np.complex128),
    "n": 3,
}
UNROLLED_CALLS = """
np.linalg.solve(A, x), np.linalg.solve(A, wide), np.linalg.inv(B), np.linalg.inv(I), np.linalg.det(B), np.linalg.slogdet(A).sign
np.linalg.solve(B, x), np.linalg.solve(A, B[:, :, :2]), np.linalg.solve(Z[:, None], F), np.linalg.inv(F), np.linalg.slogdet(Z), np.linalg.det(F)
np.linalg.cholesky(P), np.linalg.cholesky(Z, upper=True), scipy.linalg.cholesky(F), scipy.linalg.cho_solve(scipy.linalg.cho_factor(P[0]), wide)
scipy.linalg.solve_triangular(A, wide, lower=True), scipy.linalg.solve_triangular(Z, F, "C"), scipy.linalg.solve_triangular(B, x, 1, True, True)
np.linalg.matrix_power(I, 5), np.linalg.matrix_power(F, -n), np.linalg.matrix_power(A, 0), np.linalg.matmul(A, x), np.linalg.vecdot(B, x), np.linalg.tensordot(B, A), np.linalg.outer(x, y), np.linalg.cross(A, x), np.linalg.diagonal(B, offset=1), np.linalg.trace(B), np.linalg.matrix_power(A / 2, I.sum() * 3), np.linalg.multi_dot([x, wide, wide.T, A])
scipy.linalg.solve(F, F, assume_a="sym"), scipy.linalg.solve(Z, F[0], True, assume_a="pos"), scipy.linalg.inv(I), scipy.linalg.det(Z), scipy.linalg.norm(x), np.linalg.cond(F, 1)
np.linalg.tensorinv(F[:, None], 2), np.linalg.tensorsolve(F[:, None], F[0]), np.linalg.matrix_norm(B), np.linalg.vector_norm(B, axis=(0, 2), keepdims=True), np.linalg.inv(B[:, :0, :0]), np.linalg.det(B[:, :0, :0])
""".strip().splitlines()
LIBRARY_CALLS = """
np.linalg.solve(L, y), np.linalg.solve(M, z), np.linalg.inv(L.astype(np.float32)), np.linalg.slogdet(M), np.linalg.det(L), np.linalg.cholesky(L), np.linalg.cholesky(M, upper=True)
scipy.linalg.solve_triangular(M, z, "C", True), scipy.linalg.solve_triangular(M.real, z[:, 0].real, unit_diagonal=True), scipy.linalg.cho_solve(scipy.linalg.cho_factor(M, True), z)
np.linalg.qr(tall), np.linalg.qr(z, "complete").Q, np.linalg.qr(f, "r"), np.linalg.qr(wide, "raw"), scipy.linalg.qr(tall), scipy.linalg.qr(f, mode="r")
np.linalg.eigh(B), np.linalg.eigh(M, "U").eigenvectors, np.linalg.eigvalsh(F), *scipy.linalg.eigh(L), scipy.linalg.eigh(M, lower=False, subset_by_index=(1, 3)), scipy.linalg.eigh(A, P[0]), scipy.linalg.eigvalsh(A)
np.linalg.eig(A), np.linalg.eigvals(F), np.linalg.svd(tall), np.linalg.svd(z, False).Vh, np.linalg.svdvals(f), scipy.linalg.svd(wide, False), scipy.linalg.svdvals(I), np.linalg.norm(f, "nuc", (2, 0), True), np.linalg.norm(A, 2)
np.linalg.pinv(tall), np.linalg.pinv(Z, 0.9), scipy.linalg.pinv(wide, return_rank=True), np.linalg.matrix_rank(np.outer(x, y)), np.linalg.cond(B), np.linalg.lstsq(wide, x), scipy.linalg.lstsq(tall, y)
""".strip().splitlines()
FOURIER_CALLS = """
np.fft.fft(z, axis=0), np.fft.ifft(y, 12, norm="ortho"), np.fft.rfft(wide), np.fft.rfft(f, 4, 1, "forward"), np.fft.irfft(z), np.fft.irfft(z, 7), np.fft.hfft(z), np.fft.ihfft(I), np.fft.fftfreq(7, 0.1), np.fft.rfftfreq(2 * n)
np.fft.fft2(f), np.fft.ifft2(z, (4, 7)), np.fft.rfft2(tall), np.fft.irfft2(z), np.fft.fftn(B, axes=(2, 0)), np.fft.ifftn(x), np.fft.rfftn(f), np.fft.irfftn(z, (5, -1), (1, 0)), np.fft.fftshift(wide), np.fft.ifftshift(wide, 1)
scipy.fft.fft(f), scipy.fft.ifft(z), scipy.fft.rfft(y, scipy.fft.next_fast_len(13)), scipy.fft.irfft(y), scipy.fft.hfft(z, norm="forward"), scipy.fft.ihfft(y), scipy.fft.fftfreq(n), scipy.fft.rfftfreq(n, 2), scipy.fft.fftshift(y), scipy.fft.ifftshift(y)
scipy.fft.fft2(A), scipy.fft.ifft2(A), scipy.fft.rfft2(A), scipy.fft.irfft2(A), scipy.fft.fftn(A, 4), scipy.fft.ifftn(A, axes=0), scipy.fft.rfftn(A, workers=2), scipy.fft.irfftn(A, (3, 3))
""".strip().splitlines()
CALLS = UNROLLED_CALLS + LIBRARY_CALLS + FOURIER_CALLS


def build_kernel(line):
    """Return the source of a kernel that returns `line`, and those of `ARGUMENTS` that it uses."""
    names = [name for name in ARGUMENTS if re.search(rf"(?<![\w.]){name}\b", line)]
    source = f"import scipy.fft, scipy.linalg\ndef kernel({', '.join(names)}):\n    return {line}\n"
    return source, tuple(ARGUMENTS[name] for name in names)
