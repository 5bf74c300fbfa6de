"""One job, or one recipe with cases, serves a range of shapes."""

import json
import pickle
import subprocess

import numpy as np
import pytest

import tilewright
from tests.helpers.cli import run_command
from tests.helpers.compilation import create_matmul_request, create_normal_arrays, make_step
from tests.helpers.http_client import create_http_client
from tests.tilewright.test_export import export_job, run_with_numpy_only

CASES = [
    make_step("case", sizes=["x.shape[0]", "steps"], below=500),
    make_step("case"),
    make_step("vectorize", "i", length=4),
]
C_PROGRAM = """
#include <stdio.h>
#include "tw_smooth.h"
int main(void) {
  double x[5] = {1, 2, 4, 8, 16}, result[4];
  tw_smooth_state *state;
  if (tw_smooth_open(&state) || tw_smooth_run(state, x, 2, result, 5)) return 1;
  printf("%g ", result[3]);
  puts(tw_smooth_message(tw_smooth_run(state, x, 2, result, -5)));
  tw_smooth_close(state);
}
"""


def smooth(x, steps):
    total = x * 2
    for _ in range(steps):
        total += x
    return total[1:] - total[:-1]


def scale(x, factor):
    return x * factor


def sum_axis(x, axis):
    return x.sum(axis)


@pytest.fixture(scope="module")
def tuned():
    small, medium, large = create_normal_arrays(20, 700, 5000)
    return tilewright.tune(
        smooth, small, 3, examples=[(large, 9), (medium, 2)], trials=3, start=CASES, seed=0
    )


@pytest.mark.slow
def test_result_accepts_other_shapes_without_builds(tuned, service_builds):
    restored = pickle.loads(pickle.dumps(tuned))
    for length, steps in [(3, 2), (33, 5), (9001, 4)]:
        (x,) = create_normal_arrays(length)
        for compiled in (tuned, restored):
            np.testing.assert_allclose(compiled(x, steps), smooth(x, steps), atol=1e-12)
    assert service_builds == []


@pytest.mark.slow
def test_job_reports_each_example(tuned, client):
    job = client.job(tuned.job)
    assert job["examples"][1] == {"x": "float64[5000]", "steps": "9"}
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 3
    for trial in tuned.trials:
        assert trial["ms"] == pytest.approx(np.prod(trial["example_ms"]) ** (1 / 3))
    assert "ms for x: float64[700], steps: 2" in run_command("show", tuned.job).stdout


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/jobs/{}/trials", "Example 2</th>"),
        ("/jobs/{}/recipe", "x: float64[5000], steps: 9"),
        ("/jobs/{}/code?trial=0", "500.0"),
        ("/jobs/{}/roofline", "intensity"),
        ("/v1/jobs/{}/trials.csv", "example1_ms,example2_ms"),
    ],
)
@pytest.mark.slow
def test_dashboard_shows_examples(tuned, path, text):
    with create_http_client() as http:
        assert text in http.get(path.format(tuned.job)).raise_for_status().text


@pytest.mark.slow
def test_best_serves_the_job_within_its_range(tuned):
    (x,) = create_normal_arrays(123)
    compiled = tilewright.best(smooth, x, 4)
    assert compiled.job == tuned.job
    assert "float64[123]" in repr(compiled)
    np.testing.assert_allclose(compiled(x, 4), smooth(x, 4), atol=1e-12)


@pytest.mark.slow
def test_export_takes_and_checks_sizes(tuned, tmp_path):
    directory = export_job(tuned, tmp_path / "export")
    (x,) = create_normal_arrays(77)
    result, _ = run_with_numpy_only(directory, x, 6)
    np.testing.assert_allclose(result, smooth(x, 6), atol=1e-12)
    assert "does not accept `x` of shape (0,)" in str(run_with_numpy_only(directory, x[:0], 6))
    (directory / "example.c").write_text(C_PROGRAM)
    subprocess.run(["make", "-s", "example"], cwd=directory, check=True)
    output = subprocess.check_output([directory / "example"], text=True)
    assert output == "32 the sizes do not meet the conditions in tw_smooth.h\n"


