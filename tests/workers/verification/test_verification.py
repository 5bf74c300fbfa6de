"""Tests of verification for integer, bool and complex outputs, and for problematic inputs."""

import numpy as np
import pytest

from tests.helpers.compilation import create_normal_arrays, make_step
from tests.helpers.runner_sessions import measure_recipe, measure_with_fault, open_session
from workers.outcome import TrialState, WorkloadError
from workers.sandbox import dataset_setup

GATHER = "def f(a, at):\n    return a[at - 100]"
COLLATZ = """
def f(starts):
    steps = 0
    for n in starts:
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps += 1
    return steps
"""


@pytest.mark.slow
def test_every_dtype_is_poisoned_and_compared(tmp_path):
    kernel = "def f(a, z, n, w):\n    return a * n + 2**60, a * 0 - 1, a >= 0, z * w"
    args = np.ones(50, np.int64), np.ones(50, np.complex64), 3, np.complex64(1 + 2j)
    with open_session(tmp_path, kernel, args) as (session, program):
        assert measure_recipe(session, []).state == TrialState.OK
        faults = ["((long *)arrays[2])[7] += 1;", "((float *)arrays[5])[7] += 0.01;"]
        outcomes = [measure_with_fault(session, program, after=code) for code in faults]
        for c_type, index in [("long", 3), ("char", 4)]:
            element = f"(({c_type} *)arrays[{index}])[7]"
            outcomes.append(
                measure_with_fault(
                    session, program, f"{c_type} old = {element};", f"{element} = old;"
                )
            )
        assert [outcome.state for outcome in outcomes] == [TrialState.WRONG_RESULT] * 4


@pytest.mark.slow
def test_only_rounding_sensitive_integers_may_differ(tmp_path):
    kernel = "def f(A):\n    return np.argmax(A.sum(axis=2), axis=1)"
    (A,) = create_normal_arrays((200, 5, 64), dtype=np.float32)
    A[:100] = np.random.default_rng(0).permuted(np.tile(A[0, 0], (100, 5, 1)), axis=2)
    with open_session(tmp_path, kernel, [A], {"A": A}) as (session, program):
        assert measure_recipe(session, []).state == TrialState.OK
        ties = "for (int n = 0; n < 100; n++) ((long *)arrays[1])[n] = n % 5;"
        assert measure_with_fault(session, program, after=ties).state == TrialState.OK
        non_ties = ties.replace("[n]", "[n + 100]")
        assert measure_with_fault(session, program, after=non_ties).state == TrialState.WRONG_RESULT


@pytest.mark.parametrize("result", ["np.argmin(d, axis=1)", "np.where(d < 10, d, 0)"])
@pytest.mark.slow
def test_discontinuous_results_after_cancellation_are_verified(tmp_path, result):
    distances = "(p * p).sum(1)[:, None] - 2 * p @ q.T + (q * q).sum(1)"
    kernel = f"def f(p, q):\n    d = {distances}\n    return {result}"
    p, q = (array / 4 + 3 for array in create_normal_arrays((5000, 64), (20, 64), dtype=np.float32))
    with open_session(tmp_path, kernel, [p, q], {"p": p, "q": q}) as (session, _):
        assert measure_recipe(session, []).state == TrialState.OK


@pytest.mark.slow
def test_chaotic_kernel_without_float_inputs_is_verified(tmp_path):
    kernel = """
    def f(counts):
        for i in range(len(counts)):
            x = (i + 1) / 1001
            for _ in range(200):
                x = 3.9 * x - 3.9 * x * x
                counts[i] += x > 0.5
    """
    with open_session(tmp_path, kernel, [np.zeros(999, np.int32)]) as (session, _):
        assert measure_recipe(session, []).state == TrialState.OK


def test_generated_integers_are_valid_indices(tmp_path):
    args = np.ones(5), np.zeros(99, np.int16)
    with open_session(tmp_path, "def f(a, at):\n    return a[at]", args) as (session, _):
        assert measure_recipe(session, [make_step("unroll", "i", factor=2)]).state == TrialState.OK


@pytest.mark.parametrize(
    ("kernel", "arrays", "has_examples", "message"),
    [
        (GATHER, {"a": np.ones(5), "at": np.arange(9)}, True, "the kernel raises IndexError"),
        (GATHER, {"a": np.ones(5), "at": np.arange(9)}, False, "(?s)example data.*IndexError"),
        (COLLATZ, {"starts": np.arange(99)}, False, "submit example data.*does not end"),
    ],
    ids=["raises", "raises on generated data", "does not end"],
)
@pytest.mark.slow
def test_invalid_inputs_raise_workload_error(
    tmp_path, monkeypatch, kernel, arrays, has_examples, message
):
    monkeypatch.setattr(dataset_setup, "UNBOUNDED_LOOP_TIMEOUT_SECONDS", 0)
    with (
        pytest.raises(WorkloadError, match=message),
        open_session(tmp_path, kernel, arrays.values(), arrays if has_examples else None),
    ):
        pass


