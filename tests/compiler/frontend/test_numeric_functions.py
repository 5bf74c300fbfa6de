"""Compares the library's histograms, lookups and other small functions with NumPy and SciPy."""

import numpy as np
import pytest

from compiler.pipeline import emit_kernel
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    build_program,
    emit_module,
    get_size_hints,
    run_in_python,
    run_module,
)
from tests.helpers.devices import parametrize_devices
from tests.helpers.numeric_calls import (
    ARGUMENTS,
    COMMON_CALLS,
    CPU_CALLS,
    RARE_CALLS,
    build_kernel_source,
)

ARGS = tuple(ARGUMENTS.values())


def get_case_id(line):
    return line[:30]


@parametrize_devices
@pytest.mark.parametrize("line", COMMON_CALLS, ids=get_case_id)
def test_common_call_matches_cpython(line, device):
    kernel = build_kernel_source(line)
    assert_results_match(device.run_kernel(kernel, ARGS), run_in_python(kernel, ARGS))


@pytest.mark.slow
@pytest.mark.parametrize("line", RARE_CALLS + CPU_CALLS, ids=get_case_id)
def test_rare_call_matches_cpython(line):
    kernel = build_kernel_source(line)
    actual = run_module(emit_module(kernel, ARGS, []), ARGS)
    assert_results_match(actual, run_in_python(kernel, ARGS))


@pytest.mark.slow
def test_one_build_serves_several_sizes():
    kernel = """
        def kernel(x, knots):
            counts, edges = np.histogram(x, len(knots))
            bins = np.digitize(x, knots)
            return counts, np.interp(x, knots, knots**2), np.gradient(x), np.bincount(bins)
    """
    rng = np.random.default_rng(0)
    calls = [(rng.normal(size=size), np.sort(rng.normal(size=size // 3))) for size in (60, 9, 900)]
    program = build_program(kernel, calls[0], size_hints=get_size_hints(kernel, calls[0]))
    module = emit_kernel(program, [], HOST_TARGET)
    for args in calls:
        assert_results_match(run_module(module, args), run_in_python(kernel, args))


@pytest.mark.slow
def test_special_functions_keep_relative_accuracy():
    kernel = """
        from scipy import special
        def kernel(p):
            near_half = 0.5 + p / 4
            return np.stack((
                special.ndtri(p), special.ndtri(near_half), special.erfinv(p), special.logit(p),
                special.logit(near_half), special.logsumexp(np.stack((0 * p, np.log(p))), 0),
                np.i0(p * 60), np.spacing(p), special.gammaln(p * 30), special.gammaln(1 / p),
                special.gammaln(np.floor(p * 9)), np.ldexp(*np.frexp(p)) - p,
            ))
    """
    args = (np.concatenate((np.geomspace(1e-300, 0.01, 200), np.linspace(0.01, 0.999, 200))),)
    actual, _ = run_module(emit_module(kernel, args, []), args)
    np.testing.assert_allclose(actual, run_in_python(kernel, args)[0], rtol=1e-13)


@pytest.mark.slow
def test_invalid_data_raises_numpys_exception():
    calls = [
        "np.histogram(odd)",
        "np.histogram(x, x)",
        "np.histogram(x, 3, (x[0] + 1, x[0]))",
        "np.digitize(x, x)",
        "np.bincount(I - 1)",
        "np.nanargmax(holes, 0)",
        "np.choose(I, [x, y])",
        "math.factorial(-I[0])",
    ]
    branches = [f"if I[-1] == {index}: {call}" for index, call in enumerate(calls)]
    kernel = build_kernel_source("; ".join([*branches, "0"]))
    module = emit_module(kernel, ARGS, [])
    for index in range(len(calls)):
        args = tuple((ARGUMENTS | {"I": np.append(ARGUMENTS["I"][:-1], index)}).values())
        with pytest.raises(ValueError):
            run_in_python(kernel, args)
        with pytest.raises(ValueError):
            run_module(module, args)


@pytest.mark.slow
def test_round_of_python_float_equals_pythons():
    kernel = """
        def kernel(x):
            rounded = np.empty((len(x), 3))
            for i in range(len(x)):
                rounded[i] = round(float(x[i]), 0), round(float(x[i]), 2), round(float(x[i]), 15)
            return rounded
    """
    args = (
        np.concatenate((np.arange(-3000, 3000) / 1000, ARGUMENTS["odd"], [1e308, 1e15 + 0.125])),
    )
    actual, _ = run_module(emit_module(kernel, args, []), args)
    np.testing.assert_array_equal(actual, run_in_python(kernel, args)[0])
