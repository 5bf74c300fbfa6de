"""The benchmark's own logic, with NumPy as the only peer and no service."""

import os
import pickle
import time
from functools import partial

import numpy as np
import pytest

from benchmarks.suite.cases import Case
from benchmarks.suite.comparison import ReferenceResult
from benchmarks.suite.interleaved_timing import benchmark_case, prepare_workload
from benchmarks.suite.peers import bind_numpy
from benchmarks.suite.report import format_report
from benchmarks.suite.results import CaseResult, SuiteRun
from benchmarks.timing import (
    ContenderError,
    Timing,
    TimingOptions,
    Workload,
    compare_contenders,
    measure_call_seconds,
)
from compiler.analysis.operation_counts import WorkEstimate, estimate_work
from tests.helpers.compilation import HOST_TARGET, ROOT
from workers.hardware.peak_performance import PeakPerformance, measure_peaks

FAST_OPTIONS = TimingOptions(round_count=2, round_seconds=0.001)


def get_tiny_case(name):
    return Case(ROOT / f"benchmarks/kernels/{name}.py", "tiny")


def prepare_tiny_workload(name, bind, directory):
    (path := directory / "answer").write_bytes(
        pickle.dumps(ReferenceResult.compute(get_tiny_case(name), directory))
    )
    return prepare_workload(get_tiny_case(name), bind, path)


def test_numpy_is_checked_and_timed_except_on_scalar_loops():
    [timing] = benchmark_case(get_tiny_case("heat2d"), ["numpy"], None, FAST_OPTIONS).values()
    assert (timing.state, len(timing.turns)) == ("ok", 2)
    assert benchmark_case(get_tiny_case("cholesky"), ["numpy"], None, FAST_OPTIONS) == {}


def test_failing_contender_does_not_stop_others():
    contenders = {
        "raises": partial(int, "x"),
        "dies": partial(os._exit, 3),
        "works": partial(Workload, int),
    }
    states = [
        timing.state for timing in compare_contenders(contenders, options=FAST_OPTIONS).values()
    ]
    assert states == ["failed", "failed", "ok"]


def test_hanging_contender_times_out():
    [timing] = compare_contenders(
        {"sleeps": partial(time.sleep, 600)}, options=TimingOptions(timeout_seconds=0.2)
    ).values()
    assert (timing.state, timing.ms) == ("hung", None)


@pytest.mark.parametrize(
    ("name", "fake_kernel", "message"),
    [
        ("matmul", lambda A, B: A @ B * (1 + 1e-6), "result 0"),
        ("matmul", lambda A, B: A @ B * np.nan, "result 0"),
        ("matmul", lambda A, B: (A @ B).T, "shape"),
        ("matmul", lambda A, B: None, "0 results"),
        ("matmul", lambda A, B: (A @ B, A.fill(0))[0], "changes argument 0"),
        ("heat2d", lambda *args: None, "argument 0"),
        ("shortest_paths", lambda *args: None, "argument 0"),
    ],
)
def test_reference_check_detects_wrong_results_and_side_effects(
    name, fake_kernel, message, tmp_path
):
    with pytest.raises(ContenderError, match=message) as error_info:
        prepare_tiny_workload(
            name, lambda module, args, directory: partial(fake_kernel, *args), tmp_path
        )
    assert error_info.value.timing.state == "wrong"


def test_workload_restores_arguments_before_each_call(tmp_path):
    observed_inputs = set()

    def bind_recording(module, args, directory):
        run = bind_numpy(module, args, directory)
        return lambda: observed_inputs.add(args[0].tobytes()) or run()

    workload = prepare_tiny_workload("heat2d", bind_recording, tmp_path)
    measure_call_seconds(workload, 0.001)
    assert len(observed_inputs) == 1


def test_operation_and_byte_counts_match_program():
    size = 8 * (13 * 17 + 17 * 19 + 13 * 19)
    assert estimate_work(get_tiny_case("matmul").build_program()) == WorkEstimate(
        {"float64": 2 * 13 * 17 * 19}, size, size
    )
    assert estimate_work(get_tiny_case("matmul_loops").build_program()).bytes == 4 * (
        17 * 23 + 23 * 19 + 2 * 17 * 19
    )
    triangle = estimate_work(get_tiny_case("gram_lower").build_program()).operations["float64"]
    assert triangle == pytest.approx(19 * 20 * 23, rel=0.02)


def test_peaks_cover_both_dtypes_and_requested_size():
    peaks = measure_peaks(HOST_TARGET, (1 << 16,), duration_seconds=0)
    assert (set(peaks.flops), set(peaks.bandwidths)) == ({"float32", "float64"}, {1 << 16})


def test_saved_run_is_loaded_reported_and_reused(tmp_path):
    def create_row(name, style, tilewright_timing):
        timings = {"numpy": Timing(ms=16), "numba": Timing(ms=8), "dace": Timing("rejected")}
        work = WorkEstimate({"float64": 500_000}, 1000, 1000)
        return CaseResult(
            name, "stencil", style, name, work, timings | {"tilewright": tilewright_timing}
        )

    rows = [create_row("a", "arrays", Timing(ms=1)), create_row("b", "loops", Timing(ms=4))]
    rows.append(create_row("c", "arrays", Timing("wrong")))
    rows[1].reused["numba"] = "earlier"
    run = SuiteRun(
        "now", "tiny", 0, "a machine", {}, PeakPerformance({"float64": 1e9}, {1 << 16: 1e9}), rows
    )
    run.save(path := tmp_path / "run.json")
    assert SuiteRun.load(path) == run
    assert [run.find_reusable_timings("b")[name][1] for name in ("numpy", "numba")] == [
        "now",
        "earlier",
    ]
    assert run.find_reusable_timings("an edited file") == {}
    for fragment in (
        "| a | 16.0 | **8.00** | rejected | 1.00 | 8.00 | 50% compute |",
        "**8.00**†",
        "all kernels (2): **4.00**",
        '"arrays" kernels (1): **8.00**',
        "Worst kernel: b",
        "has no time: c",
        "From another run, of earlier",
    ):
        assert fragment in format_report(run)