@pytest.mark.parametrize(
    ("kernel", "examples"),
    [(GATHER, {"a": np.ones(5), "at": np.full(9, 101)}), (COLLATZ, {"starts": np.full(99, 27)})],
    ids=["raises", "does not end"],
)
@pytest.mark.slow
def test_invalid_generated_data_does_not_fail_job_with_valid_examples(tmp_path, kernel, examples):
    with open_session(tmp_path, kernel, examples.values(), examples) as (session, _):
        assert measure_recipe(session, []).state == TrialState.OK


@pytest.mark.slow
def test_nan_is_detected_where_equal_products_cancel(tmp_path):
    kernel, (lengths,) = "def f(c, b):\n    return np.sqrt(c * c - b * b)", create_normal_arrays(99)
    with open_session(tmp_path, kernel, [lengths] * 2, {"c": lengths, "b": lengths}) as (
        session,
        program,
    ):
        fault = '((double *)arrays[2])[7] = __builtin_nan("");'
        assert measure_with_fault(session, program, after=fault).state == TrialState.WRONG_RESULT


@pytest.mark.slow
def test_write_only_kernel_needs_no_example_data(tmp_path):
    with open_session(tmp_path, "def f(a):\n    a[:] = 0", create_normal_arrays(9)) as (
        session,
        program,
    ):
        assert measure_recipe(session, []).state == TrialState.OK
        assert measure_with_fault(session, program, "return 0;").state == TrialState.WRONG_RESULT


PREFIX_SUM_DIFFERENCES = """
def difference_prefix_sums(values):
    totals = np.zeros(len(values))
    for row in range(len(values)):
        for column in range(row):
            totals[row] += values[column]
    return totals[1:] - totals[:-1]
"""
IMPLICIT_SOLVE = """
def solve_columns(velocity, state, rate):
    factors, solution = np.empty_like(state), np.empty_like(state)
    factors[0], solution[0] = 0.0, state[0]
    for level in range(1, len(state)):
        lower, upper = -0.25 * velocity[level], 0.25 * velocity[level + 1]
        pivot = 1.0 / (rate - lower - upper - lower * factors[level - 1])
        factors[level] = upper * pivot
        solution[level] = (rate * state[level] - lower * solution[level - 1]) * pivot
    for level in range(len(state) - 2, -1, -1):
        solution[level] -= factors[level] * solution[level + 1]
    return rate * (solution - state)
"""
SERIAL_SUM = """
def sum_values(values):
    total = values[0] * 0
    for index in range(len(values)):
        total += values[index]
    return total
"""
generate_uniform = np.random.default_rng(1).random


@pytest.mark.parametrize(
    ("kernel", "arrays", "scalars", "recipe", "fault"),
    [
        pytest.param(
            PREFIX_SUM_DIFFERENCES,
            {"values": generate_uniform(900)},
            [],
            [make_step("vectorize", "column", length=8)],
            "((double *)arrays[1])[700] += 1e-9;",
            id="difference_of_sums",
        ),
        pytest.param(
            "def compute_distances(x):\n    squares = (x * x).sum(axis=1)\n"
            "    return np.sqrt(squares[:, None] + squares - 2 * (x @ x.T))",
            {"x": generate_uniform((50, 64))},
            [],
            [],
            '((double *)arrays[1])[7] = __builtin_nan("");',
            id="rounding_decides_nan",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            IMPLICIT_SOLVE,
            {"velocity": generate_uniform((81, 12_001)), "state": generate_uniform((80, 12_001))},
            [0.15],
            [],
            "((double *)arrays[2])[5] += 1e-9;",
            id="recurrence",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            SERIAL_SUM,
            {"values": np.r_[0.0, np.full(10**6, 0.1)]},
            [],
            [make_step("vectorize", "index", length=8)],
            "*(double *)arrays[1] += 0.1;",
            id="biased_float64_sum",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            SERIAL_SUM,
            {"values": np.r_[0, np.full(10**5, 0.1)].astype(np.float32)},
            [],
            [],
            "*(float *)arrays[1] *= 1.01;",
            id="biased_float32_sum",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_internal_rounding_errors_pass_and_injected_faults_fail(
    tmp_path, kernel, arrays, scalars, recipe, fault
):
    with open_session(tmp_path, kernel, [*arrays.values(), *scalars], arrays) as (session, program):
        assert measure_recipe(session, recipe).state == TrialState.OK
        assert measure_with_fault(session, program, after=fault).state == TrialState.WRONG_RESULT
