"""Tests of `LocalRunner`, mostly with faults injected into the generated C."""

import threading

import numpy as np
import pytest

from compiler.scheduling.recipe import parse_recipe
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    create_normal_arrays,
    make_step,
    matmul_loops,
)
from tests.helpers.runner_sessions import measure_recipe, measure_with_fault, open_session
from tools.servers import wait_until
from workers.compilation.toolchain import ToolchainError, find_compiler_command
from workers.local_runner import LocalRunner
from workers.outcome import TrialState, WorkloadError

M, K, N = 37, 259, 43


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def product(request, tmp_path_factory):
    """A session for a matrix product, its program and the C type of its elements."""
    args = create_normal_arrays((M, K), (K, N), dtype=request.param)
    with open_session(tmp_path_factory.mktemp("trials"), MATMUL_SOURCE, args) as (session, program):
        yield session, program, "float" if request.param is np.float32 else "double"


def test_correct_candidate_is_timed(product):
    outcome = measure_recipe(product[0], [make_step("vectorize", "j", length=4)])
    assert outcome.state == TrialState.OK
    assert outcome.ms > 0


@pytest.mark.slow
def test_missing_last_iteration_is_detected(product):
    session, program, _ = product
    outcome = measure_with_fault(
        session, program, transform=lambda text: text.replace(f"< {K};", f"< {K - 1};")
    )
    assert outcome.state == TrialState.WRONG_RESULT
    assert "the reference has" in outcome.message


def test_small_error_in_single_element_is_detected(product):
    session, program, c_type = product
    error = 0.05 if c_type == "float" else 1e-9
    outcome = measure_with_fault(
        session, program, after=f"(({c_type} *)arrays[2])[{M * N - 1}] += {error};"
    )
    assert outcome.state == TrialState.WRONG_RESULT
    assert f"`result[{M - 1}, {N - 1}]`" in outcome.message


def test_missing_write_is_detected_after_earlier_trial(product):
    session, program, c_type = product
    assert measure_recipe(session, [make_step("unroll", "j", factor=2)]).state == TrialState.OK
    element = f"(({c_type} *)arrays[2])[5]"
    outcome = measure_with_fault(
        session, program, f"{c_type} saved = {element};", f"{element} = saved;"
    )
    assert outcome.state == TrialState.WRONG_RESULT
    assert "is nan" in outcome.message


@pytest.mark.parametrize("write", [f"[{M * N}] = 0", "[-1] = 0", f"[{M * N + 3}] += 1"])
def test_out_of_bounds_write_is_detected(product, write):
    session, program, c_type = product
    outcome = measure_with_fault(session, program, after=f"(({c_type} *)arrays[2]){write};")
    assert (outcome.state, outcome.message) == (
        TrialState.WRONG_RESULT,
        "the kernel wrote outside `result`",
    )


def test_scratch_overrun_is_detected(product):
    outcome = measure_with_fault(*product[:2], after="*(char *)scratch = 0;")
    assert outcome.message == "the kernel wrote outside its scratch memory"


@pytest.mark.parametrize(
    ("fault", "state", "message"),
    [
        ("((volatile char *)arrays[2])[200000] = 0;", TrialState.CRASHED, "SIGSEGV"),
        ("*(volatile char *)arrays[0] = 0;", TrialState.CRASHED, "SIGSEGV"),
        ("__builtin_abort();", TrialState.CRASHED, "SIGABRT"),
        (
            "void *volatile p = __builtin_malloc(8L << 30); if (!p) return 12;",
            TrialState.WRONG_RESULT,
            "status 12",
        ),
        ("for (volatile int n = 0;; n = 0);", TrialState.TIMED_OUT, "more than"),
        ("not C", TrialState.BUILD_FAILED, "the compiler failed"),
    ],
)
@pytest.mark.slow
def test_runner_recovers_after_failed_trial(tmp_path, fault, state, message):
    with open_session(tmp_path, MATMUL_SOURCE, create_normal_arrays((M, K), (K, N))) as (
        session,
        program,
    ):
        outcome = measure_with_fault(session, program, fault)
        assert outcome.state == state
        assert message in outcome.message
        assert measure_recipe(session, []).state == TrialState.OK