def test_each_case_computes_the_result():
    small, large = create_normal_arrays(10, 1003)
    compiled = tilewright.build(smooth, small, 2, examples=[(large, 3)], recipe=CASES)
    assert "< 500.0) {" in compiled.source
    for x in (small, large):
        np.testing.assert_allclose(compiled(x, 5), smooth(x, 5), atol=1e-12)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (CASES[::-1], "must start with a `case`"),
        ([CASES[1], CASES[1]], "the previous case matches every call"),
        ([make_step("case", sizes=["y.shape[0]"], below=5)], r"no size `y.shape\[0\]`"),
        ([make_step("case", below=5)], "both `sizes` and `below`"),
        ([*CASES[:2], make_step("unroll", "absent", factor=2)], r"case 2, step 1 \(unroll\)"),
    ],
)
def test_invalid_cases_are_rejected(recipe, message):
    with pytest.raises(tilewright.RecipeError, match=message):
        tilewright.build(smooth, np.ones(10), 2, examples=[(np.ones(1003), 3)], recipe=recipe)


@pytest.mark.parametrize(
    ("kernel", "first", "second", "message"),
    [
        (scale, (np.ones(4), 2.0), (np.ones(5, "f4"), 2.0), "array of float32 in example 1"),
        (scale, (np.ones(4), 2.0), (np.ones((5, 2)), 2.0), "`x` is a 2-dimensional"),
        (scale, (np.ones(4), 2.0), (np.ones(5), 2), "`factor` is a scalar of type int"),
        (scale, (np.ones(4), 2.0), np.ones(5), "must be a tuple of arguments"),
        (scale, (np.ones(4), np.ones(4)), (np.ones(5), np.ones(6)), "example 1: .*broadcast"),
        (scale, (np.ones(4), np.ones(4)), (np.ones(5), np.ones(1)), "cannot share code"),
        (sum_axis, (np.ones((4, 3)), None), (np.ones((5, 3)), (0,)), r"`axis` is \(0,\)"),
        (sum_axis, (np.ones((4, 3)), 0), (np.ones((5, 3)), 1), "`axis` differs"),
    ],
)
def test_incompatible_examples_are_rejected(kernel, first, second, message):
    with pytest.raises(tilewright.KernelError, match=message):
        tilewright.tune(kernel, *first, examples=[second], trials=1)


@pytest.mark.slow
def test_repeated_size_option_gives_examples(tmp_path):
    (path := tmp_path / "double.py").write_text("def double(x):\n    return 2 * x\n")
    options = ["tune", path, "--arg=x=float32[M, N]", "--size=N=8", "--size=N=300", "--trials=1"]
    job = json.loads(run_command(*options, "--size=M=3", "--json").stdout)
    assert job["examples"] == [{"x": "float32[3, 8]"}, {"x": "float32[3, 300]"}]
    assert job["signature"] == {"x": "float32[3, size0]"}
    result = run_command(*options, "--size=M=3", "--size=M=4", "--size=M=5")
    assert "`N` has 2, `M` has 3" in " ".join(result.stderr.split())


def test_front_end_ir_has_the_sizes_that_differ(client):
    body = create_matmul_request(m=[8, 300])
    assert "A: float64[size0, 29]" in client.emit_ir(body | {"stage": "frontend"})["text"]


def test_symbol_that_is_read_as_constant_is_rejected(client):
    source = "def fill(x):\n    for i in range(N):\n        x[i] += N\n"
    body = {"kernel": {"source": source}, "arguments": {"x": "float64[40]"}}
    with pytest.raises(tilewright.KernelError, match="the examples differ in `N`"):
        client.best(body | {"sizes": {"N": [10, 20]}})
