"""Kernels that cover the language, each with its arguments."""

import math

import numpy as np

from benchmarks.kernels import cholesky as cholesky_file
from benchmarks.kernels import gauss_seidel as gauss_seidel_file
from benchmarks.kernels import gram_lower as gram_lower_file
from tests.helpers.compilation import create_normal_arrays, matmul_loops

CASES = {matmul_loops: create_normal_arrays((17, 23), (23, 19), (17, 19), dtype=np.float32)}


def case(*args):
    def register(kernel):
        CASES[kernel] = args
        return kernel

    return register


@case(*create_normal_arrays((13, 17), (17, 19)))
def product(A, B):
    return A @ B


@case(*create_normal_arrays((3, 1, 9, 7), (2, 7, 11), dtype=np.float32))
def broadcast_batches(A, B):
    return A @ B


@case(*create_normal_arrays((21, 13), (19, 13)))
def transposed_operand(A, B):
    return np.matmul(A, B.T)


@case(*create_normal_arrays((37, 29), 29))
def two_matvecs(A, x):
    y = A.T @ (A @ x)
    return y, y @ x


@case(*create_normal_arrays((9, 14), dtype=np.float32), *create_normal_arrays((14, 11)))
def mixed_precision(A, B):
    return 2 * (A @ B) - 0.1 * B[0]


@case(*create_normal_arrays((15, 21), (21, 18), (15, 18)), 1.5, np.float32(0.25))
def gemm(A, B, C, alpha, beta):
    m, n = C.shape
    for i in range(m):
        for j in range(n):
            total = 0.0
            for k in range(len(B)):
                term = A[i, k] * B[k, j]
                total += term
            C[i, j] = alpha * total + beta * C[i, j]
    return C


gram_lower = case(*create_normal_arrays((19, 23), (19, 19)))(gram_lower_file.kernel)


@case(*create_normal_arrays((13, 10), (10, 14), (13, 14)), 4)
def tiled_by_hand(A, B, C, size):
    for ii in range(0, A.shape[0], size):
        for k in range(A.shape[1]):
            stop = min(ii + size, A.shape[0])
            for i in range(ii, stop):
                factor = A[i, k]
                for j in range(B.shape[1]):
                    C[i, j] = C[i, j] - factor * B[k, j]


cholesky = case(create_normal_arrays((23, 23))[0] * 0.1 + 4 * np.eye(23))(cholesky_file.kernel)


@case(create_normal_arrays((18, 18))[0] + 20 * np.eye(18))
def lu_in_place(A):
    for k in range(len(A)):
        for i in range(k + 1, len(A)):
            factor = A[i, k] / A[k, k]
            A[i, k] = factor
            for j in range(k + 1, len(A)):
                A[i, j] -= factor * A[k, j]


gauss_seidel = case(*create_normal_arrays((17, 23), (17, 23)), 0.1, 3)(gauss_seidel_file.kernel)


@case(*create_normal_arrays((2, 9, 11, 5), (3, 3, 5, 7), dtype=np.float32))
def convolution_by_taps(x, w):
    rows, columns = x.shape[1] - 2, x.shape[2] - 2
    out = np.zeros((x.shape[0], rows, columns, w.shape[3]), dtype=np.float32)
    for i in range(3):
        for j in range(3):
            out += x[:, i : i + rows, j : j + columns, :] @ w[i, j]
    return out


@case(*create_normal_arrays((9, 11, 5), (3, 3, 5, 13), (7, 9, 13)))
def convolution_by_loops(x, w, out):
    for y in range(7):
        for z in range(9):
            for o in range(13):
                for p in range(3):
                    for q in range(3):
                        for c in range(5):
                            out[y, z, o] += x[y + p, z + q, c] * w[p, q, c, o]


@case(*create_normal_arrays(31, 9, 39))
def polynomial_product(a, b, c):
    for i in range(a.size):
        for j in range(b.size):
            c[i + j] += a[i] * b[j]


@case(*create_normal_arrays((19, 21), dtype=np.float32))
def blur(image):
    return (image[:-2] + image[1:-1] + image[2:]) / 3


@case(*create_normal_arrays(101, (17, 17)))
def assigned_onto_itself(a, b):
    a[1:] = a[:-1] + 1.0
    a[::-1] *= a
    b[:] = b.T - b


@case(*create_normal_arrays((41, 38)))
def stepped_ranges(a):
    for i in range(a.shape[0] - 2, 0, -3):
        for j in range(1, a.shape[1], 2):
            a[i, j] = a[i + 1, j - 1] * 2.0


@case(*create_normal_arrays((31, 27), 27))
def last_write_wins(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[j] = a[i, j]


@case(*create_normal_arrays(103, 103, dtype=np.float32))
def running_sum_is_read(a, out):
    total = 0
    for i in range(a.shape[0]):
        total += a[i]
        out[i] = total
    return total


@case(*create_normal_arrays(35, (5, 33)))
def copies_and_views(a, b):
    first = a[0]
    a[0] = 9.0
    a[1:] += first
    row = b[2]
    row *= 3.0
    other = b
    other = other + 1.0
    return other, first


@case(*create_normal_arrays(67, 67))
def wrapped_indices(a, out):
    n = len(a)
    for i in range(n):
        out[i] = a[i - 1] - a[-2] + a[(i + 5) % n] * a[i // 2] + a[max(i - 3, 0)] * i


@case(*create_normal_arrays((5, 0), (0, 7), (0, 5)))
def empty_extents(a, b, c):
    return a @ b, c @ a, c * 2


@case(*create_normal_arrays(9, 9, 9))
def names_that_c_reserves(int, double, λ):
    register = int * double
    return register + λ


@case(*create_normal_arrays((13, 15), (13, 15)))
def guards(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            if i > 0 and j != i:
                out[i, j] = a[i - 1, j]
            elif (i + j) % 3 == 0 or not 2 <= j < 9:
                out[i, j] += a[i, j + 1] if j < 14 else 0.5


@case(*create_normal_arrays(45, 45), 0.25)
def branches_on_data(a, out, limit):
    count, peak = 0, -np.inf
    for i in range(len(a)):
        if a[i] > limit:
            a[i] = 0.0
            count += 1
            value = 1
        else:
            value = a[i] ** 2
        out[i] = value
        peak = max(peak, value)
    return count, peak


@case(*create_normal_arrays(21, 21))
def swaps(a, b):
    previous, current = 0.0, 1.0
    for i in range(len(a)):
        a[i], b[i] = b[i], a[i] + previous
        previous, current = current, previous + current / 2


@case(np.array([0.0, -0.0, np.nan, np.inf, -np.inf, 800.0, -2.0, 0.5, 3.0] * 3))
def special_values(a):
    return np.maximum(a, 0.0), np.minimum(1, a), 1 / (a * 0.0), np.exp(a), a**0.5, abs(-a) ** 1.5


@case(*create_normal_arrays((7, 19), dtype=np.float32), 3)
def functions(a, n):
    out = np.ones_like(a)
    for i in range(a.shape[0]):
        row = np.tanh(a[i]) + np.sin(a[i, ::-1]) * np.cos(n * np.pi)
        for j in range(a.shape[1]):
            out[i, j] *= math.sqrt(abs(row[j])) + np.log(2 + n) / float(j + 1)
    return out[None, ..., 1:]


@case(*create_normal_arrays(50), 7, True)
def integer_parameters(a, n, flag):
    product = 1.0
    for i in range(n // 2, 2 * n):
        product *= a[i] if flag else 2
    return product, n


@case(np.array(2.5), *create_normal_arrays(5))
def zero_dimensional(scale, a):
    scale += a[0]
    return a * scale