def test_illegal_recipe_has_an_error_and_no_candidate(product):
    illegal, legal = product[0].build_candidates([parse_recipe([make_step("parallel", "k")]), []])
    assert illegal.candidate is None
    assert "loop `k` cannot run in parallel" in illegal.error
    assert legal.candidate and legal.error is None


def test_interrupt_kills_hanging_trial(tmp_path):
    marker_path = tmp_path / "started"
    hang = (
        f'int creat(const char *, int); creat("{marker_path}", 0600); for (volatile int n;; n = 1);'
    )
    runner, kernel = LocalRunner(), "def f(a):\n    a *= 2"
    with open_session(tmp_path, kernel, create_normal_arrays(9), runner=runner) as (
        session,
        program,
    ):
        threading.Thread(
            target=lambda: wait_until(marker_path.exists) and runner.interrupt()
        ).start()
        assert "SIGKILL" in measure_with_fault(session, program, hang).message


def test_updated_arguments_are_restored_between_runs(tmp_path):
    with open_session(tmp_path, "def f(a):\n    a *= 2", create_normal_arrays(9)) as (
        session,
        program,
    ):
        declarations = "static double first; double now = *(double *)arrays[0];"
        guard = f"{declarations} if (first && first != now) __builtin_abort(); first = now;"
        assert measure_with_fault(session, program, guard).state == TrialState.OK


@pytest.mark.slow
def test_wrong_index_is_detected_with_constant_examples(tmp_path):
    examples = {"A": np.ones((9, 9)), "B": np.ones((9, 9)), "C": np.zeros((9, 9))}
    with open_session(tmp_path, matmul_loops, examples.values(), examples) as (session, program):
        outcome = measure_with_fault(
            session, program, transform=lambda text: text.replace("9*i1 + i2", "9*i2 + i1")
        )
        assert outcome.state == TrialState.WRONG_RESULT


def test_degenerate_random_dataset_requires_example_data(tmp_path):
    kernel = "def f(a):\n    return np.sqrt(a - 100)"
    with (
        pytest.raises(WorkloadError, match="submit example data"),
        open_session(tmp_path, kernel, create_normal_arrays(9)),
    ):
        pass
    with open_session(tmp_path, kernel, create_normal_arrays(9), {"a": np.arange(200.0, 209)}) as (
        session,
        _,
    ):
        assert measure_recipe(session, []).state == TrialState.OK


def test_data_is_regenerated_with_positive_values_if_kernel_raises(tmp_path):
    kernel = "def f(a):\n    return sum(math.log(x) + math.asin(x) for x in a)"
    with open_session(tmp_path, kernel, create_normal_arrays(99)) as (session, _):
        assert measure_recipe(session, []).state == TrialState.OK


def test_catastrophic_cancellation_passes_verification(tmp_path):
    x = create_normal_arrays(4000, dtype=np.float32)[0]
    examples = {"A": np.concatenate([x, -x]), "B": np.concatenate([x, x])}
    with open_session(tmp_path, MATMUL_SOURCE, examples.values(), examples) as (session, _):
        assert (
            measure_recipe(session, [make_step("vectorize", "k", length=8)]).state == TrialState.OK
        )


def test_identical_source_is_measured_once_and_can_be_retimed(product):
    session = product[0]
    builds = session.build_candidates(
        [[], parse_recipe([make_step("permute", loops=["i", "k", "j"])])]
    )
    candidates = [build.candidate for build in builds]
    assert candidates[0] == candidates[1]
    assert session.measure_candidate(candidates[0], None) is session.measure_candidate(
        candidates[1], None
    )
    assert [outcome.state for outcome in session.retime_candidates(candidates, 0.05)] == [
        TrialState.OK
    ] * 2


def test_missing_compiler_raises_toolchain_error(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match="no C compiler was found: install gcc or clang"):
        find_compiler_command()
