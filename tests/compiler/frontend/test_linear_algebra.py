"""Compares linear algebra and Fourier transforms with NumPy's and SciPy's."""

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU
from tests.helpers.backends import SCALAR, VECTOR
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    build_program,
    check_initial_point,
    get_size_hints,
    run_and_rebuild,
    run_in_python,
    run_module,
)
from tests.helpers.devices import Device
from tests.helpers.linear_algebra_calls import (
    ARGUMENTS,
    CALLS,
    UNROLLED_CALLS,
    build_kernel,
    create_array,
    create_definite,
)
from tests.helpers.resized_arguments import assert_module_matches

_IMPORTS = "import scipy.linalg\n"


def _mark_slow(line, is_slow):
    return pytest.param(line, id=line[:40], marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("line", [_mark_slow(line, bool(n % 4)) for n, line in enumerate(CALLS)])
def test_calls_match_cpython(line):
    kernel, args = build_kernel(line)
    assert_results_match(
        run_and_rebuild(VECTOR.emit_unit(kernel, args), args), run_in_python(kernel, args)
    )


@pytest.mark.slow
@pytest.mark.cuda_emulation
def test_unrolled_calls_run_on_gpu():
    kernel, args = build_kernel(", ".join(UNROLLED_CALLS[0:3:2]))
    assert_results_match(Device(SMALL_GPU).run_kernel(kernel, args), run_in_python(kernel, args))


def test_batch_of_small_inverses_is_vectorized_and_calls_no_library():
    kernel, args = "def kernel(a):\n    return np.linalg.inv(a)", (create_array(101, 4, 4),)
    assert "vectorize" in {step["step"] for step in check_initial_point(kernel, args)}
    assert not VECTOR.emit_unit(kernel, args).manifest.routines


def test_pivoting_keeps_residuals_small():
    matrices = create_array(64, 5, 5) * 10.0 ** np.random.default_rng(0).integers(-9, 1, (64, 5, 5))
    matrices[:, 0, 0] = 0
    columns = create_array(64, 5, 1)
    kernel = "def kernel(a, b):\n    return np.linalg.solve(a, b)"
    solutions = VECTOR.compute_result(kernel, (matrices, columns))
    scales = np.abs(matrices).max((1, 2)) * np.abs(solutions).max((1, 2))
    assert (np.abs(matrices @ solutions - columns).max((1, 2)) < 1e-14 * scales).all()


def _replace_last(matrices, matrix):
    return np.concatenate([matrices[:-1], [matrix]])


@pytest.mark.parametrize("order", [3, pytest.param(17, marks=pytest.mark.slow)])
def test_invalid_matrices_raise_as_in_cpython(order):
    kernel = f"""{_IMPORTS}
def kernel(a, b, c, d):
    x = scipy.linalg.solve_triangular(c, d)
    return np.linalg.inv(a), np.linalg.cholesky(b), x, np.linalg.det(c)
"""
    valid = create_definite(16, order, order)
    singular = np.eye(order)
    singular[:3, :3] = np.arange(1, 10).reshape(3, 3)
    args = (valid, valid, valid, valid[0, 0])
    module = VECTOR.emit_unit(kernel, args)
    assert_module_matches(module, kernel, args)
    for index, value, error in [
        (0, _replace_last(valid, singular), np.linalg.LinAlgError),
        (1, _replace_last(valid, -valid[0]), np.linalg.LinAlgError),
        (2, _replace_last(valid, np.triu(valid[0], 1)), np.linalg.LinAlgError),
        (2, _replace_last(valid, np.where(np.tri(order), np.nan, 0)), ValueError),
        (3, np.full(order, np.inf), ValueError),
    ]:
        invalid = (*args[:index], value, *args[index + 1 :])
        for run in (
            lambda args: run_in_python(kernel, args),
            lambda args: run_module(module, args),
        ):
            with pytest.raises(error) as caught:
                run(invalid)
            assert caught.type is error


def test_determinants_of_singular_and_badly_scaled_matrices():
    kernel = (
        "def kernel(a):\n    return np.linalg.det(a), *np.linalg.slogdet(a), np.linalg.cond(a, 1)"
    )
    matrices = [np.zeros((3, 3)), np.ones((3, 3)), np.eye(3)[::-1], np.diag([1e200, 1e200, 1e-300])]
    args = (np.array(matrices),)
    actual, (expected, _) = SCALAR.compute_result(kernel, args), run_in_python(kernel, args)
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part, 1e-12)


