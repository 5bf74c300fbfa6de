"""Recipes, jobs and exports of functions that read captured values."""

import runpy
from base64 import b64encode

import numpy as np
import pytest

import tilewright
from compiler.errors import KernelError
from tests.helpers.compilation import assert_results_match, create_normal_arrays, make_step
from tilewright.remote.progress import run_job
from tuner.analysis.analyzed_kernel import analyze_kernel
from tuner.requests import KernelRequest

(VALUES,) = create_normal_arrays((6, 8))
UNROLL_RECIPE = [make_step("unroll", "j", factor=2)]


def test_explicit_recipe_is_reused_until_structural_value_changes(service_builds):
    time, counter, length, weights = 0, 0, 8, np.ones(8)

    def kernel(values):
        return (values * weights * time + counter)[:, :length]

    compiled = tilewright.build(kernel, VALUES, recipe=UNROLL_RECIPE)
    for counter in range(1, 5):
        time, weights[counter] = counter / 3, -1
        assert_results_match(compiled(VALUES), kernel(VALUES))
    assert [build["recipe"] for build in service_builds] == [compiled.recipe] * 2
    assert repr(compiled).startswith("<Compiled kernel(values: float64[6, 8]),")
    length = 5
    assert_results_match(compiled(VALUES), kernel(VALUES))
    assert service_builds[-1]["match"] != "exact"


@pytest.mark.slow
def test_inapplicable_recipe_warns_after_captured_value_changes():
    coupling = 0.0

    def kernel(values):
        result = values.copy()
        for i in range(1, len(values)):
            for j in range(values.shape[1]):
                result[i, j] = result[i - 1, j] * coupling if coupling else values[i, j] * 2
        return result

    compiled = tilewright.build(kernel, VALUES, recipe=[make_step("parallel", "i_2", threads=2)])
    coupling = 0.5
    with pytest.warns(RuntimeWarning, match="the recipe of `kernel` does not apply"):
        assert_results_match(compiled(VALUES), kernel(VALUES))


@pytest.mark.slow
def test_job_tunes_and_exports_with_captured_arrays(client, service_builds, tmp_path):
    scale, bias, offset = 0.5, np.arange(8.0), np.array(2.0)
    # The kernel's assertion fails on generated data.
    indices = np.full(20_000, 1000)

    def gather(values):
        assert indices[0] == 1000
        return values * scale + bias + offset, indices.sum()

    tuned = tilewright.tune(gather, VALUES, trials=2, seconds=None)
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 2
    assert client.job(tuned.job)["signature"] == {"values": "float64[6, 8]"}
    expected = gather(VALUES)

    bias += 1
    indices[1:] = 3
    stored = tilewright.best(gather, VALUES)
    assert (stored.match, stored.job) == ("exact", tuned.job)
    scale = 0.75
    assert_results_match(tuned(VALUES), gather(VALUES))
    assert service_builds[-1]["recipe"] == tuned.recipe

    client.export(tuned.job, directory := tmp_path / "export")
    header = (directory / "tw_gather.h").read_text()
    assert "in_indices" in header and "in_bias" not in header
    run = runpy.run_path(directory / "tw_gather.py")["run"]
    assert_results_match(run(VALUES, np.full(20_000, 1000)), expected)


@pytest.mark.slow
def test_recipe_for_literal_array_matches_captured_array(client):
    """Older clients sent small arrays as the literal below, and their recipes are still stored."""
    scale, (matrix,) = 0.25, create_normal_arrays((8, 5))

    def project(values):
        return values @ (matrix * 2) * scale

    source = (
        "def project(values):\n    return values @ (matrix * 2) * scale\n"
        "import numpy as _tw_numpy\n"
        f"matrix = _tw_numpy.frombuffer({matrix.tobytes()!r}, 'float64').reshape((8, 5))\n"
        "scale = 0.25\n"
    )
    body = {"kernel": {"source": source}, "arguments": {"values": "float64[6, 8]"}}
    job = run_job(client, body | {"budget": {"trials": 2}})
    stored = tilewright.best(project, VALUES)
    assert (stored.match, stored.job, stored.recipe) == ("exact", job["id"], job["best"]["recipe"])
    matrix[0] = 7
    assert_results_match(stored(VALUES), project(VALUES))


@pytest.mark.parametrize(
    ("captures", "message"),
    [
        ({"a b": {"type": "float64[2]"}}, "not a Python identifier"),
        ({"values": {"type": "float64[2]"}}, "both a parameter"),
        ({"w": {"type": "float64[N]"}}, "captured `w`: missing sizes"),
        ({"w": {"type": "float"}}, "captured `w`: .* not an array type"),
        ({"w": {"type": "text", "value": 1}}, "not one of the scalar types"),
        ({"w": {"type": "float", "value": 1, "content": ""}}, "not both"),
        ({"w": {"type": "float64[2]", "content": "é"}}, "not base 64"),
        ({"w": {"type": "float64[2]", "content": b64encode(bytes(8))}}, "has 8 bytes"),
    ],
)
def test_malformed_captures_are_rejected(captures, message):
    kernel = {"source": "def kernel(values):\n    return values", "captures": captures}
    with pytest.raises(KernelError, match=message):
        analyze_kernel(KernelRequest(kernel=kernel, arguments={"values": "float64[2]"}), None)