@pytest.mark.slow
def test_residuals_of_least_squares_exist_only_at_full_rank():
    kernel = "def kernel(a, b):\n    return np.linalg.lstsq(a, b)"
    matrix, columns = ARGUMENTS["tall"], create_array(9, 2)
    module = VECTOR.emit_unit(kernel, (matrix, columns))
    for a in (matrix, matrix * [1, 1, 0, 1]):
        assert_module_matches(module, kernel, (a, columns))


@pytest.mark.slow
def test_calls_in_loops_and_branches_with_varying_sizes():
    kernel = f"""{_IMPORTS}
def kernel(a, x):
    total = np.zeros(len(x))
    for k in range(1, len(x)):
        if x[k] > 0:
            total[:k] += np.linalg.solve(a[:k, :k], x[:k]) + np.linalg.eigvalsh(a[:k, :k])
            total[:k] += scipy.linalg.solve_triangular(a[:k, :k], x[:k])
        else:
            total[:2] += np.linalg.inv(a[k - 1 : k + 1, k - 1 : k + 1])[0]
        total[k] += abs(np.fft.rfft(x[:k])).sum() + np.linalg.matrix_power(a / 30, k)[0, 0]
        total[0] += np.linalg.matrix_power(np.tri(2, dtype=int), k - 1)[1, 0]
    return total
"""
    check_initial_point(kernel, (ARGUMENTS["L"][0], ARGUMENTS["y"]))


@pytest.mark.slow
def test_one_build_serves_other_sizes():
    kernel = """
def kernel(small, large, signals):
    spectra = np.fft.rfft(signals, norm="ortho") * np.fft.rfftfreq(signals.shape[1])
    factors = np.linalg.svd(large, False).S, np.linalg.qr(large).R, np.linalg.solve(large, large[0])
    return np.linalg.inv(small), factors, np.fft.fftshift(np.fft.irfft(spectra, signals.shape[1]))
"""

    def create_arguments(count, order, length):
        return create_array(count, 3, 3), create_array(order, order), create_array(count, length)

    args = create_arguments(20, 9, 12)
    program = build_program(kernel, args, size_hints=get_size_hints(kernel, args))
    space = SearchSpace(program, HOST_TARGET)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), HOST_TARGET)
    for sizes in [(20, 9, 12), (37, 2, 7), (2, 20, 32)]:
        assert_module_matches(module, kernel, create_arguments(*sizes))


@pytest.mark.parametrize(
    ("line", "exception_name", "reason"),
    [
        ("np.linalg.inv(tall)", "LinAlgError", "not square"),
        ("np.linalg.svd(x)", "LinAlgError", "at least 2 dimensions"),
        ("np.linalg.solve(A, y)", "ValueError", "do not match"),
        ("np.linalg.lstsq(tall, x)", "LinAlgError", "Incompatible dimensions"),
        ("scipy.linalg.det(tall)", "ValueError", "not square"),
        ("np.fft.rfft(z)", "TypeError", "real array"),
        ("np.fft.fft(x, 0)", "ValueError", "at least 1"),
        ("np.fft.fft(x, norm='unit')", "ValueError", "`norm` must be"),
        ("np.linalg.matrix_power(I, I.sum())", None, "sign of the exponent"),
        ("scipy.linalg.qr(tall, mode='raw')", None, "`mode`"),
    ],
)
def test_invalid_calls_are_rejected_with_their_line(line, exception_name, reason):
    with pytest.raises(KernelError, match=reason) as caught:
        build_program(*build_kernel(line))
    assert (caught.value.exception_name, caught.value.position.line) == (exception_name, 3)


def test_catching_linalg_error_is_rejected_with_a_remedy():
    kernel = """
def kernel(a):
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return a
"""
    with pytest.raises(KernelError, match="cannot catch `LinAlgError`"):
        build_program(kernel, (np.eye(2),))
    remedy = (
        "def kernel(a):\n    return np.linalg.inv(a) if np.linalg.slogdet(a).sign != 0 else a * 1"
    )
    check_initial_point(remedy, (np.ones((2, 2)),))
